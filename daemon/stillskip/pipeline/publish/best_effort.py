"""What a camera sends beside its records: pictures and early frames. They wait in memory alone."""

import threading
from collections import deque

from stillskip.config import Camera
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Jpeg, Record

_PICTURE_BYTES = 16 * 10**6
_FEWEST_EARLY_FRAMES, _MAX_EARLY_FRAMES = 8, 64


def early_frames_kept(camera: Camera) -> int:
    """In Redis. With a clip's worth, a worker that was busy finds each step there or in a record."""
    return min(max(camera.steps, _FEWEST_EARLY_FRAMES), _MAX_EARLY_FRAMES)


class BestEffortQueue:
    """One camera's pictures and early frames, which are dropped if Redis does not take them in time."""

    def __init__(self, usage: UsageLog) -> None:
        self.early_frames: deque[Record] = deque(maxlen=_FEWEST_EARLY_FRAMES)
        self.pictures: deque[Jpeg] = deque()
        self._usage, self._bytes, self._lock = usage, 0, threading.Lock()

    def __bool__(self) -> bool:
        return bool(self.early_frames or self.pictures)

    @property
    def congested(self) -> bool:
        return self._bytes > _PICTURE_BYTES / 4

    def add(self, picture: Jpeg) -> None:
        with self._lock:
            self.pictures.append(picture)
            self._bytes += len(picture.data)
            while self._bytes > _PICTURE_BYTES:
                self._bytes -= len(self.pictures.popleft().data)
                self._usage.count(pictures_lost=1)

    def next_picture(self) -> Jpeg | None:
        with self._lock:
            return self.pictures[0] if self.pictures else None

    def remove(self, picture: Jpeg, written: bool) -> None:
        with self._lock:
            if self.pictures and self.pictures[0] is picture:
                self._bytes -= len(self.pictures.popleft().data)
                self._usage.count(**{"pictures" if written else "pictures_lost": 1})
