"""One running camera: its outbox, its lane in the engine, and its source's thread."""

from __future__ import annotations

import asyncio
import threading
import time
from typing import TYPE_CHECKING

import structlog

from stillskip.config import Camera, Settings
from stillskip.errors import CameraTaken, StillskipError
from stillskip.health import CameraHealth
from stillskip.ingest import supervisor
from stillskip.ingest.choose import source_for
from stillskip.ingest.feed import Feed
from stillskip.publish import Outbox, Publisher

if TYPE_CHECKING:  # these load torch, which the daemon does once its signal handlers are in place
    from stillskip.device.lane import Lane
    from stillskip.device.scheduler import Engine

log = structlog.get_logger()

# These take effect at the next step. A change to any other restarts the camera, and starts a new epoch.
LIVE_SETTINGS = frozenset(
    {
        "ratio",
        "mode",
        "reuse",
        "adaptive_threshold",
        "max_stale",
        "ignore",
        "privacy",
        "max_bytes",
        "max_age",
        "watch",
        "captions",
    }
)


async def happened(event: threading.Event, timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not event.is_set() and time.monotonic() < deadline:  # noqa: ASYNC110 (a thread sets it)
        await asyncio.sleep(0.01)
    return event.is_set()


class RunningCamera:
    def __init__(
        self, camera: Camera, health: CameraHealth, settings: Settings, engine: Engine, publisher: Publisher
    ) -> None:
        self.camera, self.health = camera, health
        self.source = source_for(camera, settings)
        self.outbox: Outbox | None = None
        self.lane: Lane | None = None
        self._feed: Feed | None = None
        health.set_state("starting")
        self._starting = asyncio.create_task(self._start(engine, publisher))

    async def _claim(self, publisher: Publisher) -> Outbox:
        """Waits for as long as another daemon has the name. With Redis away, there is no telling, so it goes on."""
        while True:
            try:
                self.outbox = self.outbox or publisher.open(self.camera, self.health)
                await happened(self.outbox.tried, 5)
                if not isinstance(problem := self.outbox.problem, CameraTaken):
                    return self.outbox
            except CameraTaken as error:
                problem = error
            self.health.set_state("refused", str(problem))
            await asyncio.sleep(1)

    async def _start(self, engine: Engine, publisher: Publisher) -> None:
        try:
            outbox = await self._claim(publisher)
        except StillskipError as error:
            log.error(str(error), camera=self.camera.name)
            self.health.set_state("failed", str(error))
            return
        self.health.state, self.health.error = "connecting", None
        self.lane = engine.add(self.camera, outbox, self.health)
        device = engine.encoder.device
        gpu = device.index if device.type == "cuda" else None
        self._feed = Feed(self.camera, self.lane.inbox, self.health, outbox.published_until_ns + 10**6, gpu)
        supervisor.start(self.source, self._feed, self.lane.inbox.close)

    @property
    def finished(self) -> bool:
        """Its video is over, and all of it is with the outbox."""
        return self.lane.done.is_set() if self.lane else self.health.state == "failed"

    def retune(self, camera: Camera) -> bool:
        """Applies `camera` without a break, if it can be."""
        if any(getattr(camera, key) != getattr(self.camera, key) for key in Camera.model_fields.keys() - LIVE_SETTINGS):
            return False
        if camera != self.camera:
            self.camera = camera
            if self.lane:
                self.lane.inbox.camera = camera
            if self.outbox:
                self.outbox.options = camera
        return True

    async def stop(self, reason: str, patience_s: float = 4) -> None:
        """Queued steps that are not encoded within `patience_s` are dropped, and published as a gap."""
        self._starting.cancel()
        if self._feed and self.lane:
            self._feed.stopping.set()
            self.lane.hurry = True
            self.lane.inbox.close(self._feed.offline_event(reason, final=True))
            if close := getattr(self.source, "close", None):
                await close()
            if not await happened(self.lane.done, patience_s):
                self.lane.inbox.discard("shutdown")
                await happened(self.lane.done, patience_s / 2)
        if self.outbox:
            self.outbox.close()
