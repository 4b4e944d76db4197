"""Holds a user with tags to their own cameras. A route that is not known here to do so is refused to them."""

import asyncio

from aiohttp import web

from stillskip.console.context import LIBRARY, scope_of
from stillskip.errors import NotFound
from stillskip.runtime.http_server import HttpError

_CAMERA, _INCIDENT = "/api/cameras/{name}", "/api/incidents/{id}"
# Each of these goes by the request's scope, or says nothing of any camera.
_SCOPED = frozenset(
    {
        *("/api/cameras", "/api/overview", "/api/status", "/api/system", "/api/watches", "/api/imports", "/api/probe"),
        *("/api/incidents", "/api/episodes", "/api/marks", "/api/wrong", "/api/recorded", "/api/removed"),
        *("/api/search", "/api/questions", "/v1/chat/completions", "/api/tag-watches", "/api/tag-watches/{watch}"),
        *("/api/presets", "/api/meaning", "/api/discovery/streams", "/v1/models", "/v1/models/{name}"),
    }
)


async def hold_to_scope(request: web.Request) -> None:
    scope, resource, given = scope_of(request), request.match_info.route.resource, request.match_info
    if (cameras := scope.cameras) is None or resource is None or resource.canonical in _SCOPED:
        return
    if resource.canonical.startswith(_CAMERA):
        adds = request.method == "PUT" and resource.canonical == _CAMERA  # which checks the name itself
        if not adds and not scope.has(given["name"]):
            raise NotFound(f"there is no camera {given['name'][:128]}")
    elif resource.canonical.startswith(_INCIDENT):
        await asyncio.to_thread(request.app[LIBRARY].incidents.check_is_among, given["id"], cameras)
    else:
        raise HttpError(403, "this needs a user who may see every camera")
