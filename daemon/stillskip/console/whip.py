"""WHIP (RFC 9725): cameras and browsers publish to `/whip/NAME`."""

from urllib.parse import quote

from aiohttp import web

from stillskip.console.access import ACCESS, presents
from stillskip.console.control import CONTROL, HttpError, Running
from stillskip.console.openapi import Routes
from stillskip.errors import SourceError
from stillskip.messages.ingest import State

_SDP = "application/sdp"
routes = Routes()


def _authorised(request: web.Request) -> Running:
    running = request.app[CONTROL].cameras.running.get(request.match_info["name"])
    # The token comes first, so that a stranger learns no camera names.
    if not presents(request, request.app[ACCESS].token, running.camera.bearer() if running else None):
        raise HttpError(401, "this needs the camera's token, as Authorization: Bearer TOKEN")
    if running is None or running.camera.kind != "whip":
        raise HttpError(404, "there is no camera of this name with source whip")
    return running


@routes.options("/whip/{name}")
@routes.options("/whip/{name}/{session}")
async def preflight(request: web.Request) -> web.Response:
    return web.Response(status=204, headers={"Accept-Post": _SDP})


@routes.get("/whip/{name}")
@routes.get("/whip/{name}/{session}")
async def nothing_to_get(request: web.Request) -> web.Response:
    _authorised(request)
    return web.Response(status=204)


@routes.described("post", "/whip/{name}", "Publish over WHIP", {201: _SDP}, _SDP)
async def publish(request: web.Request) -> web.Response:
    running, control = _authorised(request), request.app[CONTROL]
    if request.content_type != _SDP:
        raise HttpError(415, "the offer must have Content-Type application/sdp")
    offer = (await request.read()).decode(errors="replace")
    if running.health.state is State.REFUSED:
        raise HttpError(409, running.health.error or "refused")
    others = [each for each in control.cameras.running.values() if each is not running]
    if sum(each.whip.busy for each in others) >= control.settings.whip_sessions:
        raise HttpError(503, f"the daemon is at its limit of {control.settings.whip_sessions} WHIP sessions")
    try:
        answer = await running.whip.offer(offer)
    except SourceError as error:
        raise HttpError(400, str(error)) from None
    location = f"/whip/{quote(running.camera.name)}/{answer.session}"
    return web.Response(status=201, body=answer.sdp.encode(), content_type=_SDP, headers={"Location": location})


@routes.described("delete", "/whip/{name}/{session}", "End a WHIP session", {200: None})
async def stop_publishing(request: web.Request) -> web.Response:
    if not await _authorised(request).whip.hang_up(request.match_info["session"]):
        raise HttpError(404, "there is no such session")
    return web.Response(status=200)
