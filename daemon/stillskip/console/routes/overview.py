"""The whole fleet at a glance, a page at a time. However many pages are open, the members are asked once in a while."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip.archive.library import Library
from stillskip.config import Strict, tag_key
from stillskip.console.capacity import Fit, fit, highest_load
from stillskip.console.context import CONTEXT, TROUBLES, ConsoleContext, about, query, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import ByTag
from stillskip.console.serialization import describe_watches, trouble, with_troubles
from stillskip.errors import StillskipError
from stillskip.fleet.placement.cluster_client import ClusterClient, Status
from stillskip.fleet.placement.members import Members
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.store import ConfigStore
from stillskip.fleet.store.documents import WATCH
from stillskip.notify.troubles import Trouble
from stillskip.runtime import SingleFlight

routes = Routes()
_FRESH_S, _FRESH_S_PER_CAMERA, _STAND_IN_S_PER_CAMERA, _REDIS_S = 0.8, 0.002, 0.008, 1.0


@dataclass(frozen=True)
class WatchStatus:
    """What Redis knows of the watches."""

    open_by_camera: Counter[str]
    figures: dict[str, dict[str, Any]]  # by worker or archiver

    @classmethod
    def of(cls, library: Library) -> "WatchStatus":
        fleet = library.incidents.fleet
        return cls(library.incidents.store.open_by_camera(), Members(fleet.connection, fleet.name).stats())


@dataclass(frozen=True)
class FleetStatus:
    """A snapshot of every camera's status."""

    statuses: dict[str, Status]  # of zones too
    cameras: list[str]  # what is wrong first
    watching: WatchStatus | None  # None while Redis is away


class FleetStatusCache:
    """The latest `FleetStatus`. All requests share it, and one at a time renews it."""

    def __init__(self, context: ConsoleContext, library: Library) -> None:
        self._cluster = context.cluster
        self._renewal: asyncio.Task[FleetStatus] | None = None
        self._latest: FleetStatus | None = None
        self._watching = SingleFlight(lambda: WatchStatus.of(library), _REDIS_S)
        self._done_at, self._version = 0.0, -1  # of the latest

    async def _take(self) -> FleetStatus:
        await self._cluster.refresh()
        version, names = self._cluster.fleet.version, self._cluster.names()
        statuses, watching = await asyncio.gather(self._cluster.statuses(names, views=False), self._watching.get())
        watching = None if self._watching.overdue else watching
        alarmed = watching.open_by_camera if watching else ()

        def rank(name: str) -> tuple[bool, bool, bool]:
            return trouble(statuses[name]) is None, name not in alarmed, statuses[name]["state"] == "paused"

        self._done_at, self._version = time.monotonic(), version
        self._latest = FleetStatus(statuses, sorted(names, key=rank), watching)
        return self._latest

    async def get(self) -> FleetStatus:
        """A large fleet's takes a while to renew, and for a few seconds the one before stands in."""
        age_s, fleet = time.monotonic() - self._done_at, self._cluster.fleet
        is_outdated = fleet.version != self._version
        is_stale = age_s > _FRESH_S + _FRESH_S_PER_CAMERA * len(fleet.names)
        if self._renewal is None or (self._renewal.done() and (is_stale or is_outdated)):
            self._renewal = asyncio.create_task(self._take())
        may_stand_in = age_s < _FRESH_S + _STAND_IN_S_PER_CAMERA * len(fleet.names)
        if self._latest and may_stand_in and not is_outdated:
            return self._latest
        return await asyncio.shield(self._renewal)


FLEET_STATUS = web.AppKey("surveyor", FleetStatusCache)


class Page(ByTag):
    """The parameters of a request for one page of a list."""

    filter: str = Field("", max_length=200, description="a part of a camera's name, title, tag or state")
    offset: int = Field(0, ge=0, description="0 or more")
    limit: int = Field(24, ge=0, le=1000, description="in [0, 1000]")


class NewCamera(Strict):
    """What is known of a camera before it is added."""

    fps: float | None = Field(None, gt=0, le=120, description="in (0, 120]")


def _tile(cluster: ClusterClient, snapshot: FleetStatus, name: str) -> dict[str, Any]:
    status, alarmed = (snapshot.statuses[name], snapshot.watching.open_by_camera if snapshot.watching else Counter())
    shown = (
        "state",
        "frame_rate",
        "work_saved",
        "lag_s",
        "frames",
        "cells_recomputed",
        "member",
        "short",
        "picture_ns",
    )
    watches = len(cluster.fleet.layers(name).watches())
    tile = {"name": name, "trouble": trouble(status), "watches": watches, "open_incidents": alarmed[name]}
    return tile | vars(cluster.fleet.labels.of(name)) | {key: status.get(key) for key in shown}


def _roles(snapshot: FleetStatus) -> Counter[str] | None:
    return Counter(each["role"] for each in snapshot.watching.figures.values()) if snapshot.watching else None


def _words(scope: CameraScope, camera: str) -> str:
    label = scope.labels.of(camera)
    return " ".join((camera, label.title, *label.tags))


@routes.described("get", "/api/overview", "A page of cameras, what is wrong first", {200: dict[str, Any]}, query=Page)
async def overview(request: web.Request) -> web.Response:
    """Its figures are of the cameras that have the tag, if one is given."""
    cluster, page, scope = request.app[CONTEXT].cluster, query(request, Page), scope_of(request)
    snapshot = await request.app[FLEET_STATUS].get()
    words, statuses = tag_key(page.filter), snapshot.statuses
    matching = cameras = scope.having_tag(snapshot.cameras, page.tag)
    if words:
        matching = [name for name in cameras if words in tag_key(f"{_words(scope, name)} {statuses[name]['state']}")]
    alarmed = snapshot.watching.open_by_camera if snapshot.watching else None
    return web.json_response(
        about(request)
        | {
            "states": Counter(statuses[name]["state"] for name in cameras),
            "load": None if scope.tags else highest_load(statuses.values()),
            "troubled": sum(trouble(statuses[name]) is not None for name in cameras),
            "open_incidents": None
            if alarmed is None
            else sum(alarmed[name] for name in scope.having_tag(alarmed, page.tag)),
            "roles": _roles(snapshot),
            "time_ns": time.time_ns(),
            "tags": scope.labels.tags_among(scope.cameras if scope.cameras is not None else snapshot.cameras),
            "matching": len(matching),
            "cameras": [_tile(cluster, snapshot, name) for name in matching[page.offset :][: page.limit]],
        }
    )


async def fit_of(request: web.Request, fps: float, name: str | None = None) -> Fit:
    """Of a camera that is to be added, or that has just been under this `name`."""
    snapshot, layout = await request.app[FLEET_STATUS].get(), await request.app[CONTEXT].cluster.layout()
    daemons = [
        daemon
        for daemon, each in layout.members.items()
        if each.role == "daemon" and not each.leaving and len(set(layout.plan.get(daemon, ())) - {name}) < each.capacity
    ]
    return fit([status for camera, status in snapshot.statuses.items() if camera != name], daemons, fps)


@routes.described("get", "/api/capacity", "Whether one more camera fits", {200: Fit}, query=NewCamera)
async def capacity(request: web.Request) -> web.Response:
    fps = query(request, NewCamera).fps or request.app[CONTEXT].settings.fps
    return web.json_response(vars(await fit_of(request, fps)))


def _watches(fleet: ConfigStore, scope: CameraScope, page: Page, troubles: dict[str, list[Trouble]]) -> dict[str, Any]:
    words, asked = tag_key(page.filter), ("name", "preset", "question")
    matching = [
        (name, item)
        for name in scope.having_tag(sorted(filter(fleet.in_shard, fleet.names)), page.tag)
        for item, values in fleet.layers(name).watches().items()
        if not words or words in tag_key(" ".join([_words(scope, name), *(str(values.get(key, "")) for key in asked)]))
    ]
    shown = []
    for name, item in matching[page.offset :][: page.limit]:
        with suppress(StillskipError):  # its tile says what is wrong with it
            own = with_troubles(describe_watches(fleet.stored(name)), troubles.get(name, ()))
            camera = {"camera": name, "camera_title": scope.labels.of(name).title}
            shown += [watch | camera for watch in own if WATCH + watch["id"] == item]
    return {"matching": len(matching), "watches": shown}


@routes.described("get", "/api/watches", "A page of all cameras' watches", {200: dict[str, Any]}, query=Page)
async def all_watches(request: web.Request) -> web.Response:
    cluster, page = request.app[CONTEXT].cluster, query(request, Page)
    await cluster.refresh()
    troubles = await request.app[TROUBLES].get() or {}
    return web.json_response(await asyncio.to_thread(_watches, cluster.fleet, scope_of(request), page, troubles))
