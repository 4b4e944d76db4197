"""The daemon as a member of its fleet, which may be a fleet of one: what it runs, and how it leaves."""

import asyncio
import socket
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from stillskip.config import Camera, CameraOptions, Config, Settings
from stillskip.coord import Connection
from stillskip.errors import StillskipError
from stillskip.fleet.placement.assigned import AssignedCameras
from stillskip.fleet.placement.cluster_client import ClusterClient, fleet_metrics
from stillskip.fleet.placement.heartbeat_thread import HeartbeatThread
from stillskip.fleet.placement.load_report import LoadReport
from stillskip.fleet.placement.members import Member
from stillskip.fleet.placement.rpc_handlers import RpcHandlers
from stillskip.fleet.placement.share import Placement, take_slot
from stillskip.fleet.store import ConfigStore, DiskDocuments
from stillskip.pipeline.messages import Loaded
from stillskip.pipeline.supervisor.cameras import RunningCameras
from stillskip.runtime import PartlyReloaded, log

_HANDOVER_S = 3.5
_FIRST_HEARTBEAT_S = 5.0
_UNFIT_AGAIN_S = 10.0
_CALLS_AT_ONCE = 16


class FleetProvider:
    """The `CameraProvider` of the stored settings. Even a lone daemon uses it, so that no stored mask is missed."""

    def __init__(self, config: Config, connection: Connection, cameras: RunningCameras) -> None:
        settings = self._settings = config.settings
        self.fleet = ConfigStore(config, connection, DiskDocuments(settings.state_path))
        self.fleet.start()
        self.spool_slot, self.name, self.placement = 0, socket.gethostname(), None
        if not self.fleet.alone:
            self.spool_slot, self.name, self._slot_lock = take_slot(settings.state_path)
            self.placement = Placement(self.fleet, self.name)
        self._running = cameras
        self.cameras = AssignedCameras(self.fleet, self.placement, cameras, self._wait_for_successors)
        self.handlers = RpcHandlers(cameras, settings, self._catch_up)
        self.cluster = self.whip_target = ClusterClient(self.fleet, self.name, self.handlers.answer)
        self._load = LoadReport(cameras)
        self._heartbeat_thread = HeartbeatThread(self.fleet, self.placement, self._member, self._load)
        self._model: Loaded | None = None
        self._leaving = False

    @property
    def wanted(self) -> Mapping[str, Camera]:
        return self.cameras.wanted

    def about(self) -> dict[str, Any]:
        return {} if self.fleet.alone else {"fleet": self.fleet.name, "member": self.name}

    async def metrics(self) -> bytes:
        return await fleet_metrics(self.cluster)

    @property
    def problem(self) -> str | None:
        if self.fleet.alone:
            return next(iter(self.cameras.unfit.values()), None)
        return self.fleet.key_problem or self._heartbeat_thread.problem

    def _member(self) -> Member:
        model = self._model
        return Member(
            "daemon",
            socket.gethostname(),
            self.cluster.calls.public_key,
            self._settings.capacity,
            leaving=self._leaving,
            model=model.model if model else None,
            device=model.device if model else None,
            problem=self.fleet.key_problem,
            unfit=self.cameras.unfit,
            full_minutes=self._load.full_minutes,
        )

    async def start(self, model: Loaded) -> None:
        """First, Redis is asked for masks that were drawn elsewhere, or has had its time."""
        self._model, loop = model, asyncio.get_running_loop()
        if self.placement:
            self.cluster.calls.serve(
                lambda request: asyncio.run_coroutine_threadsafe(self.handlers.answer(request), loop).result(),
                _CALLS_AT_ONCE,
            )
        self._heartbeat_thread.start()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heartbeat_thread.beaten.wait(), _FIRST_HEARTBEAT_S)
        await self.cameras.follow()

    async def _catch_up(self) -> None:
        if self.placement and self._model:
            await asyncio.to_thread(self._heartbeat_thread.beat_now)
        await self.cameras.follow()

    async def follow(self) -> None:
        followed: Any = None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._heartbeat_thread.beaten.wait(), 0.1 if self.cameras.handing_over else None)
            self._heartbeat_thread.beaten.clear()
            self._load.update()
            retry = time.monotonic() // _UNFIT_AGAIN_S if self.cameras.unfit else 0
            state = self.fleet.version, self.placement and self.placement.share, retry
            if state != followed or self.cameras.handing_over:
                followed = state
                await self.cameras.follow()

    async def reload(self, config: Config) -> None:
        old, new = self._settings, config.settings
        if old.fleet != new.fleet:
            raise StillskipError("fleet has changed, which needs a restart")
        unfit_before = set(self.cameras.unfit)
        for change in await asyncio.to_thread(self.fleet.reload, config):
            if change.kind == "kept":
                log.warning("a region stays hidden until the API or the page removes it", **change.shown())
        await self._catch_up()
        fixed = (
            Settings.model_fields.keys()
            - CameraOptions.model_fields.keys()
            - {"shard", "notify_health", "offline_after"}
        )
        if waiting := sorted(key for key in fixed if getattr(old, key) != getattr(new, key)):
            log.warning("these settings take effect at the next restart", settings=waiting)
        if unfit := sorted(self.cameras.unfit.keys() - unfit_before):
            daemons = [each for each in (await self.cluster.layout()).members.values() if each.role == "daemon"]
            if len(daemons) <= 1:  # or another may run it
                raise PartlyReloaded(f"the file is stored, but {unfit[0]} cannot run: {self.cameras.unfit[unfit[0]]}")

    async def _wait_for_successors(self, names: Set[str]) -> None:
        with suppress(TimeoutError, StillskipError):
            async with asyncio.timeout(_HANDOVER_S):
                while not await self.cluster.successors_ready(names):  # noqa: ASYNC110 (no one event)
                    await asyncio.sleep(0.1)

    async def hand_over(self) -> None:
        self._leaving = True
        if self.placement is None or self._model is None or self._heartbeat_thread.problem:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_S):
                await asyncio.to_thread(self._heartbeat_thread.beat_now)
                while not self.placement.settled:
                    await asyncio.sleep(0.05)
                    await asyncio.to_thread(self._heartbeat_thread.beat_now)
                publishing = {name for name, owner in self._running.running.items() if owner.health.publishing}
                await self._wait_for_successors(publishing - set(self.placement.share))

    async def leave(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(self._heartbeat_thread.leave), 0.5)
