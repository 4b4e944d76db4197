"""Links that open one incident without a sign-in: making and withdrawing them, and what they show."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config import Seconds, Strict, validate
from stillskip.console.auth.access import SHARED, visitor_name
from stillskip.console.context import CONTEXT, json_body
from stillskip.console.openapi import Routes
from stillskip.console.routes import incidents
from stillskip.console.routes.history_common import read
from stillskip.errors import NotFound
from stillskip.incidents.links import SharedLink, link_address

routes = Routes()
_LINKS, _SHARED = "/api/incidents/{id}/links", SHARED + "{id}/{code}"
# Nothing about users, or the watch's settings.
_SHOWN = ("camera", "camera_title", "zone", "name", "question", "time_ns", "ended_ns", "open", "sentence", "video")


class NewLink(Strict):
    """How long a link is to work."""

    seconds: Seconds = Field(86400, alias="for", ge=1, le=limits.LINK_S, description="from 1s to 30d")


@dataclass(frozen=True)
class MadeLink(SharedLink):
    """A new link, with its address. That is never shown again."""

    url: str


@routes.described("post", _LINKS, "Make a link that opens it without a sign-in", {201: MadeLink}, NewLink)
async def make_link(request: web.Request) -> web.Response:
    lasts_s, by = (
        validate(NewLink, await json_body(request) if request.can_read_body else {}).seconds,
        visitor_name(request),
    )

    def make(library: Library) -> MadeLink:
        identity = library.incidents.get(request.match_info["id"]).id
        link, code = library.incidents.store.links.make(identity, lasts_s, by)
        return MadeLink(**vars(link), url=link_address(request.app[CONTEXT].settings.console_url, identity, code))

    return web.json_response(vars(await read(request, make)), status=201)


@routes.described("get", _LINKS, "Its links that still work", {200: list[SharedLink]})
async def list_links(request: web.Request) -> web.Response:
    def listed(library: Library) -> list[SharedLink]:
        return library.incidents.store.links.of(library.incidents.get(request.match_info["id"]).id)

    return web.json_response(list(map(vars, await read(request, listed))))


@routes.described("delete", _LINKS, "Withdraw all its links", {204: None})
@routes.described("delete", _LINKS + "/{link}", "Withdraw one", {204: None})
async def withdraw(request: web.Request) -> web.Response:
    def work(library: Library) -> None:
        identity, link = library.incidents.get(request.match_info["id"]).id, request.match_info.get("link")
        if not library.incidents.store.links.withdraw(identity, link) and link:
            raise NotFound("the incident has no such link")

    await read(request, work)
    return web.Response(status=204)


async def _opened(request: web.Request) -> SharedLink:
    identity, code = request.match_info["id"], request.match_info["code"]
    link = await read(request, lambda library: library.incidents.store.links.opened_by(identity[:32], code))
    if link is None or len(identity) != 32:
        raise NotFound("this link has expired, or has been withdrawn")
    return link


@routes.described("get", _SHARED, "The incident that a link opens", {200: dict[str, Any]})
async def shared_incident(request: web.Request) -> web.Response:
    link, media = await _opened(request), SHARED + "{id}/{code}".format_map(request.match_info)
    shown = await read(request, lambda library: incidents.shown_with_video(library, request.match_info["id"]))
    paths = {"picture": shown["picture"] and f"{media}/picture.jpg", "clip": shown["clip"] and f"{media}/clip.mp4"}
    return web.json_response({key: shown[key] for key in _SHOWN} | paths | {"expires_ns": link.expires_ns})


@routes.described("get", _SHARED + "/picture.jpg", "Its picture", {200: "image/jpeg"})
async def shared_picture(request: web.Request) -> web.StreamResponse:
    await _opened(request)
    return await incidents.picture(request)


@routes.described("get", _SHARED + "/clip.mp4", "Its clip", {200: "video/mp4"}, query=incidents.ClipSize)
async def shared_clip(request: web.Request) -> web.StreamResponse:
    await _opened(request)
    return await incidents.clip(request)
