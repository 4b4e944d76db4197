"""What every source does with its decoded frames, and what it says about the camera's state."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol

import av

from stillskip.config import Camera
from stillskip.pipeline.ingest.nvdec import Nvdec
from stillskip.pipeline.ingest.picture import Orientation, Picture, check_frame_size, display_size, orientation_of
from stillskip.pipeline.ingest.thermal import Levels, is_deep_grey
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.ingest.timing.timeline import Timeline
from stillskip.pipeline.ingest.video.buffer import PacketBuffer, Shape
from stillskip.pipeline.messages import Stamp, State
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Gap, Offline, Online
from stillskip.redact import scrub
from stillskip.runtime import log
from stillskip.units import NS, format_time


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame, with its timestamp and its time of arrival."""

    decoded: av.VideoFrame
    pts: float | None
    duration_s: float
    arrival: Arrival
    seen: bool = True  # False if `decoded` is a keyframe that stands in for this frame
    late: bool = False  # its packet was held back, so it comes in a burst
    wanted: bool = False  # it was fetched for a step, so it is sampled whenever it arrives


class FrameSink(Protocol):
    """Where a feed delivers. Apart from the first two methods, one thread calls it at a time."""

    @property
    def quiet_s(self) -> float:
        """For how much of the video next to nothing has changed."""

    def permit(self) -> AbstractContextManager[None]:
        """Hold it while decoding."""

    def wait_for_room(self) -> None: ...

    def frame_size(self, width: int, height: int) -> tuple[int, int]: ...

    def differ(self, earlier: Picture, later: Picture) -> bool:
        """Whether two keyframes do, by more than noise."""

    def put(self, picture: Picture, stamp: Stamp, late: bool) -> None: ...

    def announce(self, event: Event) -> None: ...

    def close(self, last: Offline | None) -> None:
        """Takes nothing more. Without a `last` event, another run follows."""


class Feed:
    """What a source delivers its frames to. It samples and dates them, and tracks whether the camera is online."""

    def __init__(
        self,
        camera: Camera,
        sink: FrameSink,
        usage: UsageLog,
        on_state: Callable[[State, str | None], None],
        file_start_ns: int = 0,
    ) -> None:
        self.camera, self.sink, self.on_state, self._usage = camera, sink, on_state, usage
        self.nvdec = Nvdec(camera)
        self.packets = PacketBuffer(camera.privacy)
        self.published_ns = 0  # frames up to here are passed over
        self.stopping = threading.Event()
        self.file_start_ns = file_start_ns
        self.timeline = Timeline(camera.fps, None if camera.live else file_start_ns, camera.keyframes_only)
        self.online: bool | None = None
        self.last_ns = 0  # of the last sampled frame
        # The source keeps these up to date.
        self.codec = ""
        self.duration_s = 0.0
        self.pixel_aspect: Fraction | None = None
        self.camera_ns: int | None = None  # the camera's own clock at pts 0
        self.coded_size = (0, 0)
        self.transport: str = camera.transport
        self._damage = 0  # packets that could not be decoded, since the last sampled frame
        self._silent_s, self._working = 0.0, False
        self._said_by_arrival = self._standing_by = self._said_connected = False
        self._levels = Levels()
        self._shape: tuple[object, ...] = ()
        self._orientation = Orientation()
        self._keyframes: deque[tuple[av.VideoFrame, Picture]] = deque(maxlen=2)  # those last compared
        self._cpu_s: float | None = None
        self._lock = threading.Lock()  # another thread may stop the feed

    @contextmanager
    def permit(self) -> Iterator[None]:
        """Hold it while decoding. The wait for it is not the camera's silence."""
        self._working = True
        try:
            with self.sink.permit():
                yield
        finally:
            self._working = False

    def progress(self) -> None:
        """A packet came that is left undecoded on purpose."""
        self._silent_s = 0.0

    def damage(self) -> None:
        """A packet or frame cannot be used."""
        self._damage += 1

    def check(self, elapsed_s: float) -> None:
        """From another thread, a few times a second. A connection may be open, and yet give nothing."""
        camera = self.camera
        self._silent_s += 0 if self._working else elapsed_s
        timeout_s = camera.timeout * (6 if self.timeline.bursty else 1)
        max_s = max(timeout_s, 3 * self.timeline.gaps.usual_s, 2 / camera.fps)
        if camera.live and self.online and self._silent_s > max_s and self._lock.acquire(blocking=False):
            try:
                silence = "what it sends cannot be decoded" if self._damage else f"no picture for {max_s:.3g} s"
                self._go_offline(silence)
            finally:
                self._lock.release()

    def _picture(self, decoded: av.VideoFrame) -> Picture:
        """The same one for as long as a keyframe stands in, so that it is examined once."""
        if known := next((picture for keyframe, picture in self._keyframes if keyframe is decoded), None):
            return known
        shown = display_size(decoded, self.pixel_aspect, self._orientation.transposed)
        visible = self._levels.apply(decoded) if is_deep_grey(decoded) else decoded
        with self.nvdec.watched():
            return Picture(visible, self._orientation, shown, self.sink.frame_size(*shown))

    def differ(self, earlier: av.VideoFrame, later: av.VideoFrame) -> bool:
        keyframes = earlier, later
        if any((keyframe.width, keyframe.height) != self.coded_size for keyframe in keyframes):
            return True
        pictures = [self._picture(keyframe) for keyframe in keyframes]
        self._keyframes.extend(zip(keyframes, pictures, strict=True))
        with self.permit(), self._lock:
            return self.sink.differ(*pictures)

    def _stamp(self, frame: Frame) -> Stamp | None:
        size, timeline = (frame.decoded.width, frame.decoded.height), self.timeline
        if (size, self.pixel_aspect) != self._shape:
            check_frame_size(*size)
            self.coded_size, self._shape = size, (size, self.pixel_aspect)
            self._orientation = orientation_of(frame.decoded).rotated(self.camera.rotate)
            self._keyframes.clear()
            timeline.cut()
        damaged = self._damage > 0
        stamp = timeline.stamp(frame.pts, frame.arrival, frame.duration_s, self.camera_ns, damaged, frame.wanted)
        if timeline.drift.wrong and not self._said_by_arrival:
            self._said_by_arrival = True
            log.warning("its timestamps do not keep to real time, so frames go by arrival", camera=self.camera.name)
        return stamp

    def put(self, frame: Frame) -> None:
        """Call it for every frame."""
        self._silent_s = 0.0
        if self._standing_by and not self._said_connected:
            self._said_connected = True
            self.on_state(State.ONLINE, None)
        if self._standing_by or (stamp := self._stamp(frame)) is None or stamp.time_ns <= self.published_ns:
            return
        picture = self._picture(frame.decoded)
        self._describe_track(frame, picture, stamp)
        if self._cpu_s is not None:
            self._usage.spend("decode", time.thread_time() - self._cpu_s)
        self.sink.wait_for_room()
        with self.permit(), self._lock:
            if self.stopping.is_set() or self._standing_by:
                return
            if self.online:
                self._declare_hole(stamp)
            else:
                self._go_online(stamp, picture)
            self.online, self.last_ns, self._damage = True, stamp.time_ns, 0
            self.sink.put(
                picture, stamp if frame.seen else replace(stamp, seen=False), frame.late or self.timeline.bursty
            )
        self._cpu_s = time.thread_time()

    def _describe_track(self, frame: Frame, picture: Picture, stamp: Stamp) -> None:
        if self.packets.wanted and (track := self.packets.track):
            track.shape = Shape(self.coded_size, picture.frame.format.name, self.pixel_aspect, self._orientation)
            track.anchor = None if frame.pts is None else (frame.pts, stamp.time_ns)

    def _go_online(self, stamp: Stamp, picture: Picture) -> None:
        online = Online(stamp.time_ns, stamp.epoch, self.codec, *picture.shown_size)
        log.info("online", camera=self.camera.name, codec=self.codec, width=online.width, height=online.height)
        if self.transport != self.camera.transport:
            log.warning(
                f"it refuses transport {self.camera.transport}; using {self.transport}", camera=self.camera.name
            )
        self.on_state(State.ONLINE, None)
        self.sink.announce(online)

    def _declare_hole(self, stamp: Stamp) -> None:
        """Before `stamp`, if there is one, and any earlier one that only now shows."""
        interval_ns, until_ns = round(NS / self.camera.fps), stamp.time_ns - 1
        since_ns = min(self.last_ns + interval_ns, until_ns) if stamp.resumed else until_ns
        if not self.camera.live and (self._damage or stamp.resumed):
            self._declare_in_file("damaged_file" if self._damage else "no_picture", since_ns, until_ns)
        elif stamp.resumed:
            self._declare_live("undecodable" if self._damage else "no_picture", since_ns, until_ns, stamp.epoch)
        for hole in self.timeline.gaps.take_earlier():
            if hole.since_ns > self.published_ns:
                self._declare_live("no_picture", hole.since_ns + interval_ns, hole.until_ns - 1, hole.epoch)

    def _declare_live(self, cause: str, since_ns: int, until_ns: int, epoch: int) -> None:
        frames = max(1, round((until_ns - since_ns) * self.camera.fps / NS))
        self._usage.drop(cause, frames)
        self.sink.announce(Gap(cause, since_ns, until_ns, frames=frames, epoch=epoch))

    def _declare_in_file(self, cause: str, since_ns: int, until_ns: int) -> None:
        packets, self._damage = self._damage if cause == "damaged_file" else None, 0
        if packets is not None:
            missing_s = round((until_ns - since_ns) / NS, 1)
            log.warning("the file is damaged", camera=self.camera.name, packets=packets, missing_s=missing_s)
        self.sink.announce(Gap(cause, since_ns, until_ns, time_ns=since_ns, packets=packets))

    def skip(self, cause: str, since_ns: int, until_ns: int) -> None:
        """Between two files. The next frame is at `until_ns`."""
        with self._lock:
            if until_ns > self.published_ns:
                self._declare_in_file(cause, since_ns, max(since_ns, until_ns - 1))
        self.timeline.cut(until_ns)

    def file_ended(self, missing_s: float) -> None:
        """`missing_s` is how much more it should have had."""
        if self.online and (missing_s or self._damage):
            end_ns = self.timeline.frame_ns + round(self.timeline.gaps.usual_s * NS)
            with self._lock:
                self._declare_in_file("damaged_file", end_ns, end_ns + round(missing_s * NS))

    def _offline(self, reason: str, final: bool) -> Offline:
        """It is dated from the last picture, since nothing was seen after that."""
        return Offline(self.last_ns if self.online else time.time_ns(), scrub(reason), final)

    def _go_offline(self, reason: str) -> None:
        """A camera that stays away gets one event."""
        self.on_state(State.OFFLINE, scrub(reason))
        if self.online is not False:
            self.sink.announce(self._offline(reason, final=False))
        self.online = False

    def lost(self, reason: str) -> None:
        """The stream is gone for now."""
        if self._shape or self.online is None:  # and not again for each try that fails
            self._usage.count(reconnects=1)
        self._shape, self._cpu_s, self._said_connected = (), None, False
        self.packets.begin(None)
        with self._lock:
            self._go_offline(reason)

    def stand_by(self, until_ns: int | None) -> None:
        """Passes pictures over up to then, or with None until further notice. Those after it are a new epoch."""
        with self._lock:
            if self.online and not self.stopping.is_set():
                self.sink.announce(self._offline("another daemon has taken it over", final=False))
            self.online, self._shape, self._cpu_s, self._damage = None, (), None, 0
            self.published_ns, self._standing_by = until_ns or 0, until_ns is None

    def finish(self, error: str | None) -> None:
        """The source is not tried again."""
        if not error and self.camera.start_time and self.online is None and self.published_ns:
            until = format_time(self.published_ns)
            error = f"this camera is published up to {until}, and the video ends before that; give it another name"
        self.on_state(State.FAILED if error else State.FINISHED, error and scrub(error))
        self.stop(error or "end of file")

    def hand_back(self, reason: str) -> None:
        """Ends the run, for the supervisor to start another."""
        self.stopping.set()
        self.packets.begin(None)
        with self._lock:
            if self.online:
                self._go_offline(reason)
            self.sink.close(None)

    def stop(self, reason: str) -> None:
        self.stopping.set()
        self.packets.begin(None)
        with self._lock:
            self.sink.close(self._offline(reason, final=True))
