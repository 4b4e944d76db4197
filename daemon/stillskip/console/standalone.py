"""`stillskip serve`: the console in a process of its own. It keeps nothing, so any number can serve one fleet."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from stillskip.config import Config, tls_context
from stillskip.console.context import ConsoleContext
from stillskip.console.server import console_app
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.fleet.placement.cluster_client import ClusterClient, Status, fleet_metrics, idle_status
from stillskip.fleet.placement.members import FleetLayout
from stillskip.fleet.store import ConfigStore, DiskDocuments, Masks
from stillskip.notify.health.monitor import Parts, monitor_fleet
from stillskip.records import RedisStore
from stillskip.runtime import Service
from stillskip.runtime.health import Probes
from stillskip.runtime.http_server import listening

_FOLLOW_S, _SILENT_S = 1.0, 5.0


class RedisOnlyClient(ClusterClient):
    """A `ClusterClient` for daemons that are in no fleet.

    They cannot be asked or told, so it shows what Redis has of them.
    """

    editable = False

    def __init__(self, fleet: ConfigStore, store: RedisStore) -> None:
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
        latest = self._store.coverage(camera, extent.until_ns - 1 - 2 * (extent.open_ns or 0), None)[-1:]
        if extent.leased and latest and latest[0].kind != "offline":
            return idle_status("online") | {"publishing": True, "frame_rate": None}
        reason = latest[0].reason if latest else None
        return idle_status("offline", reason or "no daemon publishes it")

    async def statuses(self, cameras: Sequence[str], views: bool = True) -> dict[str, Status]:
        try:
            return await asyncio.to_thread(lambda: {camera: self._status(camera) for camera in cameras})
        except RedisUnavailable as error:
            return {camera: idle_status("unknown", str(error)) for camera in cameras}

    async def picture(self, parent: str, camera: str) -> bytes | None:
        found = await asyncio.to_thread(self._store.picture, camera, time.time_ns())
        return await asyncio.to_thread(Masks(self.fleet).picture, camera, found)


def _archive_metrics(layout: FleetLayout) -> bytes:
    archivers, registry = [each for each in layout.members.values() if each.role == "archiver"], CollectorRegistry()
    failing = Gauge("stillskip_archive_failing", "1 while it cannot be written.", registry=registry)
    failing.set(not archivers or any(each.problem for each in archivers))
    return generate_latest(registry)


class Launcher(Parts, Protocol):
    """What runs the other processes beside a console."""

    def trouble(self, redis_problem: str | None) -> str | None:
        """What is most at fault, of this and all that it knows."""

    def listening(self, console: "Console") -> None:
        """It is then for the launcher to say when all is ready."""


class Console:
    """The console of `serve`, or with a `launcher`, of `up`."""

    def __init__(self, config: Config, launcher: Launcher | None = None, disk: DiskDocuments | None = None) -> None:
        """With a daemon's `disk`, it knows the masks and users at once, even if Redis has lost them."""
        self.settings, self._launcher = config.settings, launcher
        if self.settings.http == "off":
            raise ConfigError("http is off, so there is no console to serve")
        self.store = RedisStore(self.settings.redis_url())
        self.store.connection.ping()
        fleet = ConfigStore.followed(config, self.store.connection, disk)
        self.cluster = RedisOnlyClient(fleet, self.store) if fleet.alone else ClusterClient(fleet)
        self.cluster.follow()
        self._followed_at = time.monotonic()

    def unready(self) -> str | None:
        problem = "Redis does not answer" if time.monotonic() - self._followed_at > _SILENT_S else None
        return (self._launcher.trouble(problem) if self._launcher else problem) or self.cluster.fleet.key_problem

    def about(self) -> dict[str, Any]:
        return {"fleet": self.settings.fleet, "problem": self.unready()}

    async def metrics(self) -> bytes:
        """Under `up`, the daemon has no port of its own, so these are its metrics."""
        if self._launcher and (of_daemon := await self.cluster.daemon_metrics()):
            return of_daemon + _archive_metrics(self.cluster.known_layout)
        return generate_latest() + await fleet_metrics(self.cluster)

    def _follow(self) -> None:
        """So that a mask or a sign-out that was stored elsewhere holds here too."""
        self.cluster.follow()
        self._followed_at = time.monotonic()

    async def serve(self, service: Service) -> None:
        """Until the service stops."""
        settings, probes = self.settings, Probes(self.metrics, self.unready)
        app = console_app(ConsoleContext(settings, self.store, self.cluster, probes, self.about, self.cluster.names))
        async with listening(app, settings.http, tls_context(settings), settings.console_path):
            service.repeat("fleet", self._follow, _FOLLOW_S, StillskipError)
            monitor_fleet(service, self.store, self.cluster.fleet, "console", self._launcher)
            if self._launcher:
                self._launcher.listening(self)
            else:
                service.ready("ready", **self.about())
            await service.stopped()
