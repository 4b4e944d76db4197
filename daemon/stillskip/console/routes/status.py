"""The page, the status of all cameras, and the description of the routes that a daemon has without the console."""

from operator import itemgetter
from pathlib import Path
from typing import Any

from aiohttp import web

from stillskip.console.capacity import highest_load
from stillskip.console.context import CONTEXT, about, scope_of
from stillskip.console.openapi import Operation, Routes
from stillskip.console.serialization import describe
from stillskip.pipeline.supervisor.whip_routes import SDP
from stillskip.runtime import SingleFlight

routes = Routes()
STATIC = Path(__file__).parents[1] / "static"
_VERDICTS = {200: "text/plain", 503: "text/plain"}


ALERTS = web.AppKey("alerts", SingleFlight[dict[str, Any]])


@routes.get("/")
async def page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


@routes.described("get", "/api/status", "The daemon, every camera and its recent alerts", {200: dict[str, Any]})
async def status(request: web.Request) -> web.Response:
    context, alerts = request.app[CONTEXT], await request.app[ALERTS].get() or {}
    described = await describe(context.cluster, scope_of(request).among(context.cluster.names()), zones=True)
    cameras = [each | {"alerts": alerts.get(each["name"], [])} for each in sorted(described, key=itemgetter("name"))]
    load = highest_load(each["status"] for each in cameras)
    return web.json_response(about(request) | {"load": load, "cameras": cameras})


routes.operations += [
    Operation("get", "/healthz", "Whether the device makes progress", _VERDICTS),
    Operation("get", "/readyz", "Whether the model is loaded and Redis takes writes", _VERDICTS),
    Operation("get", "/metrics", "Prometheus metrics", {200: "text/plain"}),
    Operation("post", "/whip/{name}", "Publish over WHIP", {201: SDP}, SDP),
    Operation("delete", "/whip/{name}/{session}", "End a WHIP session", {200: None}),
]
