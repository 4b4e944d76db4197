"""Makes incidents' videos from a camera's buffer, on one thread of low priority for the whole process."""

import os
import secrets
import threading
import time
from collections.abc import Callable

from stillskip import limits
from stillskip.config import Camera
from stillskip.pipeline.ingest.video.buffer import PacketBuffer, Tap
from stillskip.pipeline.ingest.video.mp4 import Copier, Mp4Writer, Transcoder, browsers_play
from stillskip.records import Geometry
from stillskip.records.videos import Video, VideoOrder
from stillskip.regions import Region
from stillskip.runtime import Scheduler, log
from stillskip.units import NS

_scheduler = Scheduler("incident video", threads=1)
_NICENESS = 5
_FRAMES_A_TURN, _WAIT_S = 10, 0.25
_SILENT_S = 20  # after its end, for a camera that has stopped sending
_AT_ONCE = 8  # for one camera
_FRAME_NS = NS // 10  # allowed for, so that the first frame is no later than was asked

SendPart = Callable[[Video, bytes], None]


class Recording:
    """The `Task` that writes one incident's video, and sends it off part by part."""

    lane = None

    def __init__(self, order: VideoOrder, camera: Camera, buffer: PacketBuffer, tap: Tap, send: SendPart) -> None:
        self._order, self._buffer, self._tap, self._send = order, buffer, tap, send
        self.until_ns, self.done = order.until_ns, False
        # A mask hides what was taken while it stood, and whatever is still here when it is added.
        earlier = (mask for frame in tap.frames.copy() for mask in frame.masks)
        self._masks = tuple(dict.fromkeys((*buffer.masks, *earlier)))
        self._geometry = Geometry(camera.name, camera.rotate, masks=self._masks)
        self._maker, self._sizes = secrets.token_hex(6), list[int]()
        self._writer: Mp4Writer | None = None

    def _open(self) -> Mp4Writer:
        track = self._tap.track
        assert track.shape is not None
        if browsers_play(track, track.shape) and not self._masks:
            return Copier(track, track.shape)
        return Transcoder(track, track.shape, (self._order.since_ns or 0) - _FRAME_NS, self._masks)

    def _lacks(self, masks: tuple[Region, ...]) -> bool:
        return any(mask not in self._masks for mask in masks)

    def _write(self, writer: Mp4Writer) -> bool:
        """A few frames. False once there are no more for it."""
        tap = self._tap
        for _ in range(_FRAMES_A_TURN):
            has_ended = tap.ended
            if not tap.frames:
                return not has_ended and time.time_ns() < self.until_ns + _SILENT_S * NS
            if (frame := tap.take()).time_ns > self.until_ns or self._lacks(frame.masks):
                return False
            writer.add(frame)
        return sum(self._sizes) < limits.INCIDENT_VIDEO_BYTES

    def _send_part(self, writer: Mp4Writer, is_last: bool) -> None:
        """A new mask ends the video, and what has yet to be sent stays here."""
        is_outdated = self._lacks(self._buffer.masks)
        part, self.done = b"" if is_outdated else writer.take(), is_last or is_outdated
        if part or (self.done and self._sizes):
            self._sizes.append(len(part))
            about = self._order.incident, self._geometry.camera, self._maker, self._geometry.text
            self._send(Video(*about, writer.since_ns, writer.until_ns, tuple(self._sizes), self.done), part)

    def turn(self) -> float | None:
        thread = threading.get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, thread)))
        try:
            writer = self._writer = self._writer or self._open()
            if not (goes_on := self._write(writer)):
                writer.close()
            self._send_part(writer, is_last=not goes_on)
        except Exception as error:  # whatever FFmpeg makes of a camera's packets, the other cameras must go on
            log.warning("an incident's video breaks off", camera=self._geometry.camera, error=str(error)[:200])
            self.done = True
        if not self.done:
            return 0 if self._tap.frames else _WAIT_S
        self._tap.ended, self._writer = True, None
        self._tap.frames.clear()
        return None


class Recordings:
    """One camera's incidents' videos that are being made. One thread gives it its orders."""

    def __init__(self, camera: Camera, buffer: PacketBuffer, send: SendPart) -> None:
        self._camera, self._buffer, self._send = camera, buffer, send
        self._by_incident: dict[str, Recording] = {}

    def obey(self, order: VideoOrder) -> None:
        running = self._by_incident = {key: each for key, each in self._by_incident.items() if not each.done}
        if recording := running.get(order.incident):
            recording.until_ns = min(recording.until_ns, order.until_ns)
        elif order.since_ns and len(running) < _AT_ONCE and (tap := self._buffer.tap(order.since_ns, order.raised_ns)):
            running[order.incident] = Recording(order, self._camera, self._buffer, tap, self._send)
            _scheduler.wake(running[order.incident])
