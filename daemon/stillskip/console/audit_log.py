"""Who changed what. It goes to the log, and to a short stream in Redis that every console shows."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from stillskip.console.context import CONTEXT
from stillskip.coord import fleet_key
from stillskip.fleet.store import ConfigStore
from stillskip.redact import scrub
from stillskip.runtime import log
from stillskip.units import iso_time

_KEPT, _SHOWN = 10_000, 200
_NO_CHANGE = ("/api/session", "/api/questions", "/api/probe", "/api/discovery")
_writer = ThreadPoolExecutor(1, "changes")


@dataclass(frozen=True)
class Change:
    """One entry of the audit log."""

    time: str
    by: str
    address: str
    method: str
    path: str
    settings: list[str]  # their names alone: a value may be a secret


def is_change(request: web.Request) -> bool:
    writes = request.method not in ("GET", "HEAD", "OPTIONS") and request.path.startswith("/api/")
    is_trial = request.method == "POST" and request.path.count("/") == 4 and request.path.endswith("/try")
    return writes and not is_trial and not request.path.startswith(_NO_CHANGE)


def _store(fleet: ConfigStore, change: Change) -> None:
    with fleet.connection.use() as client:
        client.xadd(fleet_key(fleet.name, "changes"), {"data": json.dumps(vars(change))}, maxlen=_KEPT)


def note_change(request: web.Request, by: str, address: str, body: dict[str, Any]) -> None:
    """If Redis is away, only the log has it."""
    names = [scrub(name)[:64] for name in body if name not in ("revision", "status")][:64]
    path = request.path + (f"/{body['name']}" if request.path in ("/api/cameras", "/api/users") else "")
    change = Change(iso_time(time.time_ns()), by, address, request.method, path[:400], names)
    log.info("changed", **{key: value for key, value in vars(change).items() if key != "time"})
    _writer.submit(_store, request.app[CONTEXT].cluster.fleet, change)


def recent_changes(fleet: ConfigStore) -> list[dict[str, Any]]:
    """Newest first."""
    with fleet.connection.use() as client:
        entries = client.xrevrange(fleet_key(fleet.name, "changes"), count=_SHOWN)
    return [json.loads(fields[b"data"]) for _, fields in entries]
