"""Watches a source briefly, through the code that `run` uses, and says what it sends."""

import asyncio
import base64
import json
import os
import pickle
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

from pydantic import SecretStr

from stillskip.config import Camera, Settings
from stillskip.errors import ConfigError, SourceError, StillskipError
from stillskip.pipeline.ingest.feed import Feed, Frame
from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.pipeline.ingest.reconnect import source_for
from stillskip.pipeline.messages import Stamp
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Offline
from stillskip.records.preview import KEPT_SIDE, encode, fitted
from stillskip.redact import scrub
from stillskip.runtime import logs

_BRIEFLY_S = 2.0


class _Latest:
    """A `Sink` that keeps only the latest picture. It is never quiet, so every frame is decoded."""

    quiet_s = 0.0
    picture: Picture | None = None

    def permit(self) -> AbstractContextManager[None]:
        return nullcontext()

    def wait_for_room(self) -> None:
        """There always is."""

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        return width, height

    def differ(self, earlier: Picture, later: Picture) -> bool:
        return True

    def put(self, picture: Picture, stamp: Stamp, late: bool) -> None:
        self.picture = picture

    def announce(self, event: Event) -> None:
        """The picture has all that an event would say."""

    def close(self, last: Offline | None) -> None:
        """Nothing is queued."""


class _Observer(Feed):
    """A `Feed` that notes the times of frames and keyframes, and stops when it has seen enough."""

    def __init__(self, camera: Camera, sink: _Latest, seconds: float) -> None:
        super().__init__(camera, sink, UsageLog(), lambda state, error: None, time.time_ns())
        self._seconds = seconds
        self.times: list[float] = []
        self.keys: list[float] = []

    def put(self, frame: Frame) -> None:
        super().put(frame)
        pts = frame.pts
        if pts is None:
            pts = frame.arrival.monotonic_s if self.camera.live else len(self.times) * frame.duration_s
        self.times.append(pts)
        if frame.decoded.key_frame:
            self.keys.append(pts)
        watched = abs(pts - self.times[0])
        if watched >= self._seconds or (watched >= 2 and len(self.keys) >= 3):
            self.stopping.set()


async def _observe(camera: Camera, ice_servers: Sequence[SecretStr], seconds: float) -> tuple[dict[str, Any], Picture]:
    if camera.kind == "whip":
        raise ConfigError("a whip camera publishes to the daemon, so there is nothing to probe; see stillskip status")
    latest = _Latest()
    proxy = os.environ.pop("http_proxy", None)  # FFmpeg would go through it. An ingest process never has it.
    observer = _Observer(camera, latest, seconds)
    try:
        await asyncio.to_thread(source_for(camera, ice_servers), observer)
    except SourceError as error:
        if not observer.times:
            raise SourceError(f"cannot read {camera.shown_source}: {error}") from None
    finally:
        observer.stopping.set()
        os.environ |= {"http_proxy": proxy} if proxy else {}
    times, keys, picture = observer.times, observer.keys, latest.picture
    if picture is None:
        raise SourceError(f"cannot read {camera.shown_source}: the stream ended before its first picture")
    span = times[-1] - times[0]
    found = {
        "source": camera.shown_source,
        "codec": observer.codec,
        "width": picture.shown_size[0],
        "height": picture.shown_size[1],
        "pixel_format": picture.frame.format.name,
        "interlaced": picture.interlaced,
        "frame_rate": round((len(times) - 1) / span, 2) if span > 0 else None,
        "keyframe_interval_s": round(statistics.median(b - a for a, b in pairwise(keys)), 2) if len(keys) > 1 else None,
        "watched_s": round(span, 2),
    }
    return found, picture


async def probe(camera: Camera, settings: Settings, seconds: float) -> dict[str, Any]:
    return (await _observe(camera, settings.ice_servers, seconds))[0]


def _with_picture(camera: Camera, ice_servers: Sequence[SecretStr]) -> dict[str, Any]:
    try:
        found, picture = asyncio.new_event_loop().run_until_complete(_observe(camera, ice_servers, _BRIEFLY_S))
    except StillskipError as error:
        return {"error": scrub(str(error))}
    pixels = Scaler("bilinear").pixels(picture, camera.privacy, fitted(picture.shown_size, KEPT_SIDE))
    return found | {"picture": f"data:image/jpeg;base64,{base64.b64encode(encode(pixels)).decode()}"}


if __name__ == "__main__":  # as the console runs it
    logs.configure("error")  # the output is for the result alone
    print(json.dumps(_with_picture(*pickle.load(sys.stdin.buffer))), flush=True)
    os._exit(0)  # a thread may still be inside FFmpeg
