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
from stillskip.config import Strict
from stillskip.console.capacity import Fit, fit, highest_load, loads_by_daemon
from stillskip.console.context import CONTEXT, TROUBLES, ConsoleContext, query
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.console.serialization import describe_watches, trouble, with_troubles
from stillskip.errors import StillskipError
from stillskip.fleet.placement.cluster_client import ClusterClient, Status
from stillskip.fleet.placement.members import Members
from stillskip.fleet.store import ConfigStore
from stillskip.fleet.store.documents import WATCH
from stillskip.incidents import IncidentQuery
from stillskip.notify.troubles import Trouble
from stillskip.pipeline.usage import COUNTERS
from stillskip.runtime import SingleFlight

routes = Routes()
_FRESH_S, _FRESH_S_PER_CAMERA, _REDIS_S = 0.8, 0.002, 1.0
_OPEN_LOOKED_AT = 200


@dataclass(frozen=True)
class WatchStatus:
    """What Redis knows of the watches."""

    open_incidents: int
    open_by_camera: Counter[str]
    figures: dict[str, dict[str, Any]]  # by worker or archiver

    @classmethod
    def of(cls, library: Library) -> "WatchStatus":
        incident_store, fleet = library.incidents.store, library.incidents.fleet
        open_ones = incident_store.page(IncidentQuery(state="open", limit=_OPEN_LOOKED_AT))
        return cls(
            incident_store.count("open"),
            Counter(each.camera for each in open_ones),
            Members(fleet.connection, fleet.name).stats(),
        )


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
        self._fleet_status: asyncio.Task[FleetStatus] | None = None
        self._watching = SingleFlight(lambda: WatchStatus.of(library), _REDIS_S)
        self._done_at, self._version = 0.0, -1

    async def _take(self) -> FleetStatus:
        await self._cluster.refresh()
        self._version, names = self._cluster.fleet.version, self._cluster.names()
        statuses, watching = await asyncio.gather(self._cluster.statuses(names, views=False), self._watching.get())
        watching = None if self._watching.overdue else watching
        alarmed = watching.open_by_camera if watching else ()

        def rank(name: str) -> tuple[bool, bool, bool]:
            return trouble(statuses[name]) is None, name not in alarmed, statuses[name]["state"] == "paused"

        self._done_at = time.monotonic()
        return FleetStatus(statuses, sorted(names, key=rank), watching)

    async def get(self) -> FleetStatus:
        age_s, fleet = time.monotonic() - self._done_at, self._cluster.fleet
        stale = age_s > _FRESH_S + _FRESH_S_PER_CAMERA * len(fleet.names) or fleet.version != self._version
        if self._fleet_status is None or (self._fleet_status.done() and stale):
            self._fleet_status = asyncio.create_task(self._take())
        return await asyncio.shield(self._fleet_status)


FLEET_STATUS = web.AppKey("surveyor", FleetStatusCache)


class Page(Strict):
    """The parameters of a request for one page of a list."""

    filter: str = Field("", max_length=200, description="a part of a camera's name or state")
    offset: int = Field(0, ge=0, description="0 or more")
    limit: int = Field(24, ge=0, le=1000, description="in [0, 1000]")


class NewCamera(Strict):
    """What is known of a camera before it is added."""

    fps: float | None = Field(None, gt=0, le=120, description="in (0, 120]")


def _tile(cluster: ClusterClient, snapshot: FleetStatus, name: str) -> dict[str, Any]:
    status, alarmed = (snapshot.statuses[name], snapshot.watching.open_by_camera if snapshot.watching else Counter())
    shown = ("state", "frame_rate", "work_saved", "lag_s", "frames", "cells_recomputed", "member", "short")
    watches = len(cluster.fleet.layers(name).watches())
    about = {"name": name, "trouble": trouble(status), "watches": watches, "open_incidents": alarmed[name]}
    return about | {key: status.get(key) for key in shown}


def _roles(snapshot: FleetStatus) -> Counter[str] | None:
    return Counter(each["role"] for each in snapshot.watching.figures.values()) if snapshot.watching else None


@routes.described("get", "/api/overview", "A page of cameras, what is wrong first", {200: dict[str, Any]}, query=Page)
async def overview(request: web.Request) -> web.Response:
    context, page, snapshot = (request.app[CONTEXT], query(request, Page), await request.app[FLEET_STATUS].get())
    words, statuses = page.filter.strip().lower(), snapshot.statuses
    matching = [name for name in snapshot.cameras if words in f"{name} {statuses[name]['state']}".lower()]
    return web.json_response(
        context.about()
        | {
            "states": Counter(statuses[name]["state"] for name in snapshot.cameras),
            "load": highest_load(statuses.values()),
            "troubled": sum(trouble(statuses[name]) is not None for name in snapshot.cameras),
            "open_incidents": snapshot.watching.open_incidents if snapshot.watching else None,
            "roles": _roles(snapshot),
            "time_ns": time.time_ns(),
            "matching": len(matching),
            "cameras": [_tile(context.cluster, snapshot, name) for name in matching[page.offset :][: page.limit]],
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


def _watches(fleet: ConfigStore, page: Page, troubles: dict[str, list[Trouble]]) -> dict[str, Any]:
    words = page.filter.strip().lower()
    matching = [
        (name, item)
        for name in sorted(filter(fleet.in_shard, fleet.names))
        for item, values in fleet.layers(name).watches().items()
        if words in " ".join([name, *(str(values.get(key, "")) for key in ("name", "preset", "question"))]).lower()
    ]
    shown = []
    for name, item in matching[page.offset :][: page.limit]:
        with suppress(StillskipError):  # its tile says what is wrong with it
            own = with_troubles(describe_watches(fleet.stored(name)), troubles.get(name, ()))
            shown += [watch | {"camera": name} for watch in own if WATCH + watch["id"] == item]
    return {"matching": len(matching), "watches": shown}


@routes.described("get", "/api/watches", "A page of all cameras' watches", {200: dict[str, Any]}, query=Page)
async def all_watches(request: web.Request) -> web.Response:
    cluster, page = request.app[CONTEXT].cluster, query(request, Page)
    await cluster.refresh()
    troubles = await request.app[TROUBLES].get() or {}
    return web.json_response(await asyncio.to_thread(_watches, cluster.fleet, page, troubles))


def _redis_memory(library: Library) -> dict[str, int] | None:
    """None if this user of Redis may not ask."""
    with suppress(StillskipError), library.redis.connection.use() as client:
        about = client.info("memory")
        nodes = [about] if "used_memory" in about else list(about.values())
        return {"bytes": sum(each["used_memory"] for each in nodes), "most_bytes": sum(n["maxmemory"] for n in nodes)}
    return None


@routes.described("get", "/api/system", "Members, workers, storage, and the work saved", {200: dict[str, Any]})
async def system(request: web.Request) -> web.Response:
    context, snapshot = request.app[CONTEXT], await request.app[FLEET_STATUS].get()
    layout, statuses = await context.cluster.layout(), snapshot.statuses.values()
    shown = ("host", "capacity", "leaving", "model", "device", "problem")
    daemons = [
        {"name": name, "cameras": len(layout.plan.get(name, ()))} | {key: getattr(member, key) for key in shown}
        for name, member in sorted(layout.members.items())
        if member.role == "daemon"
    ]
    silent = {status.get("member") for status in statuses if status["state"] == "unknown"}
    figures = sorted(snapshot.watching.figures.items()) if snapshot.watching else []
    loads = loads_by_daemon(statuses)
    totals = {name: sum(status.get(name, 0) for status in statuses) for name in (*COUNTERS, "spool_bytes")}
    totals["dropped"] = sum(sum(status["drops"].values()) for status in statuses)
    return web.json_response(
        context.about()
        | {
            "daemons": [
                each | {"answers": each["name"] not in silent, "load": loads.get(str(each["name"]))} for each in daemons
            ],
            "load": max(loads.values(), default=None),
            "workers": [each | {"name": name} for name, each in figures if each["role"] == "worker"],
            "archivers": [each | {"name": name} for name, each in figures if each["role"] == "archiver"],
            "redis_answers": snapshot.watching is not None,
            "redis": await read(request, _redis_memory) if snapshot.watching else None,
            "has_archive": context.settings.archive is not None,
            "totals": totals,
            "lag_s": max((each["lag_s"] for each in statuses if each["lag_s"] and each["publishing"]), default=None),
        }
    )
