"""What every source does with its decoded frames, and what it says about the camera's state."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import av
import structlog

from stillskip.config import Camera
from stillskip.ingest.picture import Picture, Turn, check_frame_size, display_size, orientation
from stillskip.ingest.timeline import Arrival, Timeline
from stillskip.messages.ingest import State
from stillskip.messages.steps import Stamp
from stillskip.records.events import Event, Gap, Offline, Online
from stillskip.redact import scrub
from stillskip.units import NS
from stillskip.usage import UsageLog

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Frame:
    decoded: av.VideoFrame
    pts: float | None
    duration_s: float
    arrival: Arrival
    seen: bool = True  # False if `decoded` is a keyframe that stands in for this frame
    late: bool = False  # its packet was held back, so it comes in a burst


class Sink(Protocol):
    """Where a feed delivers. Apart from the first two methods, one thread calls it at a time."""

    @property
    def quiet_s(self) -> float:
        """For how much of the video next to nothing has changed."""

    def turn(self) -> AbstractContextManager[None]:
        """Hold it while decoding."""

    def wait_for_room(self) -> None: ...

    def frame_size(self, width: int, height: int) -> tuple[int, int]: ...

    def differ(self, earlier: Picture, later: Picture) -> bool:
        """Whether two keyframes do, by more than noise."""

    def put(self, picture: Picture, stamp: Stamp, late: bool) -> None: ...

    def announce(self, event: Event) -> None: ...

    def close(self, last: Offline) -> None:
        """Takes nothing more."""


class Feed:
    def __init__(
        self,
        camera: Camera,
        sink: Sink,
        usage: UsageLog,
        on_state: Callable[[State, str | None], None],
        file_start_ns: int = 0,
    ) -> None:
        self.camera, self.sink, self.on_state, self._usage = camera, sink, on_state, usage
        self.gpu: int | None = None  # that NVDEC may use
        self.published_ns = 0  # frames up to here are passed over
        self.stopping = threading.Event()
        self.timeline = Timeline(camera.fps, None if camera.live else file_start_ns)
        self.online: bool | None = None
        # The source keeps these up to date.
        self.codec = ""
        self.duration_s = 0.0
        self.pixel_aspect: Fraction | None = None
        self.camera_ns: int | None = None  # the camera's own clock at pts 0
        self.coded_size = (0, 0)
        self._last_ns = 0
        self._shape: tuple[object, ...] = ()
        self._turn = Turn()
        self._keyframes: deque[tuple[av.VideoFrame, Picture]] = deque(maxlen=2)  # those last compared
        self._cpu_s: float | None = None
        self._lock = threading.Lock()  # another thread may stop the feed

    def _picture(self, decoded: av.VideoFrame) -> Picture:
        """The same one for as long as a keyframe stands in, so that it is examined once."""
        if known := next((picture for keyframe, picture in self._keyframes if keyframe is decoded), None):
            return known
        shown = display_size(decoded, self.pixel_aspect, self._turn.transposed)
        return Picture(decoded, self._turn, shown, self.sink.frame_size(*shown))

    def differ(self, earlier: av.VideoFrame, later: av.VideoFrame) -> bool:
        keyframes = earlier, later
        if any((keyframe.width, keyframe.height) != self.coded_size for keyframe in keyframes):
            return True
        pictures = [self._picture(keyframe) for keyframe in keyframes]
        self._keyframes.extend(zip(keyframes, pictures, strict=True))
        with self.sink.turn(), self._lock:
            return self.sink.differ(*pictures)

    def put(self, frame: Frame) -> None:
        """Call it for every frame."""
        size = frame.decoded.width, frame.decoded.height
        if (size, self.pixel_aspect) != self._shape:
            check_frame_size(*size)
            self.coded_size, self._shape, self._turn = size, (size, self.pixel_aspect), orientation(frame.decoded)
            self._keyframes.clear()
            self.timeline.cut()
        stamp = self.timeline.stamp(frame.pts, frame.arrival, frame.duration_s, self.camera_ns)
        if stamp is None or stamp.time_ns <= self.published_ns:
            return
        picture = self._picture(frame.decoded)
        if self._cpu_s is not None:
            self._usage.spend("decode", time.thread_time() - self._cpu_s)
        self.sink.wait_for_room()
        with self.sink.turn(), self._lock:
            if self.stopping.is_set():
                return
            if not self.online:
                online = Online(stamp.time_ns, stamp.epoch, self.codec, *picture.shown_size)
                log.info("online", camera=self.camera.name, codec=self.codec, width=online.width, height=online.height)
                self.on_state(State.ONLINE, None)
                self.sink.announce(online)
            self.online, self._last_ns = True, stamp.time_ns
            self.sink.put(
                picture, stamp if frame.seen else replace(stamp, seen=False), frame.late or self.timeline.bursty
            )
        self._cpu_s = time.thread_time()

    def damaged(self, packets: int, missing_s: float) -> None:
        """A file was read to its end, but not all of it could be decoded."""
        until_ns = self._last_ns + int(missing_s * NS)
        log.warning("the file is damaged", camera=self.camera.name, packets=packets, missing_s=round(missing_s, 1))
        with self._lock:
            self.sink.announce(Gap("damaged_file", self._last_ns, until_ns, time_ns=self._last_ns, packets=packets))

    def _offline(self, reason: str, final: bool) -> Offline:
        """It is dated from the last picture, since nothing was seen after that."""
        return Offline(self._last_ns if self.online else time.time_ns(), scrub(reason), final)

    def lost(self, reason: str) -> None:
        """The stream is gone for now. A camera that stays away gets one event."""
        self._shape, self._cpu_s = (), None
        self._usage.count(reconnects=1)
        self.on_state(State.OFFLINE, scrub(reason))
        with self._lock:
            if self.online is not False:
                self.sink.announce(self._offline(reason, final=False))
            self.online = False

    def finish(self, error: str | None) -> None:
        """The source is not tried again."""
        self.on_state(State.FAILED if error else State.FINISHED, error and scrub(error))
        self.stop(error or "end of file")

    def stop(self, reason: str) -> None:
        self.stopping.set()
        with self._lock:
            self.sink.close(self._offline(reason, final=True))
