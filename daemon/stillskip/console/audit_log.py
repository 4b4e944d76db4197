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
_CAMERA, _WATCH, _INCIDENT = "/api/cameras/{name}", "/api/cameras/{name}/watches/{watch}", "/api/incidents/{id}"
WORDS = {
    ("POST", "/api/cameras"): "Added the camera {name}",
    ("PUT", _CAMERA): "Saved the camera {name}",
    ("PATCH", _CAMERA): "Changed the camera {name}",
    ("DELETE", _CAMERA): "Removed the camera {name}",
    ("POST", "/api/imports"): "Imported a list of cameras",
    ("POST", f"{_CAMERA}/privacy"): "Put a mask on {name}",
    ("DELETE", f"{_CAMERA}/privacy/{{region}}"): "Took a mask off {name}",
    ("DELETE", f"{_CAMERA}/history"): "Deleted the history of {name}",
    ("POST", f"{_CAMERA}/test-watch"): "Sent a test for a new watch on {name}",
    ("POST", f"{_CAMERA}/watches"): "Added a watch to {name}",
    ("PUT", _WATCH): "Saved the watch {watch} on {name}",
    ("PATCH", _WATCH): "Changed the watch {watch} on {name}",
    ("DELETE", _WATCH): "Removed the watch {watch} from {name}",
    ("POST", f"{_WATCH}/arm"): "Armed the watch {watch} on {name}",
    ("POST", f"{_WATCH}/disarm"): "Disarmed the watch {watch} on {name}",
    ("POST", f"{_WATCH}/snooze"): "Snoozed the watch {watch} on {name}",
    ("POST", f"{_WATCH}/test"): "Sent a test for the watch {watch} on {name}",
    ("POST", f"{_WATCH}/missed"): "Marked a moment as missed by the watch {watch} on {name}",
    ("POST", f"{_WATCH}/tuning"): "Tuned the watch {watch} on {name}",
    ("DELETE", f"{_WATCH}/tuning"): "Put back the tuning of the watch {watch} on {name}",
    ("POST", "/api/tag-watches"): "Added a watch for a tag",
    ("PATCH", "/api/tag-watches/{watch}"): "Changed the watch {watch} for a tag",
    ("DELETE", "/api/tag-watches/{watch}"): "Removed the watch {watch} for a tag",
    ("POST", f"{_INCIDENT}/acknowledge"): "Acknowledged an incident",
    ("DELETE", f"{_INCIDENT}/acknowledge"): "Marked an incident as new",
    ("POST", f"{_INCIDENT}/right"): "Marked an incident right",
    ("POST", f"{_INCIDENT}/wrong"): "Marked an incident wrong",
    ("DELETE", f"{_INCIDENT}/right"): "Took a mark back",
    ("DELETE", f"{_INCIDENT}/wrong"): "Took a mark back",
    ("POST", f"{_INCIDENT}/links"): "Made a link to an incident",
    ("DELETE", f"{_INCIDENT}/links"): "Withdrew the links to an incident",
    ("DELETE", f"{_INCIDENT}/links/{{link}}"): "Withdrew a link to an incident",
    ("POST", "/api/users"): "Added the user {name}",
    ("PUT", "/api/users/{user}"): "Saved the user {user}",
    ("DELETE", "/api/users/{user}"): "Removed the user {user}",
}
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
    what: str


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
    route = request.match_info.route.resource.canonical if request.match_info.route.resource else ""
    what = WORDS[request.method, route].format_map({"name": body.get("name"), **request.match_info})
    change = Change(iso_time(time.time_ns()), by, address, request.method, path[:400], names, what[:400])
    log.info("changed", **{key: value for key, value in vars(change).items() if key != "time"})
    _writer.submit(_store, request.app[CONTEXT].cluster.fleet, change)


def recent_changes(fleet: ConfigStore) -> list[dict[str, Any]]:
    """Newest first."""
    with fleet.connection.use() as client:
        entries = client.xrevrange(fleet_key(fleet.name, "changes"), count=_SHOWN)
    return [json.loads(fields[b"data"]) for _, fields in entries]
