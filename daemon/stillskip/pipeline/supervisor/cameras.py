"""Keeps the running cameras in line with this daemon's share of the stored ones."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Set

import structlog

from stillskip.config import Camera
from stillskip.errors import NotFound, StillskipError
from stillskip.fleet.placement.share import Seat
from stillskip.fleet.store.checks import check_cameras, warnings
from stillskip.fleet.store.config_store import Fleet
from stillskip.pipeline.messages.ingest import View
from stillskip.pipeline.supervisor.claim import Outlets
from stillskip.pipeline.supervisor.owner import CameraOwner
from stillskip.pipeline.supervisor.processes import Pipeline

log = structlog.get_logger()

Successors = Callable[[Set[str]], Awaitable[None]]
"""Returns when other members are ready to take these cameras over, or have had their time."""


class Cameras:
    def __init__(self, fleet: Fleet, seat: Seat | None, successors: Successors) -> None:
        self._fleet, self._seat, self._successors = fleet, seat, successors
        self.wanted: dict[str, Camera] = {}
        self.unfit: dict[str, str] = {}  # by camera, why this daemon cannot run it
        self.running: dict[str, CameraOwner] = {}
        self.on_picture: Callable[[View], object] | None = None  # for the cameras that start after it is set
        self._handovers: dict[str, asyncio.Future[None]] = {}
        self._parts: tuple[Pipeline, Outlets] | None = None
        self._lock = asyncio.Lock()
        self.wanted, self.unfit = self._resolve(self._share())

    @property
    def with_zones(self) -> dict[str, CameraOwner]:
        """All that publish."""
        return {each.camera.name: each for owner in self.running.values() for each in (owner, *owner.zones.values())}

    @property
    def handing_over(self) -> bool:
        return bool(self._handovers)

    def _share(self) -> list[str]:
        return self._seat.share if self._seat else list(filter(self._fleet.in_shard, self._fleet.active))

    def _checked(self, name: str) -> Camera:
        camera, settings = self._fleet.stored(name).camera, self._fleet.config.settings
        if camera != self.wanted.get(name):
            check_cameras({name: camera}, settings)
            if self._seat and not camera.live:
                from stillskip.pipeline.ingest.sources.file import check_file

                if problem := check_file(camera):  # another member may have it
                    raise StillskipError(problem)
        return camera

    def _resolve(self, names: Iterable[str]) -> tuple[dict[str, Camera], dict[str, str]]:
        cameras, unfit, share = {}, {}, dict.fromkeys(names)
        for name in share | self.unfit:
            try:
                if not (camera := self._checked(name)).paused and name in share:
                    cameras[name] = camera
            except NotFound:
                continue
            except StillskipError as error:
                unfit[name] = str(error)
                if unfit[name] != self.unfit.get(name):
                    log.error("this daemon cannot run a camera", camera=name, error=unfit[name])
        return cameras, unfit

    def _lingering(self, share: Set[str]) -> list[str]:
        """A camera that moves goes on here until its successor has connected."""
        moved = self.running.keys() - share if self._seat else set()
        self._handovers = {name: waiting for name, waiting in self._handovers.items() if name in moved}
        if fresh := {name for name in moved - self._handovers.keys() if self.running[name].health.publishing}:
            self._handovers |= dict.fromkeys(fresh, asyncio.ensure_future(self._successors(fresh)))
        return [name for name, waiting in self._handovers.items() if not waiting.done()]

    async def start(self, pipeline: Pipeline, outlets: Outlets) -> None:
        self._parts = pipeline, outlets
        await self.follow()

    async def follow(self) -> None:
        # Shielded: a client that hangs up must not leave a change half made.
        await asyncio.shield(self._follow())

    async def _follow(self) -> None:
        async with self._lock:
            if self._parts:
                share = await asyncio.to_thread(self._share)
                self.wanted, self.unfit = await asyncio.to_thread(self._resolve, [*share, *self._lingering(set(share))])
                await self._apply()

    def _why_gone(self, name: str) -> str:
        if name in self.unfit:
            return self.unfit[name]
        if name not in self._fleet.names:
            return "removed"
        if self._fleet.layers(name).settings().get("paused"):
            return "paused"
        return "moved to another member" if self._seat else "removed"

    async def _apply(self) -> None:
        running, wanted = self.running, self.wanted
        altered = {
            name: camera for name, camera in wanted.items() if name not in running or running[name].camera != camera
        }
        for warning in dict.fromkeys(warning for camera in altered.values() for warning in warnings(camera)):
            log.warning(warning)
        retuned = {name for name, camera in altered.items() if name in running and running[name].takes_live(camera)}
        started, removed = [name for name in altered if name not in retuned], running.keys() - wanted.keys()
        await asyncio.gather(
            *(running[name].retune(wanted[name]) for name in retuned),
            *(running[name].stop("reconfigured") for name in started if name in running),
            *(running[name].stop(self._why_gone(name)) for name in removed),
        )
        if self._parts is None:
            return
        (pipeline, outlets), settings = self._parts, self._fleet.config.settings
        for name in removed:
            del running[name]
            self._handovers.pop(name, None)
            pipeline.isolation.forget(name)
        for name in started:
            health = running[name].health if name in running else None
            running[name] = CameraOwner(wanted[name], settings, pipeline, outlets, health, self.on_picture)

    async def stop(self) -> None:
        self._parts = None
        await asyncio.gather(*(owner.stop("stopped") for owner in self.running.values()))
