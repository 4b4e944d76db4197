"""`/api/incidents`: list them, see their pictures and clips, and say what was made of them."""

from dataclasses import fields, replace
from typing import Any

from aiohttp import web
from pydantic import Field, create_model

from stillskip.archive.library import Library
from stillskip.config import Strict, validate
from stillskip.console.auth.access import visitor_name
from stillskip.console.context import LIBRARY, query, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import ByCameras, TimeRange, clip_reply, jpeg_reply, read
from stillskip.incidents import Incident, IncidentQuery, check_state
from stillskip.incidents.incident import INTERNAL
from stillskip.records import Jpeg

routes = Routes()
_ONE = "/api/incidents/{id}"
_FIELDS: dict[str, Any] = {field.name: (field.type, ...) for field in fields(Incident) if field.name not in INTERNAL}
_FIELDS |= {"incident": (str, ...), "time": (str, ...), "open": (bool, ...), "state": (str, ...)}
_FIELDS |= {"picture": (str | None, ...), "clip": (str | None, ...), "camera_title": (str, ...)}
_FIELDS["video"] = dict[str, Any] | None, None  # only where one incident is asked for
SHOWN = create_model("Incident", **_FIELDS)


class IncidentParameters(TimeRange, ByCameras):
    """The parameters of a request for incidents."""

    state: str | None = Field(None, description="open, new, acknowledged, right or wrong")
    name: str | None = Field(None, max_length=200, description="a part of the watch's name or question")
    before: str | None = Field(None, description="the id of the last incident on the page before")
    limit: int = Field(50, ge=1, le=1000, description="in [1, 1000]")


class ClipSize(Strict):
    """The parameters of a request for an incident's clip."""

    bytes: int | None = Field(None, ge=1, description="an earlier size of a video that grows, to get that very file")


def _shown(library: Library, incident: Incident) -> dict[str, Any]:
    return incident.shown() | {"camera_title": library.incidents.fleet.labels.of(incident.camera).title}


def shown_with_video(library: Library, identity: str) -> dict[str, Any]:
    video = library.incidents.video(incident := library.incidents.get(identity))
    return _shown(library, incident) | {"video": video and video.shown()}


def _reply(request: web.Request, incident: Incident) -> web.Response:
    return web.json_response(_shown(request.app[LIBRARY], incident))


@routes.described("get", "/api/incidents", "Incidents, newest first", {200: list[SHOWN]}, query=IncidentParameters)  # type: ignore[valid-type]
async def list_incidents(request: web.Request) -> web.Response:
    listed, scope = query(request, IncidentParameters), scope_of(request)

    def page(library: Library) -> list[dict[str, Any]]:
        (since_ns, until_ns), cameras = listed.ends_ns(), listed.cameras(request, partly=True)
        wanted = IncidentQuery(None, check_state(listed.state), listed.name, since_ns or 0, limit=listed.limit)
        wanted = wanted if cameras is None else replace(wanted, among=frozenset(cameras))
        if listed.before:
            if scope.cameras is not None:
                library.incidents.check_is_among(listed.before, scope.cameras)
            last = library.incidents.get(listed.before)
            wanted = replace(wanted, before=(last.time_ns, last.id))
        return [_shown(library, incident) for incident in library.incidents.page(wanted.until(until_ns))]

    return web.json_response(await read(request, page))


@routes.described("get", _ONE, "One incident", {200: SHOWN})
async def get_incident(request: web.Request) -> web.Response:
    return web.json_response(await read(request, lambda library: shown_with_video(library, request.match_info["id"])))


@routes.described("get", _ONE + "/picture.jpg", "The picture that was judged", {200: "image/jpeg"})
async def picture(request: web.Request) -> web.Response:
    def judged(library: Library) -> Jpeg:
        incident = library.incidents.get(request.match_info["id"])
        return Jpeg(incident.time_ns, library.incidents.picture(incident.id))

    return jpeg_reply(await read(request, judged))


@routes.described("get", _ONE + "/clip.mp4", "From before the raise to its end", {200: "video/mp4"}, query=ClipSize)
async def clip(request: web.Request) -> web.StreamResponse:
    identity, size = request.match_info["id"], validate(ClipSize, {"bytes": request.query.get("bytes")}).bytes
    found = await read(request, lambda library: library.incidents.clip(identity, size))
    return await clip_reply(request, found, f"incident-{identity[:8]}.mp4")


@routes.described("post", _ONE + "/acknowledge", "Say that it has been seen", {200: SHOWN})
@routes.described("delete", _ONE + "/acknowledge", "Take that back", {200: SHOWN})
async def acknowledge(request: web.Request) -> web.Response:
    identity, by = request.match_info["id"], visitor_name(request) if request.method == "POST" else None
    return _reply(request, await read(request, lambda library: library.incidents.acknowledge(identity, by)))


@routes.described("post", _ONE + "/right", "Mark it right, for its watch to learn from", {200: SHOWN})
@routes.described("post", _ONE + "/wrong", "Mark it wrong: its watch stays quiet for scenes like it", {200: SHOWN})
async def mark(request: web.Request) -> web.Response:
    identity, is_right, by = request.match_info["id"], request.path.endswith("/right"), visitor_name(request)
    return _reply(request, await read(request, lambda library: library.incidents.mark(identity, is_right, by)))


@routes.described("delete", _ONE + "/right", "Take a mark back, that of a missed moment too", {200: SHOWN, 204: None})
@routes.described("delete", _ONE + "/wrong", "Take a mark back, even if it has expired", {200: SHOWN, 204: None})
async def undo_mark(request: web.Request) -> web.Response:
    incident = await read(request, lambda library: library.incidents.undo_mark(request.match_info["id"]))
    return _reply(request, incident) if incident else web.Response(status=204)
