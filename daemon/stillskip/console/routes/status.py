"""The page, its data, health checks and metrics. Redis is asked only while somebody is asking us."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from stillskip.console.context import CONTROL
from stillskip.console.openapi import Routes
from stillskip.console.serialization import describe
from stillskip.errors import StillskipError

routes = Routes()
STATIC = Path(__file__).parent / "static"
_VERDICTS = {200: "text/plain", 503: "text/plain"}


class Lookup:
    """Something per camera from Redis. However many ask, one thread fetches it, and nobody waits long for it."""

    def __init__(self, names: Callable[[], list[str]], fetch: Callable[[list[str]], dict[str, Any]]) -> None:
        self._names, self._fetch = names, fetch
        self._values: dict[str, Any] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._fetched_at = 0.0

    def _refresh(self, names: list[str]) -> None:
        values: dict[str, Any] = {}
        with contextlib.suppress(StillskipError):  # readiness reports that
            values = self._fetch(names)
        self._values = values

    async def get(self) -> dict[str, Any]:
        if (self._fetching is None or self._fetching.done()) and time.monotonic() - self._fetched_at > 1.5:
            self._fetched_at = time.monotonic()
            self._fetching = asyncio.create_task(asyncio.to_thread(self._refresh, self._names()))
            await asyncio.wait([self._fetching], timeout=0.3)
        return self._values


ALERTS, LAGS = web.AppKey("alerts", Lookup), web.AppKey("lags", Lookup)


@routes.get("/")
async def page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


@routes.described("get", "/api/status", "The daemon, every camera and its recent alerts", {200: dict[str, Any]})
async def status(request: web.Request) -> web.Response:
    control, alerts = request.app[CONTROL], await request.app[ALERTS].get()
    described = await describe(control.site, control.site.names(), zones=True)
    cameras = [each | {"alerts": alerts.get(each["name"], [])} for each in sorted(described, key=itemgetter("name"))]
    return web.json_response(control.about() | {"cameras": cameras})


def _verdict(problem: str | None) -> web.Response:
    # These need no token, so they keep addresses and other details to themselves.
    return web.Response(status=503, text=problem.partition(" at ")[0]) if problem else web.Response(text="ok")


@routes.described("get", "/healthz", "Whether the device makes progress", _VERDICTS)
async def healthz(request: web.Request) -> web.Response:
    return _verdict(request.app[CONTROL].unhealthy())


@routes.described("get", "/readyz", "Whether the model is loaded and Redis takes writes", _VERDICTS)
async def readyz(request: web.Request) -> web.Response:
    return _verdict(request.app[CONTROL].unready(cameras_count=request.query.get("cameras") != "ignore"))


@routes.described("get", "/metrics", "Prometheus metrics", {200: "text/plain"})
async def metrics(request: web.Request) -> web.Response:
    control, lags = request.app[CONTROL], await request.app[LAGS].get()
    return web.Response(body=await control.metrics(lags), headers={"Content-Type": CONTENT_TYPE_LATEST})
