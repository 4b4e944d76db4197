"""`/api/cameras/NAME/watches`: a camera's watches, which workers follow while they run."""

import time
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip.config import Seconds, Strict, Watch, validate
from stillskip.console.context import CONTEXT, TROUBLES, edit, json_body, named_camera, named_revision
from stillskip.console.openapi import Routes
from stillskip.console.serialization import SHOWN_WATCH, Described, describe_watches, with_troubles
from stillskip.console.understanding import with_meaning
from stillskip.errors import NotFound
from stillskip.fleet.store import Editor

routes = Routes()
_ALL = "/api/cameras/{name}/watches"
_ONE = _ALL + "/{watch}"


class Snooze(Strict):
    """How long a watch is to stay quiet."""

    seconds: Seconds = Field(alias="for", ge=0, le=366 * 86400, description="from 0s, which ends a snooze, to 366d")


async def _described(request: web.Request, camera: str) -> tuple[list[Described], dict[str, str]]:
    """Its watches, and the headers of a reply with any of them."""
    stored = request.app[CONTEXT].cluster.fleet.stored(camera)
    troubles = (await request.app[TROUBLES].get() or {}).get(camera, ())
    return with_troubles(describe_watches(stored), troubles), {"ETag": f'"{stored.revision}"'}


async def _reply(request: web.Request, camera: str, identity: str, status: int = 200) -> web.Response:
    watches, headers = await _described(request, camera)
    if (watch := next((each for each in watches if each["id"] == identity), None)) is None:
        raise NotFound(f"camera {camera} has no watch {identity[:128]}")
    return web.json_response(watch, status=status, headers=headers)


async def _patch(request: web.Request, values: dict[str, Any]) -> web.Response:
    (camera, _), identity, revision = (
        named_camera(request),
        request.match_info["watch"],
        named_revision(request, values),
    )
    values = await with_meaning(request, camera, values, identity)
    await edit(request, camera, lambda editor: editor.patch_watch(identity, values), revision)
    return await _reply(request, camera, identity)


@routes.described("get", _ALL, "A camera's watches", {200: list[SHOWN_WATCH]})  # type: ignore[valid-type]
async def list_watches(request: web.Request) -> web.Response:
    watches, headers = await _described(request, named_camera(request)[0])
    return web.json_response(watches, headers=headers)


@routes.described("post", _ALL, "Add a watch", {201: SHOWN_WATCH}, Watch)
async def add_watch(request: web.Request) -> web.Response:
    (camera, _), body = named_camera(request), await json_body(request)
    body = await with_meaning(request, camera, body)

    def add(editor: Editor) -> str:
        editor.check_watch_name(body)
        return editor.put_watch(body)

    return await _reply(request, camera, await edit(request, camera, add, named_revision(request, body)), 201)


@routes.described("get", _ONE, "One watch", {200: SHOWN_WATCH})
async def get_watch(request: web.Request) -> web.Response:
    return await _reply(request, named_camera(request)[0], request.match_info["watch"])


@routes.described("put", _ONE, "Add a watch under this id, or replace it", {200: SHOWN_WATCH}, Watch)
async def put_watch(request: web.Request) -> web.Response:
    (camera, _), identity, body = named_camera(request), request.match_info["watch"], await json_body(request)
    body = await with_meaning(request, camera, body, identity)

    def put(editor: Editor) -> None:
        editor.check_watch_name(body, identity)
        editor.put_watch(body, identity)

    await edit(request, camera, put, named_revision(request, body))
    return await _reply(request, camera, identity)


@routes.described("patch", _ONE, "Change some settings; null gives one its default", {200: SHOWN_WATCH}, dict[str, Any])
async def patch_watch(request: web.Request) -> web.Response:
    return await _patch(request, await json_body(request))


@routes.described("delete", _ONE, "Remove a watch", {204: None})
async def remove_watch(request: web.Request) -> web.Response:
    (camera, _), identity = named_camera(request), request.match_info["watch"]
    await edit(request, camera, lambda editor: editor.remove_watch(identity), named_revision(request))
    return web.Response(status=204)


@routes.described("post", _ONE + "/arm", "Arm it, and end any snooze", {200: SHOWN_WATCH})
async def arm(request: web.Request) -> web.Response:
    return await _patch(request, {"armed": True, "snooze_until": None})


@routes.described("post", _ONE + "/disarm", "Disarm it until it is armed again", {200: SHOWN_WATCH})
async def disarm(request: web.Request) -> web.Response:
    return await _patch(request, {"armed": False})


@routes.described("post", _ONE + "/snooze", "Keep it quiet for a while", {200: SHOWN_WATCH}, Snooze)
async def snooze(request: web.Request) -> web.Response:
    seconds = validate(Snooze, await json_body(request)).seconds
    until = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat(timespec="milliseconds")
    return await _patch(request, {"snooze_until": until if seconds else None})
