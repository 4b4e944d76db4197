"""Cuts a camera's zones from its full-size pictures, and feeds each as a camera of its own."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from fractions import Fraction
from weakref import WeakKeyDictionary

import av
import av.filter
import numpy as np

from stillskip.pipeline.ingest.picture import Orientation, Picture, Scaler
from stillskip.pipeline.ingest.stepper import Stepper
from stillskip.pipeline.messages import Stamp
from stillskip.records import Event, Geometry, Offline, Online
from stillskip.regions import Region, black_out, within

_ALIGN = 4  # pixels, so that colour planes and interlaced fields keep their places
_LEAST = 8


def _coded(region: Region, orientation: Orientation) -> Region:
    """Where a region of the shown picture lies in the decoder's."""
    left, top, right, bottom = region
    left, right = (1 - right, 1 - left) if orientation.mirrored else (left, right)
    top, bottom = (1 - bottom, 1 - top) if orientation.upside_down else (top, bottom)
    return (top, left, bottom, right) if orientation.transposed else (left, top, right, bottom)


def _shown(region: Region, orientation: Orientation) -> Region:
    """The reverse of `_coded`."""
    return _coded(
        _coded(region, Orientation(transposed=orientation.transposed)), replace(orientation, transposed=False)
    )


def _span(first: float, end: float, length: int) -> tuple[int, int]:
    """A start and a size in pixels, rounded inwards."""
    start = -(-round(first * length) // _ALIGN) * _ALIGN
    size = min(length, max(_LEAST, (round(end * length) - start) // 2 * 2))
    return min(start, (length - size) // _ALIGN * _ALIGN), size


class Cutter:
    """The cropper of one zone from its camera's pictures. Use it from one thread."""

    def __init__(self, region: Region, parent: Stepper, stepper: Stepper) -> None:
        self._region, self._parent, self._stepper = region, parent, stepper
        self._graph: tuple[tuple[object, ...], av.filter.Graph] | None = None
        self._scaler = Scaler("bilinear")
        self._known: WeakKeyDictionary[Picture, tuple[tuple[Region, ...], Picture]] = WeakKeyDictionary()

    def _cropped(self, frame: av.VideoFrame, left: int, top: int, width: int, height: int) -> av.VideoFrame:
        """It shares the frame's memory."""
        kind = frame.width, frame.height, frame.format.name, left, top, width, height
        if self._graph is None or self._graph[0] != kind:
            graph = av.filter.Graph()
            graph.threads = 1
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=Fraction(1, 1000))
            crop = graph.add("crop", f"{width}:{height}:{left}:{top}")
            graph.link_nodes(source, crop, graph.add("buffersink")).configure()
            self._graph = kind, graph
        self._graph[1].vpush(frame)
        part = self._graph[1].vpull()
        part.colorspace, part.color_range = frame.colorspace, frame.color_range
        return part

    def __call__(self, picture: Picture) -> Picture:
        privacy = self._parent.camera.privacy
        if picture not in self._known or self._known[picture][0] != privacy:
            self._known[picture] = privacy, self._cut(picture, privacy)
        return self._known[picture][1]

    def _cut(self, picture: Picture, privacy: tuple[Region, ...]) -> Picture:
        frame, orientation, coded = picture.frame, picture.orientation, _coded(self._region, picture.orientation)
        (left, width), (top, height) = _span(*coded[::2], frame.width), _span(*coded[1::2], frame.height)
        part = self._cropped(frame, left, top, width, height)
        box = left / frame.width, top / frame.height, (left + width) / frame.width, (top + height) / frame.height
        # Enlarging would spread what a region hides past any margin, so it is hidden at the camera's own size too.
        if hidden := within([_coded(region, orientation) for region in privacy], box):
            pixels = np.ascontiguousarray(self._scaler.rgb(part, (width, height), Orientation()))
            black_out(pixels, hidden)
            part = av.VideoFrame.from_ndarray(pixels, format="gbrp")
        shares = (box[2] - box[0], box[3] - box[1])[:: -1 if orientation.transposed else 1]
        shown_width, shown_height = (
            max(1, round(side * share)) for side, share in zip(picture.shown_size, shares, strict=True)
        )
        cut = Picture(
            part, orientation, (shown_width, shown_height), self._stepper.frame_size(shown_width, shown_height)
        )
        cut.cut = Geometry(self._parent.camera.name, self._parent.camera.rotate, _shown(box, orientation), privacy)
        return cut


@dataclass(frozen=True)
class ZonePart:
    """The whole picture or one zone, with the stepper that it feeds."""

    stepper: Stepper
    published_ns: int  # an earlier run got this far into the file
    cut: Cutter | None = None  # None for the whole picture

    def of(self, picture: Picture) -> Picture:
        return self.cut(picture) if self.cut else picture


class ZoneSplitter:
    """The `Sink` of a camera with zones. The first part is the whole picture."""

    def __init__(self, parts: list[ZonePart]) -> None:
        self._parts, self._parent = parts, parts[0].stepper
        self._online: Online | None = None  # it waits for a picture, which tells each zone's size

    @property
    def quiet_s(self) -> float:
        return min(part.stepper.quiet_s for part in self._parts)

    def permit(self) -> AbstractContextManager[None]:
        return self._parent.permit()

    def wait_for_room(self) -> None:
        for part in self._parts:
            part.stepper.wait_for_room()

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        return self._parent.frame_size(width, height)

    def differ(self, earlier: Picture, later: Picture) -> bool:
        verdicts = [part.stepper.differ(part.of(earlier), part.of(later)) for part in self._parts]  # each learns
        return any(verdicts)

    def put(self, picture: Picture, stamp: Stamp, late: bool) -> None:
        online, self._online = self._online, None
        for part in self._parts:
            own = part.of(picture)
            if online:
                part.stepper.announce(replace(online, width=own.shown_size[0], height=own.shown_size[1]))
            if stamp.time_ns > part.published_ns:
                part.stepper.put(own, stamp, late)

    def announce(self, event: Event) -> None:
        if isinstance(event, Online):
            self._online = event
            return
        for part in self._parts:
            part.stepper.announce(event)

    def close(self, last: Offline | None) -> None:
        for part in self._parts:
            part.stepper.close(last)
