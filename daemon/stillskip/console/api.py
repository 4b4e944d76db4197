"""`/api/cameras`: list, add, change and remove cameras, and see their pictures."""

from typing import Any

import numpy as np
from aiohttp import web
from pydantic import ConfigDict, create_model

from stillskip.config import Camera
from stillskip.console.control import CONTROL, HttpError, Running, named_camera
from stillskip.console.openapi import Routes
from stillskip.fleet.changes import API_KEYS

routes = Routes()

_SHOWN_KEYS = set(API_KEYS) - {"source", "username", "password", "token"}
_FIELDS: dict[str, Any] = {
    key: (Camera.model_fields[key].rebuild_annotation() | None, None) for key in ("name", *API_KEYS)
}
GIVEN = create_model("CameraSettings", __config__=ConfigDict(extra="forbid"), **_FIELDS)
_SHOWN_FIELDS: dict[str, Any] = _FIELDS | {"source": (str, ...), "status": (dict[str, Any], ...)}
SHOWN = create_model("Camera", **_SHOWN_FIELDS)


def describe(running: Running) -> dict[str, Any]:
    camera, health = running.camera, running.health
    status = health.report() | ({"zone_of": running.whole.camera.name} if running.whole else {})
    if view := health.view:
        cells = {"recomputed": np.flatnonzero(view.recomputed).tolist(), "retained": health.retained}
        cells["restless"] = np.flatnonzero(view.restless).tolist()
        status["view"] = {"grid": view.recomputed.shape, "size": view.source_size, "pts": view.pts, **cells}
    return {
        "name": camera.name,
        "source": camera.shown_source,
        **camera.model_dump(mode="json", include=_SHOWN_KEYS),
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
    cameras = request.app[CONTROL].cameras
    existing = cameras.running.get(name)
    if body.pop("name", name) != name:
        raise HttpError(400, "name cannot be changed; remove the camera and add another")
    if existing and body.get("source") == existing.camera.shown_source:
        del body["source"]  # sent back as it was read, with its secrets hidden
        replace = False
    if not existing and not body.get("source"):
        raise HttpError(400, "source is required")
    await cameras.put(name, body, replace)
    return web.json_response(describe(cameras.running[name]), status=200 if existing else 201)


@routes.described("get", "/api/cameras", "List the cameras", {200: list[SHOWN]})  # type: ignore[valid-type]
async def list_cameras(request: web.Request) -> web.Response:
    return web.json_response([describe(each) for _, each in sorted(request.app[CONTROL].cameras.running.items())])


@routes.described("post", "/api/cameras", "Add a camera; name and source are required", {201: SHOWN}, GIVEN)
async def add_camera(request: web.Request) -> web.Response:
    body = await _body(request)
    if not isinstance(name := body.get("name"), str):
        raise HttpError(400, "name is required")
    if name in request.app[CONTROL].cameras.running:
        raise HttpError(409, f"camera {name} exists already")
    return await _save(request, name, body, replace=True)


@routes.described("get", "/api/cameras/{name}", "One camera's settings and status", {200: SHOWN})
async def get_camera(request: web.Request) -> web.Response:
    return web.json_response(describe(named_camera(request)))


@routes.described(
    "put",
    "/api/cameras/{name}",
    "Add a camera, or replace all earlier API changes to it",
    {200: SHOWN, 201: SHOWN},
    GIVEN,
)
async def put_camera(request: web.Request) -> web.Response:
    return await _save(request, request.match_info["name"], await _body(request), replace=True)


@routes.described("patch", "/api/cameras/{name}", "Change some settings; null takes a change back", {200: SHOWN}, GIVEN)
async def patch_camera(request: web.Request) -> web.Response:
    return await _save(request, named_camera(request).camera.name, await _body(request), replace=False)


@routes.described("delete", "/api/cameras/{name}", "Remove a camera", {204: None})
async def remove_camera(request: web.Request) -> web.Response:
    await request.app[CONTROL].cameras.remove(named_camera(request).camera.name)
    return web.Response(status=204)


@routes.described("get", "/api/cameras/{name}/picture.jpg", "The latest picture", {200: "image/jpeg"})
async def picture(request: web.Request) -> web.Response:
    if (jpeg := await named_camera(request).snapshot()) is None:
        raise HttpError(404, "the camera has given no picture yet")
    return web.Response(body=jpeg, content_type="image/jpeg")
