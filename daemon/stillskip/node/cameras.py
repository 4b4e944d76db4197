"""The set of running cameras, and every way of changing it. A change is checked whole before any of it is made."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog
from blake3 import blake3

from stillskip.config import Camera, CameraOptions, Config, Settings
from stillskip.errors import ConfigError, StillskipError
from stillskip.fleet.changes import Changes
from stillskip.health import CameraHealth, View
from stillskip.metrics import Metrics
from stillskip.node.camera import RunningCamera
from stillskip.publish import Publisher
from stillskip.records.connection import Connection

if TYPE_CHECKING:
    from stillskip.device.scheduler import Engine

log = structlog.get_logger()


def changes_path(config: Config) -> Path:
    """Daemons may share a state folder, so the file is named after what this one was started with."""
    settings = config.settings
    started_with = (
        str(config.path.resolve())
        if config.path
        else [sorted(config.entries), Connection(settings.redis_url()).identity]
    )
    index = (settings.shard or "0/1").partition("/")[0]
    return settings.state_path / f"changes-{blake3(json.dumps([started_with, index]).encode()).hexdigest(6)}.json"


def check_cameras(cameras: dict[str, Camera], settings: Settings) -> None:
    """What the schema cannot know: that the secrets are there, and that the settings fit together."""
    for name, camera in cameras.items():
        try:
            if camera.live and camera.kind != "whip":
                camera.url()
            camera.bearer()
            if camera.kind == "whip" and settings.http == "off":
                raise ConfigError("source whip needs http, which is off")
        except ConfigError as error:
            raise ConfigError(f"cameras.{name}.{error}") from None


def ratio_warning(camera: Camera) -> str | None:
    if camera.steps > 1 and camera.ratio and camera.steps * (1 - camera.ratio) <= 1:
        given = f"steps={camera.steps} with ratio={camera.ratio}"
        return f"{given} keeps only the first step of every clip; raise steps or lower ratio"
    return None


class Fleet:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._config, self._metrics = config, metrics
        self._path = changes_path(config)
        self._changes = Changes.read(self._path).surviving(config)
        self.wanted = self._changes.cameras(config)
        check_cameras(self.wanted, config.settings)
        self.running: dict[str, RunningCamera] = {}
        self._parts: tuple[Engine, Publisher] | None = None
        self._lock = asyncio.Lock()
        self.on_view: Callable[[View], object] | None = None  # sees every step of the cameras started after it is set

    async def start(self, engine: Engine, publisher: Publisher) -> None:
        self._parts = engine, publisher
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
            await self._apply(*self._parts)

    async def _apply(self, engine: Engine, publisher: Publisher) -> None:
        fresh = [c for name, c in self.wanted.items() if name not in self.running or self.running[name].camera != c]
        for warning in set(filter(None, map(ratio_warning, fresh))):
            log.warning(warning)
        leaving = {
            name: each
            for name, each in self.running.items()
            if name not in self.wanted or not each.retune(self.wanted[name])
        }
        await asyncio.gather(
            *(each.stop("reconfigured" if name in self.wanted else "removed") for name, each in leaving.items())
        )
        for name in leaving.keys() - self.wanted.keys():
            self.running.pop(name).health.retire()
        for name, camera in self.wanted.items():
            if name in leaving or name not in self.running:
                health = leaving[name].health if name in leaving else CameraHealth(name, self._metrics)
                health.on_view = self.on_view
                self.running[name] = RunningCamera(camera, health, self._config.settings, engine, publisher)

    async def stop(self) -> None:
        self._parts = None
        await asyncio.gather(*(each.stop("stopped") for each in self.running.values()))
