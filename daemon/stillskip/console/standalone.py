"""`stillskip serve`: the console in a process of its own. It keeps nothing, so any number can serve one fleet."""

import asyncio
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import structlog
from prometheus_client import generate_latest

from stillskip.config import Config
from stillskip.console.server import announce, serve
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.fleet.placement.cluster_client import Site, Status, idle_status
from stillskip.fleet.placement.metrics import fleet_metrics
from stillskip.fleet.store.config_store import Fleet
from stillskip.fleet.store.disk import Disk
from stillskip.fleet.store.masks import Masks
from stillskip.records.stores.redis import RedisStore
from stillskip.runtime.systemd import notify

log = structlog.get_logger()

_FOLLOW_S, _SILENT_S = 1.0, 5.0


class RecordedSite(Site):
    """Daemons that are in no fleet cannot be asked, or told. This is what Redis shows of them."""

    editable = False

    def __init__(self, fleet: Fleet, store: RedisStore) -> None:
        super().__init__(fleet)
        self._store, self._listed = store, list[str]()

    def follow(self) -> None:
        super().follow()
        self._listed = self._store.cameras()

    def names(self) -> list[str]:
        return sorted({*super().names(), *self._listed})

    def has(self, camera: str) -> bool:
        return super().has(camera) or camera in self._listed

    def _status(self, camera: str) -> Status:
        extent = self._store.extent(camera)
        latest = self._store.account(camera, extent.until_ns - 1 - 2 * (extent.open_ns or 0), None)[-1:]
        if extent.leased and latest and latest[0].kind != "offline":
            return idle_status("online") | {"publishing": True, "frame_rate": None}
        reason = latest[0].reason if latest else None
        return idle_status("offline", reason or "no daemon publishes it")

    async def statuses(self, cameras: Sequence[str], views: bool = True) -> dict[str, Status]:
        try:
            return await asyncio.to_thread(lambda: {camera: self._status(camera) for camera in cameras})
        except RedisUnavailable as error:
            return {camera: idle_status("unknown", str(error)) for camera in cameras}

    async def picture(self, whole: str, camera: str) -> bytes | None:
        found = await asyncio.to_thread(self._store.picture, camera, time.time_ns())
        return await asyncio.to_thread(Masks(self.fleet).picture, camera, found)


class Console:
    """A `console.control.Control`. `trouble` is what else its process knows to be wrong."""

    def __init__(
        self, config: Config, trouble: Callable[[], str | None] = lambda: None, disk: Disk | None = None
    ) -> None:
        """With a daemon's `disk`, it knows the masks and users at once, even if Redis has lost them."""
        self.settings, self._trouble = config.settings, trouble
        if self.settings.http == "off":
            raise ConfigError("http is off, so there is no console to serve")
        self.store = RedisStore(self.settings.redis_url())
        self.store.connection.ping()
        fleet = Fleet.followed(config, self.store.connection, disk)
        self.site = RecordedSite(fleet, self.store) if fleet.alone else Site(fleet)
        self.site.follow()
        self._followed_at, self._problem = time.monotonic(), ""

    def unhealthy(self) -> str | None:
        return None

    def unready(self, cameras_count: bool = True) -> str | None:
        if time.monotonic() - self._followed_at > _SILENT_S:
            return self._problem or "Redis does not answer"
        return self._trouble() or self.site.fleet.key_problem

    def about(self) -> dict[str, Any]:
        return {"fleet": self.settings.fleet, "problem": self.unready()}

    def publishing(self) -> list[str]:
        return self.site.names()

    async def metrics(self, lags: Mapping[str, Mapping[str, float]]) -> bytes:
        return generate_latest() + await fleet_metrics(self.site)

    async def follow(self) -> None:
        """For ever, so that a region or a sign-out that was stored elsewhere holds here too."""
        while True:
            try:
                await asyncio.to_thread(self.site.follow)
                await self.site.layout()
                self._followed_at, self._problem = time.monotonic(), ""
            except StillskipError as error:
                if not self._problem:
                    log.error("cannot follow the fleet", error=str(error))
                self._problem = str(error)
            await asyncio.sleep(_FOLLOW_S)


async def run_console(config: Config) -> None:
    console, stopping = Console(config), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with serve(console, needed=True):
        following = asyncio.create_task(console.follow())
        announce(console)
        log.info("ready", **{key: value for key, value in console.about().items() if value})
        notify(ready=1)
        done, _ = await asyncio.wait([following, asyncio.create_task(stopping.wait())], return_when="FIRST_COMPLETED")
        following.cancel()
        await done.pop()
