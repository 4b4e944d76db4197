"""`/api/cameras`: list, add, change and remove cameras, and see their pictures."""

import asyncio
import io
from typing import Any

import numpy as np
from aiohttp import web
from PIL import Image

from stillskip.console.control import CONTROL, HttpError, Running, named_camera
from stillskip.fleet.changes import API_KEYS
from stillskip.health import View
from stillskip.media import Region, black_out

routes = web.RouteTableDef()

_SHOWN = set(API_KEYS) - {"source", "username", "password", "token"}
_PICTURE_WIDTH = 640


def describe(running: Running) -> dict[str, Any]:
    camera, health = running.camera, running.health
    status = health.report()
    if view := health.view:
        cells = {"recomputed": np.flatnonzero(view.recomputed).tolist(), "retained": health.retained}
        status["view"] = {"grid": view.recomputed.shape, "size": view.source_size, "pts": view.pts, **cells}
    return {
        "name": camera.name,
        "source": camera.shown_source,
        **camera.model_dump(mode="json", include=_SHOWN),
        "status": status,
    }


async def _body(request: web.Request) -> dict[str, Any]:
    try:
        body = await request.json()
    except (ValueError, LookupError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise HttpError(400, "the body must be a JSON object")
    body.pop("status", None)
    return body


async def _save(request: web.Request, name: str, body: dict[str, Any], replace: bool) -> web.Response:
    fleet = request.app[CONTROL].fleet
    existing = fleet.running.get(name)
    if body.pop("name", name) != name:
        raise HttpError(400, "name cannot be changed; remove the camera and add another")
    if existing and body.get("source") == existing.camera.shown_source:
        del body["source"]  # sent back as it was read, with its secrets hidden
        replace = False
    if not existing and not body.get("source"):
        raise HttpError(400, "source is required")
    await fleet.put(name, body, replace)
    return web.json_response(describe(fleet.running[name]), status=200 if existing else 201)


@routes.get("/api/cameras")
async def list_cameras(request: web.Request) -> web.Response:
    return web.json_response([describe(each) for _, each in sorted(request.app[CONTROL].fleet.running.items())])


@routes.post("/api/cameras")
async def add_camera(request: web.Request) -> web.Response:
    body = await _body(request)
    if not isinstance(name := body.get("name"), str):
        raise HttpError(400, "name is required")
    if name in request.app[CONTROL].fleet.running:
        raise HttpError(409, f"camera {name} exists already")
    return await _save(request, name, body, replace=True)


@routes.get("/api/cameras/{name}")
async def get_camera(request: web.Request) -> web.Response:
    return web.json_response(describe(named_camera(request)))


@routes.put("/api/cameras/{name}")
async def put_camera(request: web.Request) -> web.Response:
    return await _save(request, request.match_info["name"], await _body(request), replace=True)


@routes.patch("/api/cameras/{name}")
async def patch_camera(request: web.Request) -> web.Response:
    return await _save(request, named_camera(request).camera.name, await _body(request), replace=False)


@routes.delete("/api/cameras/{name}")
async def remove_camera(request: web.Request) -> web.Response:
    await request.app[CONTROL].fleet.remove(named_camera(request).camera.name)
    return web.Response(status=204)


def _jpeg(view: View, privacy: tuple[Region, ...]) -> bytes:
    pixels = view.pixels.copy()
    black_out(pixels, privacy)  # a region may be newer than the picture
    picture = Image.fromarray(pixels)
    scale = min(1, _PICTURE_WIDTH / max(view.source_size))
    width, height = (max(1, round(side * scale)) for side in view.source_size)
    buffer = io.BytesIO()
    picture.resize((width, height), Image.Resampling.BILINEAR).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


@routes.get("/api/cameras/{name}/picture.jpg")
async def picture(request: web.Request) -> web.Response:
    running = named_camera(request)
    if (view := running.health.view) is None:
        raise HttpError(404, "the camera has given no picture yet")
    return web.Response(body=await asyncio.to_thread(_jpeg, view, running.camera.privacy), content_type="image/jpeg")
