"""WHIP (RFC 9725): cameras and browsers publish to `/whip/NAME`."""

from collections.abc import Callable
from typing import Protocol
from urllib.parse import quote

from aiohttp import web

from stillskip.config import Camera, Settings
from stillskip.runtime.http_server import HttpError, presents

SDP = "application/sdp"
_CORS = {
    "Access-Control-Allow-Methods": "POST, DELETE, OPTIONS",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Expose-Headers": "Location",
    "Vary": "Origin",
}


class WhipTarget(Protocol):
    """A way to whichever daemon runs a WHIP camera."""

    def whip_camera(self, name: str) -> Camera | None: ...

    async def offer(self, camera: str, sdp: str) -> tuple[str, str]:
        """The session's id, and the answer."""

    async def hang_up(self, camera: str, session: str) -> bool:
        """False if there is no such session."""


def allowed_origin(request: web.Request, settings: Settings) -> str | None:
    """Pages from `cors_origins` may publish over WHIP, and do nothing else."""
    origin, allowed = request.headers.get("Origin"), {each.rstrip("/") for each in settings.cors_origins}
    return origin if request.path.startswith("/whip/") and origin in allowed else None


def add_whip(
    app: web.Application, target: WhipTarget, settings: Settings, is_admin: Callable[[web.Request], bool]
) -> None:
    """An admin may publish as any camera. Anybody else needs that camera's token."""

    def authorised(request: web.Request) -> str:
        camera = target.whip_camera(request.match_info["name"])
        # The token comes first, so that a stranger learns no camera names.
        if not is_admin(request) and not presents(request, camera.bearer() if camera else None):
            raise HttpError(401, "this needs the camera's token, as Authorization: Bearer TOKEN")
        if camera is None or camera.kind != "whip":
            raise HttpError(404, "there is no camera of this name with source whip")
        if camera.paused:
            raise HttpError(409, "the camera is paused")
        return camera.name

    async def preflight(request: web.Request) -> web.Response:
        return web.Response(status=204, headers={"Accept-Post": SDP})

    async def nothing_to_get(request: web.Request) -> web.Response:
        authorised(request)
        return web.Response(status=204)

    async def publish(request: web.Request) -> web.Response:
        name = authorised(request)
        if request.content_type != SDP:
            raise HttpError(415, "the offer must have Content-Type application/sdp")
        session, answer = await target.offer(name, (await request.read()).decode(errors="replace"))
        location = f"{settings.console_path}/whip/{quote(name)}/{session}"
        return web.Response(status=201, body=answer.encode(), content_type=SDP, headers={"Location": location})

    async def stop_publishing(request: web.Request) -> web.Response:
        if not await target.hang_up(authorised(request), request.match_info["session"]):
            raise HttpError(404, "there is no such session")
        return web.Response(status=200)

    async def add_cors(request: web.Request, response: web.StreamResponse) -> None:
        if origin := allowed_origin(request, settings):
            response.headers.update(_CORS | {"Access-Control-Allow-Origin": origin})

    for path in ("/whip/{name}", "/whip/{name}/{session}"):
        app.add_routes([web.options(path, preflight), web.get(path, nothing_to_get)])
    app.add_routes([web.post("/whip/{name}", publish), web.delete("/whip/{name}/{session}", stop_publishing)])
    app.on_response_prepare.append(add_cors)
