"""WHIP (RFC 9725): cameras and browsers publish to `/whip/NAME`."""

from urllib.parse import quote

from aiohttp import web

from stillskip.console.auth.access import ACCESS, presents
from stillskip.console.context import CONTROL, HttpError
from stillskip.console.openapi import Routes

_SDP = "application/sdp"
routes = Routes()


def _authorised(request: web.Request) -> str:
    """The camera's name."""
    name, fleet = request.match_info["name"], request.app[CONTROL].site.fleet
    camera = fleet.stored(name).camera if name in fleet.names and fleet.in_shard(name) else None
    # The token comes first, so that a stranger learns no camera names.
    visitor = request.app[ACCESS].visitor(request)
    if not (visitor and visitor.role == "admin") and not presents(request, camera.bearer() if camera else None):
        raise HttpError(401, "this needs the camera's token, as Authorization: Bearer TOKEN")
    if camera is None or camera.kind != "whip":
        raise HttpError(404, "there is no camera of this name with source whip")
    if camera.paused:
        raise HttpError(409, "the camera is paused")
    return name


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
    name = _authorised(request)
    if request.content_type != _SDP:
        raise HttpError(415, "the offer must have Content-Type application/sdp")
    offer = (await request.read()).decode(errors="replace")
    session, answer = await request.app[CONTROL].site.offer(name, offer)
    location = f"{request.app[CONTROL].settings.console_path}/whip/{quote(name)}/{session}"
    return web.Response(status=201, body=answer.encode(), content_type=_SDP, headers={"Location": location})


@routes.described("delete", "/whip/{name}/{session}", "End a WHIP session", {200: None})
async def stop_publishing(request: web.Request) -> web.Response:
    if not await request.app[CONTROL].site.hang_up(_authorised(request), request.match_info["session"]):
        raise HttpError(404, "there is no such session")
    return web.Response(status=200)
