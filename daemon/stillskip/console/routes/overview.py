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
from stillskip.config.fields import Strict
from stillskip.console.context import CONTROL, Control, query
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.console.serialization import describe_watches, trouble
from stillskip.errors import StillskipError
from stillskip.fleet.placement.cluster_client import Site, Status
from stillskip.fleet.placement.members import Members
from stillskip.fleet.store.config_store import Fleet
from stillskip.fleet.store.documents import WATCH
from stillskip.incidents.incident import Wanted
from stillskip.pipeline.usage import COUNTERS

routes = Routes()
_FRESH_S, _FRESH_S_PER_CAMERA, _REDIS_S = 0.8, 0.002, 1.0
_OPEN_LOOKED_AT = 200


@dataclass(frozen=True)
class Watching:
    """What Redis knows of the watches."""

    open_incidents: int
    open_by_camera: Counter[str]
    figures: dict[str, dict[str, Any]]  # by worker or archiver

    @classmethod
    def of(cls, library: Library) -> "Watching":
        book, fleet = library.register.book, library.register.fleet
        open_ones = book.page(Wanted(state="open", limit=_OPEN_LOOKED_AT))
        return cls(
            book.count("open"),
            Counter(each.camera for each in open_ones),
            Members(fleet.connection, fleet.name).stats(),
        )


@dataclass(frozen=True)
class Survey:
    statuses: dict[str, Status]  # of zones too
    cameras: list[str]  # what is wrong first
    watching: Watching | None  # None while Redis is away


class Surveyor:
    def __init__(self, control: Control) -> None:
        self._site = control.site
        self._survey: asyncio.Task[Survey] | None = None
        self._watching: asyncio.Task[Watching | None] | None = None
        self._done_at, self._version = 0.0, -1

    async def _watching_now(self, request: web.Request) -> Watching | None:
        with suppress(StillskipError):
            return await read(request, Watching.of)
        return None

    async def _take(self, request: web.Request) -> Survey:
        if self._watching is None or self._watching.done():  # a frozen Redis holds one thread, and no more
            self._watching = asyncio.create_task(self._watching_now(request))
        await self._site.refresh()
        self._version, names = self._site.fleet.version, self._site.names()
        statuses = await self._site.statuses(names, views=False)
        await asyncio.wait([self._watching], timeout=_REDIS_S)
        watching = self._watching.result() if self._watching.done() else None
        alarmed = watching.open_by_camera if watching else ()

        def rank(name: str) -> tuple[bool, bool, bool]:
            return trouble(statuses[name]) is None, name not in alarmed, statuses[name]["state"] == "paused"

        self._done_at = time.monotonic()
        return Survey(statuses, sorted(names, key=rank), watching)

    async def survey(self, request: web.Request) -> Survey:
        age_s, fleet = time.monotonic() - self._done_at, self._site.fleet
        stale = age_s > _FRESH_S + _FRESH_S_PER_CAMERA * len(fleet.names) or fleet.version != self._version
        if self._survey is None or (self._survey.done() and stale):
            self._survey = asyncio.create_task(self._take(request))
        return await asyncio.shield(self._survey)


SURVEYOR = web.AppKey("surveyor", Surveyor)


class Page(Strict):
    filter: str = Field("", max_length=200, description="a part of a camera's name or state")
    offset: int = Field(0, ge=0, description="0 or more")
    limit: int = Field(24, ge=0, le=1000, description="in [0, 1000]")


def _tile(site: Site, survey: Survey, name: str) -> dict[str, Any]:
    status, alarmed = survey.statuses[name], survey.watching.open_by_camera if survey.watching else Counter()
    shown = ("state", "frame_rate", "work_saved", "lag_s", "frames", "cells_recomputed", "member")
    watches = len(site.fleet.layers(name).watches())
    about = {"name": name, "trouble": trouble(status), "watches": watches, "open_incidents": alarmed[name]}
    return about | {key: status.get(key) for key in shown}


def _roles(survey: Survey) -> Counter[str] | None:
    return Counter(each["role"] for each in survey.watching.figures.values()) if survey.watching else None


@routes.described("get", "/api/overview", "A page of cameras, what is wrong first", {200: dict[str, Any]}, query=Page)
async def overview(request: web.Request) -> web.Response:
    control, page, survey = request.app[CONTROL], query(request, Page), await request.app[SURVEYOR].survey(request)
    words, statuses = page.filter.strip().lower(), survey.statuses
    matching = [name for name in survey.cameras if words in f"{name} {statuses[name]['state']}".lower()]
    return web.json_response(
        control.about()
        | {
            "states": Counter(statuses[name]["state"] for name in survey.cameras),
            "troubled": sum(trouble(statuses[name]) is not None for name in survey.cameras),
            "open_incidents": survey.watching.open_incidents if survey.watching else None,
            "roles": _roles(survey),
            "time_ns": time.time_ns(),
            "matching": len(matching),
            "cameras": [_tile(control.site, survey, name) for name in matching[page.offset :][: page.limit]],
        }
    )


def _watches(fleet: Fleet, page: Page) -> dict[str, Any]:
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
            own = describe_watches(fleet.stored(name))
            shown += [watch | {"camera": name} for watch in own if WATCH + watch["id"] == item]
    return {"matching": len(matching), "watches": shown}


@routes.described("get", "/api/watches", "A page of all cameras' watches", {200: dict[str, Any]}, query=Page)
async def all_watches(request: web.Request) -> web.Response:
    site, page = request.app[CONTROL].site, query(request, Page)
    await site.refresh()
    return web.json_response(await asyncio.to_thread(_watches, site.fleet, page))


def _redis_memory(library: Library) -> dict[str, int] | None:
    """None if this user of Redis may not ask."""
    with suppress(StillskipError), library.redis.connection.use() as client:
        about = client.info("memory")
        nodes = [about] if "used_memory" in about else list(about.values())
        return {"bytes": sum(each["used_memory"] for each in nodes), "most_bytes": sum(n["maxmemory"] for n in nodes)}
    return None


@routes.described("get", "/api/system", "Members, workers, storage, and the work saved", {200: dict[str, Any]})
async def system(request: web.Request) -> web.Response:
    control, survey = request.app[CONTROL], await request.app[SURVEYOR].survey(request)
    layout, statuses = await control.site.layout(), survey.statuses.values()
    shown = ("host", "capacity", "leaving", "model", "device", "problem")
    daemons = [
        {"name": name, "cameras": len(layout.plan.get(name, ()))} | {key: getattr(member, key) for key in shown}
        for name, member in sorted(layout.members.items())
        if member.role == "daemon"
    ]
    silent = {status.get("member") for status in statuses if status["state"] == "unknown"}
    figures = sorted(survey.watching.figures.items()) if survey.watching else []
    totals = {name: sum(status.get(name, 0) for status in statuses) for name in (*COUNTERS, "spool_bytes")}
    totals["dropped"] = sum(sum(status["drops"].values()) for status in statuses)
    return web.json_response(
        control.about()
        | {
            "daemons": [each | {"answers": each["name"] not in silent} for each in daemons],
            "workers": [each | {"name": name} for name, each in figures if each["role"] == "worker"],
            "archivers": [each | {"name": name} for name, each in figures if each["role"] == "archiver"],
            "redis_answers": survey.watching is not None,
            "redis": await read(request, _redis_memory) if survey.watching else None,
            "has_archive": control.settings.archive is not None,
            "totals": totals,
            "lag_s": max((each["lag_s"] for each in statuses if each["lag_s"] and each["publishing"]), default=None),
        }
    )
