"""Turns a decoded frame into the picture that a player would show, at the size that the tower wants."""

from fractions import Fraction

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from stillskip import limits
from stillskip.errors import SourceError

_UNSPECIFIED = 2
_EXACT_COLOUR = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def check_frame_size(width: int, height: int) -> None:
    if width * height > limits.FRAME_PIXELS:
        raise SourceError(f"its {width}x{height} frames are over the limit of {limits.FRAME_PIXELS} pixels")


def orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, and then flip top to bottom and left to right, by the display matrix."""
    # Not `frame.side_data`: that ties the frame into a cycle, and its pixels then wait for the collector.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (True, b < 0, c < 0) if abs(b) > abs(a) else (False, d < 0, a < 0)


def display_size(frame: av.VideoFrame, pixel_aspect: Fraction | None, transposed: bool) -> tuple[int, int]:
    plausible = pixel_aspect and 0.1 <= pixel_aspect <= 10
    width = max(1, round(frame.width * pixel_aspect)) if pixel_aspect and plausible else frame.width
    return (frame.height, width) if transposed else (width, frame.height)


def _deinterlace(frame: av.VideoFrame) -> av.VideoFrame:
    """From this frame alone, since its neighbours were not kept."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000))
    graph.link_nodes(source, graph.add("estdif", "mode=frame"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    graph.vpush(None)
    return graph.vpull()


class Converter:
    def __init__(self, resample: str) -> None:
        self._reformatter = VideoReformatter()
        self._flags = Interpolation[resample.upper()] | _EXACT_COLOUR

    def __call__(self, frame: av.VideoFrame, size: tuple[int, int], turn: tuple[bool, bool, bool]) -> np.ndarray:
        transposed, upside_down, mirrored = turn
        # Players take untagged video for BT.709 when it is HD. JPEG is always BT.601.
        high_definition = frame.width >= 1280 or frame.height > 576
        guessed = frame.colorspace == _UNSPECIFIED and high_definition and not frame.format.name.startswith("yuvj")
        if frame.interlaced_frame:
            frame = _deinterlace(frame.reformat(format="yuv420p") if frame.format.name == "cuda" else frame)
        width, height = size[::-1] if transposed else size
        rgb = self._reformatter.reformat(
            frame,
            width,
            height,
            "rgb24",
            src_colorspace=Colorspace.ITU709 if guessed else None,
            interpolation=self._flags,
            threads=1,
        ).to_ndarray()
        rgb = rgb.transpose(1, 0, 2) if transposed else rgb
        # Always a copy: an unconverted frame would share its pixels with the decoder.
        return rgb[:: -1 if upside_down else 1, :: -1 if mirrored else 1].copy()
