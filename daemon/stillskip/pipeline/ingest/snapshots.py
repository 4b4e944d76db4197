"""Chooses the steps of which a JPEG is kept for people: those with change, one from before it, and a rare other."""

import time
from collections import deque
from collections.abc import Callable

from stillskip.config import Camera
from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.pipeline.messages import CellChange
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Jpeg
from stillskip.records.jpegs import REFRESH_S
from stillskip.records.preview import KEPT_SIDE, encode, fitted
from stillskip.units import NS

_BEFORE_NS = 2 * NS  # the picture before an event is up to twice this old


class SnapshotSelector:
    """The choice of which of one camera's steps are kept as JPEGs. The camera's thread uses it."""

    def __init__(self, usage: UsageLog, keep: Callable[[Jpeg], None], wanted: bool) -> None:
        self._usage, self._keep, self.wanted = usage, keep, wanted
        self._scaler = Scaler("bilinear")
        self._quiet: deque[tuple[int, Picture]] = deque(maxlen=2)
        self._kept_ns = 0

    def _put(self, time_ns: int, picture: Picture, camera: Camera) -> None:
        started = time.thread_time()
        pixels = self._scaler.pixels(picture, camera.privacy, fitted(picture.shown_size, KEPT_SIDE))
        self._keep(Jpeg(time_ns, encode(pixels, geometry=picture.geometry(camera))))
        self._kept_ns = time_ns
        self._usage.spend("picture", time.thread_time() - started)

    def step(self, time_ns: int, picture: Picture, change: CellChange | None, camera: Camera) -> None:
        if not self.wanted:
            self._quiet.clear()
            self._kept_ns = 0
            return
        if change and (change.fresh or change.changed.any()):
            if self._quiet and not change.fresh:
                self._put(*self._quiet[0], camera)
        elif abs(time_ns - self._kept_ns) < min(REFRESH_S, camera.max_age / 2) * NS:
            if time_ns - (self._quiet[-1][0] if self._quiet else self._kept_ns) >= _BEFORE_NS:
                self._quiet.append((time_ns, picture))
            return
        self._quiet.clear()
        self._put(time_ns, picture, camera)
