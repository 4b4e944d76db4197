"""Which of the stored cameras this daemon should run, and those that it is handing over."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Set

from stillskip.config import Camera, check_cameras
from stillskip.errors import NotFound, StillskipError
from stillskip.fleet.placement.share import Placement
from stillskip.fleet.store import ConfigStore
from stillskip.pipeline.supervisor.cameras import RunningCameras
from stillskip.runtime import log

Successors = Callable[[Set[str]], Awaitable[None]]
"""Returns when other members are ready to take these cameras over, or have had their time."""


class AssignedCameras:
    """This daemon's share of the stored cameras. It keeps the running ones in line with that."""

    def __init__(
        self, fleet: ConfigStore, placement: Placement | None, cameras: RunningCameras, successors: Successors
    ) -> None:
        self._fleet, self._placement, self._cameras, self._successors = fleet, placement, cameras, successors
        self.wanted: dict[str, Camera] = {}
        self.unfit: dict[str, str] = {}  # by camera, why this daemon cannot run it
        self._handovers: dict[str, asyncio.Future[None]] = {}
        self._lock = asyncio.Lock()
        self.wanted, self.unfit = self._resolve(self._share())

    @property
    def handing_over(self) -> bool:
        return bool(self._handovers)

    def _share(self) -> list[str]:
        return self._placement.share if self._placement else list(filter(self._fleet.in_shard, self._fleet.active))

    def _checked(self, name: str) -> Camera:
        camera, settings = self._fleet.stored(name).camera, self._fleet.config.settings
        if camera != self.wanted.get(name):
            check_cameras({name: camera}, settings)
            if self._placement and not camera.live:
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
        moved = self._cameras.running.keys() - share if self._placement else set()
        self._handovers = {name: waiting for name, waiting in self._handovers.items() if name in moved}
        if fresh := {name for name in moved - self._handovers.keys() if self._cameras.running[name].health.publishing}:
            self._handovers |= dict.fromkeys(fresh, asyncio.ensure_future(self._successors(fresh)))
        return [name for name, waiting in self._handovers.items() if not waiting.done()]

    async def follow(self) -> None:
        # Shielded: a client that hangs up must not leave a change half made.
        await asyncio.shield(self._follow())

    async def _follow(self) -> None:
        async with self._lock:
            if self._cameras.started:
                share = await asyncio.to_thread(self._share)
                self.wanted, self.unfit = await asyncio.to_thread(self._resolve, [*share, *self._lingering(set(share))])
                await self._cameras.apply(self.wanted, self._fleet.config.settings, self._why_gone)
                self._handovers = {name: each for name, each in self._handovers.items() if name in self.wanted}

    def _why_gone(self, name: str) -> str:
        if name in self.unfit:
            return self.unfit[name]
        if name not in self._fleet.names:
            return "removed"
        if self._fleet.layers(name).settings().get("paused"):
            return "paused"
        return "moved to another member" if self._placement else "removed"
