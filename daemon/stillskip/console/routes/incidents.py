"""`/api/incidents`: list them, see their pictures and clips, and say what was made of them."""

from dataclasses import fields, replace
from typing import Any

from aiohttp import web
from pydantic import Field, create_model

from stillskip.archive.library import Library
from stillskip.console.auth.access import visitor_name
from stillskip.console.context import query
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import TimeRange, clip_reply, jpeg_reply, read
from stillskip.incidents import Incident, IncidentQuery, check_state
from stillskip.incidents.incident import INTERNAL

routes = Routes()
_ONE = "/api/incidents/{id}"
_FIELDS: dict[str, Any] = {field.name: (field.type, ...) for field in fields(Incident) if field.name not in INTERNAL}
_FIELDS |= {"incident": (str, ...), "time": (str, ...), "open": (bool, ...), "state": (str, ...)}
_FIELDS |= {"picture": (str | None, ...), "clip": (str | None, ...)}
SHOWN = create_model("Incident", **_FIELDS)


class IncidentParameters(TimeRange):
    """The parameters of a request for incidents."""

    camera: str | None = Field(None, pattern=r"^\w[\w.-]{0,127}$", description="a camera's name")
    state: str | None = Field(None, description="open, new, acknowledged, right or wrong")
    name: str | None = Field(None, max_length=200, description="a part of the watch's name or question")
    before: str | None = Field(None, description="the id of the last incident on the page before")
    limit: int = Field(50, ge=1, le=1000, description="in [1, 1000]")


def _reply(incident: Incident) -> web.Response:
    return web.json_response(incident.shown())


@routes.described("get", "/api/incidents", "Incidents, newest first", {200: list[SHOWN]}, query=IncidentParameters)  # type: ignore[valid-type]
async def list_incidents(request: web.Request) -> web.Response:
    listed = query(request, IncidentParameters)

    def page(library: Library) -> list[Incident]:
        since_ns, until_ns = listed.ends_ns()
        wanted = IncidentQuery(listed.camera, check_state(listed.state), listed.name, since_ns or 0, limit=listed.limit)
        if listed.before:
            last = library.incidents.get(listed.before)
            wanted = replace(wanted, before=(last.time_ns, last.id))
        return library.incidents.page(wanted.until(until_ns))

    return web.json_response([incident.shown() for incident in await read(request, page)])


@routes.described("get", _ONE, "One incident", {200: SHOWN})
async def get_incident(request: web.Request) -> web.Response:
    return _reply(await read(request, lambda library: library.incidents.get(request.match_info["id"])))


@routes.described("get", _ONE + "/picture.jpg", "The picture that was judged", {200: "image/jpeg"})
async def picture(request: web.Request) -> web.Response:
    return jpeg_reply(await read(request, lambda library: library.incidents.picture(request.match_info["id"])))


@routes.described("get", _ONE + "/clip.mp4", "From before the raise to after it", {200: "video/mp4"})
async def clip(request: web.Request) -> web.Response:
    identity = request.match_info["id"]
    data = await read(request, lambda library: library.incidents.clip(identity))
    return clip_reply(request, data, f"incident-{identity[:8]}.mp4")


@routes.described("post", _ONE + "/acknowledge", "Say that it has been seen", {200: SHOWN})
@routes.described("delete", _ONE + "/acknowledge", "Take that back", {200: SHOWN})
async def acknowledge(request: web.Request) -> web.Response:
    identity, by = request.match_info["id"], visitor_name(request) if request.method == "POST" else None
    return _reply(await read(request, lambda library: library.incidents.acknowledge(identity, by)))


@routes.described("post", _ONE + "/right", "Mark it right, for its watch to learn from", {200: SHOWN})
@routes.described("post", _ONE + "/wrong", "Mark it wrong: its watch stays quiet for scenes like it", {200: SHOWN})
async def mark(request: web.Request) -> web.Response:
    identity, is_right, by = request.match_info["id"], request.path.endswith("/right"), visitor_name(request)
    return _reply(await read(request, lambda library: library.incidents.mark(identity, is_right, by)))


@routes.described("delete", _ONE + "/right", "Take a mark back, that of a missed moment too", {200: SHOWN, 204: None})
@routes.described("delete", _ONE + "/wrong", "Take a mark back, even if it has expired", {200: SHOWN, 204: None})
async def undo_mark(request: web.Request) -> web.Response:
    incident = await read(request, lambda library: library.incidents.undo_mark(request.match_info["id"]))
    return _reply(incident) if incident else web.Response(status=204)
