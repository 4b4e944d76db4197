"""WHIP (RFC 9725): cameras and browsers publish to `/whip/NAME`."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast
from urllib.parse import quote

from aiohttp import web

from stillskip.console.access import ACCESS, presents
from stillskip.console.control import CONTROL, HttpError, Running
from stillskip.errors import SourceError

if TYPE_CHECKING:
    from stillskip.ingest.whip import WhipSource

routes = web.RouteTableDef()


def _authorised(request: web.Request) -> Running:
    running = request.app[CONTROL].fleet.running.get(request.match_info["name"])
    # The token comes first, so that a stranger learns no camera names.
    if not presents(request, request.app[ACCESS].token, running.camera.bearer() if running else None):
        raise HttpError(401, "this needs the camera's token, as Authorization: Bearer TOKEN")
    if running is None or running.camera.kind != "whip":
        raise HttpError(404, "there is no camera of this name with source whip")
    return running


def _source(running: Running) -> WhipSource:
    return cast("WhipSource", running.source)


@routes.options("/whip/{name}")
@routes.options("/whip/{name}/{session}")
async def preflight(request: web.Request) -> web.Response:
    return web.Response(status=204, headers={"Accept-Post": "application/sdp"})


@routes.get("/whip/{name}")
@routes.get("/whip/{name}/{session}")
async def nothing_to_get(request: web.Request) -> web.Response:
    _authorised(request)
    return web.Response(status=204)


@routes.post("/whip/{name}")
async def publish(request: web.Request) -> web.Response:
    running, control = _authorised(request), request.app[CONTROL]
    if request.content_type != "application/sdp":
        raise HttpError(415, "the offer must have Content-Type application/sdp")
    offer = (await request.read()).decode(errors="replace")
    if running.health.state == "refused":
        raise HttpError(409, running.health.error or "refused")
    others = [
        _source(each) for each in control.fleet.running.values() if each.camera.kind == "whip" and each is not running
    ]
    if sum(source.busy for source in others) >= control.settings.whip_sessions:
        raise HttpError(503, f"the daemon is at its limit of {control.settings.whip_sessions} WHIP sessions")
    try:
        session, answer = await _source(running).accept(offer)
    except SourceError as error:
        raise HttpError(400, str(error)) from None
    location = f"/whip/{quote(running.camera.name)}/{session.id}"
    return web.Response(
        status=201, body=answer.encode(), content_type="application/sdp", headers={"Location": location}
    )


@routes.delete("/whip/{name}/{session}")
async def stop_publishing(request: web.Request) -> web.Response:
    session = _source(_authorised(request)).session
    if session is None or session.id != request.match_info["session"]:
        raise HttpError(404, "there is no such session")
    await session.close()
    return web.Response(status=200)
