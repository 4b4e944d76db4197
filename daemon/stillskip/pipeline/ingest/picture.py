"""Turns a decoded frame into the picture that a player would show, at the size that the tower wants."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from stillskip import limits
from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.records import Geometry
from stillskip.regions import PRIVACY_MARGIN, Region, black_out, region_slices

_UNSPECIFIED = 2
_BLACK = 16, 128, 128  # Y, U and V
_EXACT_COLOUR = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True)
class Orientation:
    """How a coded frame is transposed and flipped for display, in this order."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    def rotated(self, degrees: int) -> "Orientation":
        """This, and then so far clockwise."""
        return (
            Orientation(not self.transposed, self.mirrored, not self.upside_down).rotated(degrees - 90)
            if degrees
            else self
        )

    def coded_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Of a picture that has `size` once it is turned."""
        return size[::-1] if self.transposed else size

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A view of it, turned in its first two axes."""
        array = array.swapaxes(0, 1) if self.transposed else array
        return array[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]

    def undo(self, array: np.ndarray) -> np.ndarray:
        array = array[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]
        return array.swapaxes(0, 1) if self.transposed else array


def plane_array(plane: VideoPlane, dtype: str = "u1") -> np.ndarray:
    """`[height, width]`, in the frame's own memory."""
    item_bytes = np.dtype(dtype).itemsize
    return np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=(plane.line_size, item_bytes))


def check_frame_size(width: int, height: int) -> None:
    if width * height > limits.FRAME_PIXELS:
        raise SourceError(f"its {width}x{height} frames are over the limit of {limits.FRAME_PIXELS} pixels")


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """By the display matrix."""
    # Not `frame.side_data`: that ties the frame into a cycle, and its pixels then wait for the collector.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)


def display_size(frame: av.VideoFrame, pixel_aspect: Fraction | None, transposed: bool) -> tuple[int, int]:
    plausible = pixel_aspect and 0.1 <= pixel_aspect <= 10
    width = max(1, round(frame.width * pixel_aspect)) if pixel_aspect and plausible else frame.width
    return (frame.height, width) if transposed else (width, frame.height)


class Picture:
    """A frame as the decoder left it, with how it is to be shown. Its pixels are converted only on demand."""

    def __init__(
        self, frame: av.VideoFrame, orientation: Orientation, shown_size: tuple[int, int], size: tuple[int, int]
    ) -> None:
        """`size` is the tower's."""
        self.orientation, self.shown_size, self.size = orientation, shown_size, size
        self.cut: Geometry | None = None  # if it is a zone's
        self.interlaced = frame.interlaced_frame
        # NVDEC has few surfaces, so a frame that may have to wait does so on the host.
        self.frame = frame.reformat(format="yuv420p", threads=1) if frame.format.name == "cuda" else frame
        # Players take untagged video for BT.709 when it is HD. JPEG is always BT.601, and its decoder tags it so.
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            self.frame.colorspace = Colorspace.ITU709

    def geometry(self, camera: Camera) -> Geometry:
        """Once the camera's masks are blacked out."""
        return self.cut or Geometry(camera.name, camera.rotate, masks=camera.privacy)

    @property
    def nbytes(self) -> int:
        return sum(plane.buffer_size for plane in self.frame.planes)


def _deinterlace(frame: av.VideoFrame) -> av.VideoFrame:
    """From this frame alone, since its neighbours were not kept."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000))
    graph.link_nodes(source, graph.add("estdif", "mode=frame"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    graph.vpush(None)
    whole = graph.vpull()
    whole.colorspace, whole.color_range = frame.colorspace, frame.color_range
    return whole


class Scaler:
    """FFmpeg's scaler, from a `Picture` to RGB pixels. Use it from one thread."""

    def __init__(self, resample: str) -> None:
        self._reformatter = VideoReformatter()
        self.flags = Interpolation[resample.upper()] | _EXACT_COLOUR

    def _scaled(self, frame: av.VideoFrame, size: tuple[int, int], orientation: Orientation) -> av.VideoFrame:
        # Planar RGB has the same values as packed, and FFmpeg makes it five times as fast.
        return self._reformatter.reformat(
            frame, *orientation.coded_size(size), "gbrp", interpolation=self.flags, threads=1
        )

    def rgb(self, frame: av.VideoFrame, size: tuple[int, int], orientation: Orientation) -> np.ndarray:
        """uint8 `[H, W, 3]`, which shares nothing with the decoder."""
        return orientation.apply(self._scaled(frame, size, orientation).to_ndarray())

    def planar_rgb(self, frame: av.VideoFrame, size: tuple[int, int], orientation: Orientation) -> np.ndarray:
        """The same, as `[3, H, W]`."""
        green, blue, red = (
            orientation.apply(plane_array(plane)) for plane in self._scaled(frame, size, orientation).planes
        )
        return np.array([red, green, blue])

    def pixels(self, picture: Picture, privacy: Sequence[Region], size: tuple[int, int] | None = None) -> np.ndarray:
        """Masked, and by default at the tower's size. A picture leaves the process by this, `yuv` or a `CellWriter`."""
        frame = _deinterlace(picture.frame) if picture.interlaced else picture.frame
        pixels = self.rgb(frame, size or picture.size, picture.orientation)
        black_out(pixels, privacy)
        return pixels

    def yuv(self, picture: Picture, privacy: Sequence[Region]) -> av.VideoFrame:
        """Masked, at the picture's `size`, which must be even. It is in BT.709, as an encoder takes it."""
        frame = _deinterlace(picture.frame) if picture.interlaced else picture.frame
        colours = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
        size = picture.orientation.coded_size(picture.size)
        scaled = self._reformatter.reformat(frame, *size, "yuv420p", threads=1, **colours)
        masked = av.VideoFrame(*picture.size, "yuv420p")
        for source, target, black in zip(scaled.planes, masked.planes, _BLACK, strict=True):
            (values := plane_array(target))[:] = picture.orientation.apply(plane_array(source))
            for region in privacy:
                values[region_slices(region, target.width, target.height, PRIVACY_MARGIN)] = black
        return masked
