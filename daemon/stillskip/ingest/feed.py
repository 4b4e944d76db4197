"""What every source does with its decoded frames, and what it says about the camera's state."""

import threading
import time
from fractions import Fraction
from typing import Any

import av
import structlog

from stillskip.config import Camera
from stillskip.health import CameraHealth
from stillskip.ingest.picture import Converter, check_frame_size, display_size, orientation
from stillskip.ingest.timeline import Arrival, Timeline
from stillskip.media import Event, Frame, Sink
from stillskip.redact import scrub
from stillskip.units import NS

log = structlog.get_logger()


class Feed:
    def __init__(
        self, camera: Camera, sink: Sink, health: CameraHealth, not_before_ns: int = 0, gpu: int | None = None
    ) -> None:
        """A file's capture times begin now, or at `not_before_ns` if its stream already reaches further."""
        self.camera, self.health, self._sink = camera, health, sink
        self.gpu = gpu if camera.nvdec else None
        self.stopping = threading.Event()
        self.timeline = Timeline(camera.fps, None if camera.live else max(time.time_ns(), not_before_ns))
        self.online: bool | None = None
        self.info: dict[str, Any] = {}  # about the stream, for the online event and `probe`
        self.last_ns = 0
        self._convert = Converter(sink.resample)
        self._shape: tuple[object, ...] = ()
        self._turn = (False, False, False)
        self._cpu_s: float | None = None
        self._reason = ""

    def picture(
        self,
        frame: av.VideoFrame,
        pts: float | None,
        duration_s: float = 0.04,
        pixel_aspect: Fraction | None = None,
        camera_ns: int | None = None,
    ) -> None:
        if (shape := (frame.width, frame.height, pixel_aspect)) != self._shape:
            check_frame_size(frame.width, frame.height)
            self._shape, self._turn = shape, orientation(frame)
            self.timeline.cut()
        stamp = self.timeline.stamp(pts, Arrival(time.monotonic(), time.time_ns()), duration_s, camera_ns)
        if stamp is None:
            return
        shown = display_size(frame, pixel_aspect, self._turn[0])
        pixels = self._convert(frame, self._sink.frame_size(*shown), self._turn)
        if not self.online:
            self.online, self._reason = True, ""
            self.info |= {"width": shown[0], "height": shown[1]}
            self.health.set_state("online")
            log.info("online", camera=self.camera.name, **self.info)
            self._sink.announce(Event("online", self.info | {"time_ns": stamp.time_ns, "epoch": stamp.epoch}))
        self.last_ns, self.health.position_s = stamp.time_ns, stamp.pts
        if self._cpu_s is not None:
            self.health.spent("decode", max(0, time.thread_time() - self._cpu_s))
        self._sink.put(Frame(pixels, stamp, shown))
        self._cpu_s = time.thread_time()

    def damaged(self, packets: int, missing_s: float) -> None:
        """A file was read to its end, but not all of it could be decoded."""
        log.warning("the file is damaged", camera=self.camera.name, packets=packets, missing_s=round(missing_s, 1))
        span = {"since_ns": self.last_ns, "until_ns": self.last_ns + int(missing_s * NS)}
        self._sink.announce(Event("gap", {"cause": "damaged_file", "packets": packets, "time_ns": self.last_ns} | span))

    def lost(self, reason: str) -> None:
        """The stream is gone for now. A camera that stays away is reported once, and again if the reason changes."""
        reason = scrub(reason)
        self._shape, self._cpu_s = (), None
        if self.stopping.is_set():
            return
        self.health.set_state("offline", reason)
        self.health.count(reconnects=1)
        if reason != self._reason:
            log.warning("offline", camera=self.camera.name, source=self.camera.shown_source, error=reason)
        if self.online is not False:
            self._sink.announce(self.offline_event(reason))
        self.online, self._reason = False, reason

    def offline_event(self, reason: str, final: bool = False) -> Event:
        """It is dated from the last picture, since nothing was seen after that."""
        seen = self.last_ns if self.online else time.time_ns()
        return Event("offline", {"reason": scrub(reason), "time_ns": seen} | ({"final": True} if final else {}))
