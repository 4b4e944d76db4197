"""Starts, retunes and stops the owners of the cameras that the daemon runs."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping

from stillskip.config import Camera, Settings, warnings
from stillskip.pipeline.messages import VideoPart, View
from stillskip.pipeline.supervisor.claim import Outlets
from stillskip.pipeline.supervisor.owner import CameraOwner
from stillskip.pipeline.supervisor.processes import Pipeline
from stillskip.pipeline.usage import totals_of
from stillskip.runtime import log


class RunningCameras:
    """The owner of each camera that runs."""

    def __init__(self) -> None:
        self.running: dict[str, CameraOwner] = {}
        self.on_picture: Callable[[View], object] | None = None  # for the cameras that start after it is set
        self.on_video: Callable[[VideoPart], object] = lambda part: None
        self.earlier_totals: dict[str, Counter[str]] = {}  # of cameras that have been paused, moved or removed
        self._parts: tuple[Pipeline, Outlets] | None = None

    @property
    def with_zones(self) -> dict[str, CameraOwner]:
        """All that publish. Any thread may ask."""
        owners = list(self.running.values())
        return {each.camera.name: each for owner in owners for each in (owner, *owner.zones.values())}

    @property
    def started(self) -> bool:
        return self._parts is not None

    def start(self, pipeline: Pipeline, outlets: Outlets) -> None:
        self._parts = pipeline, outlets

    async def apply(self, wanted: Mapping[str, Camera], settings: Settings, why_gone: Callable[[str], str]) -> None:
        """One call at a time. `why_gone` gives the reason in the last event of a camera that is no longer wanted."""
        running = self.running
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
            *(running[name].stop(why_gone(name)) for name in removed),
        )
        if self._parts is None:
            return
        pipeline, outlets = self._parts
        for name in removed:
            owner, totals = running.pop(name), self.earlier_totals.setdefault(name, Counter())
            totals.update(totals_of(owner.health.report(), (zone.health.report() for zone in owner.zones.values())))
            pipeline.isolation.forget(name)
        for name in started:
            health = running[name].health if name in running else None
            running[name] = CameraOwner(wanted[name], settings, pipeline, outlets, health, self.on_picture)
            running[name].on_video = self.on_video

    async def stop(self) -> None:
        self._parts = None
        await asyncio.gather(*(owner.stop("stopped") for owner in self.running.values()))
