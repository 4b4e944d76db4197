"""Watches a source briefly, through the code that `run` uses, and says what it sends."""

import asyncio
import statistics
import time
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av

from stillskip.config import Camera, Settings
from stillskip.errors import ConfigError, SourceError
from stillskip.health import CameraHealth
from stillskip.ingest.choose import source_for
from stillskip.ingest.feed import Feed
from stillskip.media import Event, Frame
from stillskip.metrics import Metrics


class _Discard:
    resample = "bilinear"

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        return 64, 64

    def put(self, frame: Frame) -> None:
        """Only the timing of frames matters here."""

    def announce(self, event: Event) -> None:
        """The feed's own `info` has what the event would say."""


class _Observer(Feed):
    def __init__(self, camera: Camera, seconds: float) -> None:
        super().__init__(camera, _Discard(), CameraHealth(camera.name, Metrics()))
        self.seconds = seconds
        self.times: list[float] = []
        self.keys: list[float] = []

    def picture(
        self,
        frame: av.VideoFrame,
        pts: float | None,
        duration_s: float = 0.04,
        pixel_aspect: Fraction | None = None,
        camera_ns: int | None = None,
    ) -> None:
        super().picture(frame, pts, duration_s, pixel_aspect, camera_ns)
        self.info |= {"pixel_format": frame.format.name, "interlaced": frame.interlaced_frame}
        if pts is None:
            pts = time.monotonic() if self.camera.live else len(self.times) * duration_s
        self.times.append(pts)
        self.keys += [pts] * bool(frame.key_frame)
        watched = abs(pts - self.times[0])
        if watched >= self.seconds or (watched >= 2 and len(self.keys) >= 3):
            self.stopping.set()


async def probe(camera: Camera, settings: Settings, seconds: float) -> dict[str, Any]:
    if camera.kind == "whip":
        raise ConfigError("a whip camera publishes to the daemon, so there is nothing to probe; see stillskip status")
    observer = _Observer(camera, seconds)
    try:
        await asyncio.to_thread(source_for(camera, settings), observer)
    except SourceError as error:
        if not observer.times:
            raise SourceError(f"cannot read {camera.shown_source}: {error}") from None
    finally:
        observer.stopping.set()
    times, keys = observer.times, observer.keys
    if not times:
        raise SourceError(f"cannot read {camera.shown_source}: the stream ended before its first picture")
    span = times[-1] - times[0]
    return {
        "source": camera.shown_source,
        **observer.info,
        "frame_rate": round((len(times) - 1) / span, 2) if span > 0 else None,
        "keyframe_interval_s": round(statistics.median(b - a for a, b in pairwise(keys)), 2) if len(keys) > 1 else None,
        "watched_s": round(span, 2),
    }
