"""Answers what the console asks about this daemon's cameras, whichever process the console is in."""

from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from stillskip.config import Settings
from stillskip.errors import Conflict, StillskipError
from stillskip.pipeline.messages import State
from stillskip.pipeline.supervisor.cameras import RunningCameras
from stillskip.pipeline.supervisor.owner import CameraOwner


def _status(owner: CameraOwner, with_view: bool) -> dict[str, Any]:
    health = owner.health
    status = health.report()
    if with_view and (view := health.view):
        cells = {"recomputed": np.flatnonzero(view.recomputed).tolist(), "retained": health.retained}
        cells["restless"] = np.flatnonzero(view.dynamic).tolist()
        status["view"] = {"grid": view.recomputed.shape, "size": view.source_size, "pts": view.pts, **cells}
    return status


class RpcHandlers:
    """A daemon's answers to RPCs about its cameras."""

    def __init__(self, cameras: RunningCameras, settings: Settings, catch_up: Callable[[], Awaitable[None]]) -> None:
        self._cameras, self._settings, self._catch_up = cameras, settings, catch_up
        self.metrics: Callable[[], Awaitable[bytes]] | None = None  # the daemon's, once it has been made

    def _owner(self, name: str) -> CameraOwner:
        if owner := self._cameras.running.get(name) or self._cameras.with_zones.get(name):
            return owner
        raise StillskipError(f"camera {name} is not running yet; try again shortly")

    async def answer(self, request: dict[str, Any]) -> Any:
        """A `ClusterClient` makes the requests."""
        match request:
            case {"do": "status", "cameras": names, "views": views}:
                running = self._cameras.running
                owners = [running[name] for name in names if name in running]
                return {each.camera.name: _status(each, views) for own in owners for each in (own, *own.zones.values())}
            case {"do": "connected", "cameras": names}:
                found = [self._cameras.running.get(name) for name in names]
                return all(owner and (owner.health.connected or not owner.camera.live) for owner in found)
            case {"do": "earlier_totals"}:
                return {name: dict(totals) for name, totals in self._cameras.earlier_totals.items()}
            case {"do": "metrics"} if self.metrics:
                return await self.metrics()
            case {"do": "catch_up"}:
                return await self._catch_up()
            case {"do": "picture", "camera": name}:
                return await self._owner(name).snapshot()
            case {"do": "offer", "camera": name, "sdp": sdp}:
                return await self._offer(name, sdp)
            case {"do": "hang_up", "camera": name, "session": session}:
                return await self._owner(name).whip.hang_up(session)
        raise StillskipError("the member that runs this camera is of an earlier version, which cannot do that")

    async def _offer(self, name: str, sdp: str) -> tuple[str, str]:
        if name not in self._cameras.running:
            await self._catch_up()
        owner, most = self._owner(name), self._settings.whip_sessions
        if owner.health.state is State.REFUSED and self._settings.fleet is None:
            raise Conflict(owner.health.blocked or owner.health.error or "refused")
        if sum(each.whip.busy for each in self._cameras.running.values() if each is not owner) >= most:
            raise StillskipError(f"the daemon is at its limit of {most} WHIP sessions")
        answer = await owner.whip.offer(sdp)
        return answer.session, answer.sdp
