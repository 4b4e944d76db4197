"""The set of running cameras, and every way of changing it. A change is checked whole before any of it is made."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from stillskip.config import CameraOptions, Config, Settings
from stillskip.errors import StillskipError
from stillskip.fleet.changes import Changes, changes_path
from stillskip.fleet.checks import check_cameras, warnings
from stillskip.messages.ingest import View
from stillskip.node.owner import CameraOwner, Outlets
from stillskip.node.pipeline import Pipeline

log = structlog.get_logger()


class Cameras:
    def __init__(self, config: Config) -> None:
        self._config, self._path = config, changes_path(config)
        self._changes = Changes.read(self._path).surviving(config)
        self.wanted = self._changes.cameras(config)
        check_cameras(self.wanted, config.settings)
        self.running: dict[str, CameraOwner] = {}
        self._parts: tuple[Pipeline, Outlets] | None = None
        self._lock = asyncio.Lock()
        self.on_picture: Callable[[View], object] | None = None  # for the cameras that start after it is set

    @property
    def with_zones(self) -> dict[str, CameraOwner]:
        """All that publish."""
        return {each.camera.name: each for owner in self.running.values() for each in (owner, *owner.zones.values())}

    async def start(self, pipeline: Pipeline, outlets: Outlets) -> None:
        self._parts = pipeline, outlets
        await self._change(lambda: (self._config, self._changes))

    async def put(self, name: str, body: dict[str, Any], replace: bool) -> None:
        await self._change(lambda: (self._config, self._changes.setting(self._config, name, body, replace)))

    async def remove(self, name: str) -> None:
        await self._change(lambda: (self._config, self._changes.without(self._config, name)))

    async def reload(self, config: Config) -> None:
        old, new = self._config.settings, config.settings
        fixed = Settings.model_fields.keys() - CameraOptions.model_fields.keys() - {"shard"}
        await self._change(lambda: (config, self._changes.surviving(config)))
        if waiting := sorted(key for key in fixed if getattr(old, key) != getattr(new, key)):
            log.warning("these settings take effect at the next restart", settings=waiting)

    async def _change(self, propose: Callable[[], tuple[Config, Changes]]) -> None:
        # Shielded: a client that hangs up must not leave a change half made.
        await asyncio.shield(self._change_now(propose))

    async def _change_now(self, propose: Callable[[], tuple[Config, Changes]]) -> None:
        async with self._lock:
            if self._parts is None:
                raise StillskipError("the daemon is starting or stopping; try again shortly")
            config, changes = propose()
            wanted = await asyncio.to_thread(changes.cameras, config)
            check_cameras({name: c for name, c in wanted.items() if c != self.wanted.get(name)}, config.settings)
            if changes != self._changes:
                try:
                    await asyncio.to_thread(changes.write, self._path)
                except OSError as error:
                    raise StillskipError(f"cannot save the change in {self._path.parent}: {error.strerror}") from None
            self._config, self._changes, self.wanted = config, changes, wanted
            await self._apply()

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
            *(running[name].stop("removed") for name in removed),
        )
        if self._parts is None:
            raise StillskipError("the daemon is stopping; the change takes effect at its next start")
        pipeline, outlets = self._parts
        for name in removed:
            del running[name]
            pipeline.isolation.forget(name)
        for name in started:
            health = running[name].health if name in running else None
            running[name] = CameraOwner(wanted[name], self._config.settings, pipeline, outlets, health, self.on_picture)

    async def stop(self) -> None:
        self._parts = None
        await asyncio.gather(*(owner.stop("stopped") for owner in self.running.values()))
