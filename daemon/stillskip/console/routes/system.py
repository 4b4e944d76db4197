"""`/api/system`: the fleet's processes, its storage, and the work that it has done and saved."""

from collections import Counter
from contextlib import suppress
from typing import Any

from aiohttp import web

from stillskip.archive.library import Library
from stillskip.console.capacity import loads_by_daemon
from stillskip.console.context import CONTEXT, about, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.console.routes.overview import FLEET_STATUS, FleetStatus
from stillskip.errors import StillskipError
from stillskip.fleet.placement.cluster_client import Status
from stillskip.pipeline.usage import COUNTERS, totals_of

routes = Routes()


def _redis_memory(library: Library) -> dict[str, int] | None:
    """Of all of a Cluster's primaries. None if this user of Redis may not ask."""
    connection = library.redis.connection
    with suppress(StillskipError), connection.use() as client:
        about = client.info("memory", **({"target_nodes": "primaries"} if connection.topology == "cluster" else {}))
        nodes = [about] if "used_memory" in about else list(about.values())
        return {"bytes": sum(each["used_memory"] for each in nodes), "most_bytes": sum(n["maxmemory"] for n in nodes)}
    return None


async def _flow(request: web.Request, snapshot: FleetStatus) -> dict[str, Any]:
    """Of the cameras that the user may see. What a camera did before it was paused or moved still counts."""
    scope, statuses = scope_of(request), snapshot.statuses
    zones: dict[str, list[Status]] = {name: [] for name in scope.among(snapshot.cameras)}
    for name in statuses.keys() - set(snapshot.cameras):
        zones.get(name.rpartition(".")[0], []).append(statuses[name])
    totals = Counter(dict.fromkeys((*COUNTERS, "dropped"), 0))
    for name, own in zones.items():
        totals.update(totals_of(statuses[name], own))
    for name, earlier in await request.app[CONTEXT].cluster.earlier_totals():
        totals.update(earlier if scope.has(name) else {})
    running = [status for name, own in zones.items() for status in (statuses[name], *own)]
    totals["spool_bytes"] = sum(status["spool_bytes"] for status in running)
    lag_s = max((each["lag_s"] for each in running if each["lag_s"] and each["publishing"]), default=None)
    return {"totals": totals, "lag_s": lag_s}


async def _machines(request: web.Request, snapshot: FleetStatus) -> dict[str, Any]:
    layout, statuses = await request.app[CONTEXT].cluster.layout(), snapshot.statuses.values()
    silent = {status.get("member") for status in statuses if status["state"] == "unknown"}
    loads, shown = loads_by_daemon(statuses), ("host", "capacity", "leaving", "model", "device", "problem")
    daemons = [
        {
            "name": name,
            "cameras": len(layout.plan.get(name, ())),
            "answers": name not in silent,
            "load": loads.get(name),
        }
        | {key: getattr(member, key) for key in shown}
        for name, member in sorted(layout.members.items())
        if member.role == "daemon"
    ]
    figures = sorted(snapshot.watching.figures.items()) if snapshot.watching else []
    return {
        "daemons": daemons,
        "load": max(loads.values(), default=None),
        "workers": [each | {"name": name} for name, each in figures if each["role"] == "worker"],
        "archivers": [each | {"name": name} for name, each in figures if each["role"] == "archiver"],
        "redis": await read(request, _redis_memory) if snapshot.watching else None,
    }


@routes.described("get", "/api/system", "Members, workers, storage, and the work saved", {200: dict[str, Any]})
async def system(request: web.Request) -> web.Response:
    """The machines' figures are of all cameras, so a user with tags gets none."""
    snapshot = await request.app[FLEET_STATUS].get()
    machines = {} if scope_of(request).tags else await _machines(request, snapshot)
    stores = {
        "redis_answers": snapshot.watching is not None,
        "has_archive": request.app[CONTEXT].settings.archive is not None,
    }
    return web.json_response(about(request) | machines | stores | await _flow(request, snapshot))
