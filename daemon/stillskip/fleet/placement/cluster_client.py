"""A fleet's running cameras, wherever they run, as a console or another member sees them."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from stillskip.config import Camera
from stillskip.coord.rpc import Endpoint, Payload
from stillskip.errors import Conflict, StillskipError
from stillskip.fleet.placement.members import BEING_PLACED, FleetLayout, Members
from stillskip.fleet.store import ConfigStore
from stillskip.fleet.store.layers import revision_of
from stillskip.pipeline.usage import COUNTERS
from stillskip.runtime import SingleFlight

Status = dict[str, Any]
_STATUS_S, _REQUEST_S, _LOOK_S = 1.5, 12.0, 1.0
_PLACING_S = 15


def idle_status(state: str, error: str | None = None) -> Status:
    """Of a camera that no daemon speaks for."""
    unknown: Status = {"work_saved": None, "lag_s": None, "load": None, "drops": {}, "spool_bytes": 0, "frame_rate": 0}
    flags = dict.fromkeys(("publishing", "isolated", "overloaded", "short"), False)
    return {"state": state, "error": error} | flags | unknown | dict.fromkeys(COUNTERS, 0)


class ClusterClient:
    """A client for the fleet's daemons: it finds a camera's owner, and asks it for a status, a picture or a WHIP
    session. Use it from the event loop.
    """

    editable = True  # a change that is stored here takes effect

    def __init__(
        self,
        fleet: ConfigStore,
        own_name: str | None = None,
        handlers: Callable[[Payload], Awaitable[Any]] | None = None,
    ) -> None:
        """`handlers` answers for the cameras of this process, if it is a daemon."""
        self.fleet, self._own_name, self._handlers = fleet, own_name, handlers
        self.calls = Endpoint(fleet.connection, fleet.name)
        self._members, self.known_layout = Members(fleet.connection, fleet.name), FleetLayout()
        self._look, self._sync = SingleFlight(self._members.look, _LOOK_S), SingleFlight(fleet.sync, _LOOK_S)

    def names(self) -> list[str]:
        return sorted(filter(self.fleet.in_shard, self.fleet.names))

    def has(self, camera: str) -> bool:
        return camera in self.fleet.names and self.fleet.in_shard(camera)

    def check_editable(self) -> None:
        if not self.editable:
            raise Conflict(
                "this console follows no fleet, so it can only show cameras; give it and the daemons --fleet"
            )

    def follow(self) -> None:
        """From a thread: learns what has been stored, and who the members are."""
        self.fleet.sync()
        self.known_layout = self._members.look()

    async def refresh(self) -> None:
        """So that what was just written through one member can be read through another."""
        if not self.fleet.alone:
            await self._sync.get()

    async def layout(self) -> FleetLayout:
        """While Redis is away, the last that is known."""
        if not (self.fleet.alone and self._handlers):
            self.known_layout = await self._look.get() or self.known_layout
        return self.known_layout

    def _owner(self, layout: FleetLayout, camera: str) -> str | None:
        return self._own_name if self.fleet.alone else layout.owners.get(camera)

    async def _ask(self, layout: FleetLayout, member: str, request: dict[str, Any], timeout_s: float) -> Any:
        if member == self._own_name and self._handlers:
            return await self._handlers(request)
        return await self.calls.call(layout.members[member].public_key, request, timeout_s)

    def _by_member(self, layout: FleetLayout, cameras: Sequence[str] | Set[str]) -> dict[str, list[str]]:
        shares: dict[str, list[str]] = {}
        for camera in cameras:
            if member := self._owner(layout, camera):
                shares.setdefault(member, []).append(camera)
        return shares

    async def _ask_owner(self, parent: str, request: dict[str, Any]) -> Any:
        layout = await self.layout()
        if (member := self._owner(layout, parent)) is None:
            raise StillskipError(f"camera {parent} is not running: {layout.why_unplaced(parent)}")
        return await self._ask(layout, member, request, _REQUEST_S)

    async def statuses(self, cameras: Sequence[str], views: bool = True) -> dict[str, Status]:
        """With their zones', where a daemon runs those."""
        layout, found = await self.layout(), {}

        async def ask(member: str, own: list[str]) -> None:
            try:
                statuses = await self._ask(layout, member, {"do": "status", "cameras": own, "views": views}, _STATUS_S)
            except StillskipError as error:
                statuses = {camera: idle_status("unknown", str(error)) for camera in own}
            statuses = {camera: idle_status("starting") for camera in own} | statuses
            found.update(
                {name: each if self.fleet.alone else each | {"member": member} for name, each in statuses.items()}
            )

        shares = self._by_member(layout, cameras)
        if self._own_name and not layout.members:  # Redis is away
            shares = {self._own_name: list(cameras)}
        await asyncio.gather(*(ask(member, own) for member, own in shares.items()))
        for camera in cameras:
            if not self.fleet.is_active(camera):
                found[camera] = idle_status("paused")
            elif camera not in found:
                found[camera] = self._unplaced(layout, camera)
        return found

    def _unplaced(self, layout: FleetLayout, camera: str) -> Status:
        """One that has only just been stored is on its way, since the members follow within seconds."""
        reason, age_s = layout.why_unplaced(camera), time.time() - revision_of(self.fleet.documents[camera], {}) / 1e6
        return (
            idle_status("starting")
            if reason == BEING_PLACED and age_s < _PLACING_S
            else idle_status("unplaced", reason)
        )

    async def earlier_totals(self) -> list[tuple[str, dict[str, int]]]:
        """By camera, the counts of its runs on daemons that no longer have it."""
        layout, totals = await self.layout(), list[tuple[str, dict[str, int]]]()

        async def ask(member: str) -> None:
            with suppress(StillskipError):
                totals.extend((await self._ask(layout, member, {"do": "earlier_totals"}, _STATUS_S)).items())

        daemons = [name for name, each in layout.members.items() if each.role == "daemon" and not self.fleet.alone]
        await asyncio.gather(*map(ask, daemons or filter(None, [self._own_name])))
        return totals

    async def daemon_metrics(self) -> bytes | None:
        """Those of the fleet's daemon on this machine, if one answers."""
        layout, host = await self.layout(), socket.gethostname()
        for name in (name for name, each in layout.members.items() if (each.role, each.host) == ("daemon", host)):
            with suppress(StillskipError):
                return bytes(await self._ask(layout, name, {"do": "metrics"}, 2 * _STATUS_S))
        return None

    async def took_effect(self, camera: str) -> None:
        """Waits until whoever runs the camera has a change that was just stored. Otherwise it follows by itself."""
        layout, request = await self.layout(), {"do": "catch_up"}
        members = {self._owner(layout, camera), self._own_name} - {None}
        asked = [self._ask(layout, str(member), request, 2 * _STATUS_S) for member in members]
        for outcome in await asyncio.gather(*asked, return_exceptions=True):
            if isinstance(outcome, BaseException) and not isinstance(outcome, StillskipError):
                raise outcome

    async def successors_ready(self, cameras: Set[str]) -> bool:
        layout = await self.layout()
        shares = {member: own for member, own in self._by_member(layout, cameras).items() if member != self._own_name}
        asked = (self._ask(layout, m, {"do": "connected", "cameras": own}, _STATUS_S) for m, own in shares.items())
        return all(await asyncio.gather(*asked))

    async def picture(self, parent: str, camera: str) -> bytes | None:
        """`camera` is `parent`, or one of its zones."""
        if not self.fleet.is_active(parent):
            return None
        return await self._ask_owner(parent, {"do": "picture", "camera": camera})

    def whip_camera(self, name: str) -> Camera | None:
        return self.fleet.stored(name).camera if name in self.fleet.names and self.fleet.in_shard(name) else None

    async def offer(self, camera: str, sdp: str) -> tuple[str, str]:
        """A WHIP session's id, and the answer."""
        session, answer = await self._ask_owner(camera, {"do": "offer", "camera": camera, "sdp": sdp})
        return session, answer

    async def hang_up(self, camera: str, session: str) -> bool:
        return bool(await self._ask_owner(camera, {"do": "hang_up", "camera": camera, "session": session}))


async def fleet_metrics(cluster: ClusterClient) -> bytes:
    if cluster.fleet.alone:
        return b""
    layout, cameras, registry = await cluster.layout(), cluster.fleet.active, CollectorRegistry()
    members = Gauge("stillskip_fleet_members", "Processes in the fleet.", ["role"], registry=registry)
    for role in ("daemon", "worker", "archiver"):
        members.labels(role).set(sum(member.role == role for member in layout.members.values()))
    for name, text, value in (
        ("cameras", "Stored cameras that are not paused.", len(cameras)),
        ("unplaced_cameras", "Those that no member runs.", sum(camera not in layout.owners for camera in cameras)),
        ("capacity", "Cameras that the members could run.", sum(each.capacity for each in layout.members.values())),
    ):
        Gauge(f"stillskip_fleet_{name}", text, registry=registry).set(value)
    return generate_latest(registry)
