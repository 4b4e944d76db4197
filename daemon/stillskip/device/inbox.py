"""One camera's bounded queue into the engine. A live camera drops its oldest step; a file waits."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from stillskip.config import Camera
from stillskip.health import CameraHealth
from stillskip.media import Event, Frame
from stillskip.models import Family

Step = tuple[Frame, ...]


@dataclass(frozen=True)
class Loss:
    """Stands where steps were dropped."""

    cause: str
    frames: int
    since_ns: int
    until_ns: int

    @classmethod
    def of(cls, cause: str, step: Step) -> "Loss":
        return cls(cause, len(step), step[0].stamp.time_ns, step[-1].stamp.time_ns)

    def joined(self, later: "Loss") -> "Loss":
        return Loss(self.cause, self.frames + later.frames, self.since_ns, later.until_ns)


class Inbox:
    """The `Sink` that a source writes to."""

    def __init__(self, camera: Camera, family: Family, health: CameraHealth, wake: Callable[[], None]) -> None:
        self.camera = camera  # replaced when settings change
        self.resample = family.resample
        self._family, self._health, self._wake = family, health, wake
        # Two seconds of video, but room for the burst in which a keyframe interval or a segment arrives.
        self._depth = min(16, max(4, round(2 * camera.fps / family.frames_per_step)))
        if ".m3u8" in camera.source.get_secret_value().lower():
            self._depth = 32
        self._items: deque[Step | Event | Loss] = deque()
        self._steps = 0
        self._partial: list[Frame] = []
        self._changed = threading.Condition()
        self._closed = False

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        frames = self.camera.steps * self._family.frames_per_step
        return self._family.frame_size(width, height, frames, self.camera.max_pixels)

    def put(self, frame: Frame) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.camera.live or self._steps < self._depth or self._closed)
            if self._closed:
                return
            self._health.count(frames=1)
            if self._partial and self._partial[0].stamp.epoch != frame.stamp.epoch:
                self._queue_partial()
            self._partial.append(frame)
            if len(self._partial) == self._family.frames_per_step:
                self._queue_partial()

    def announce(self, event: Event) -> None:
        with self._changed:
            if not self._closed:
                self._queue_partial()
                self._items.append(event)
                self._wake()

    def close(self, last: Event | None = None) -> None:
        """Takes nothing more. What is queued is still processed."""
        with self._changed:
            if last:
                self.announce(last)
            self._queue_partial()
            self._closed = True
            self._changed.notify_all()
        self._wake()

    def _queue_partial(self) -> None:
        if not self._partial:
            return
        self._items.append(tuple(self._partial))
        self._partial = []
        self._steps += 1
        if self._steps > self._depth and self.camera.live:
            self._drop_oldest("overload")
        self._wake()

    def _drop_oldest(self, cause: str) -> None:
        at, step = next((at, item) for at, item in enumerate(self._items) if isinstance(item, tuple))
        loss = Loss.of(cause, step)
        self._steps -= 1
        self._health.dropped(cause, len(step))
        if at and isinstance(before := self._items[at - 1], Loss) and before.cause == cause:
            self._items[at - 1] = before.joined(loss)
            del self._items[at]
        else:
            self._items[at] = loss

    def discard(self, cause: str) -> None:
        with self._changed:
            while self._steps:
                self._drop_oldest(cause)
            self._changed.notify_all()
        self._wake()

    def take(self) -> Step | Event | Loss | None:
        with self._changed:
            if not self._items:
                return None
            if isinstance(item := self._items.popleft(), tuple):
                self._steps -= 1
                self._changed.notify_all()
            return item

    @property
    def exhausted(self) -> bool:
        with self._changed:
            return self._closed and not self._items
