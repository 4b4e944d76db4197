"""The page, its data, health checks and metrics. Redis is asked only while somebody is asking us."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stillskip.console.api import describe
from stillskip.console.control import CONTROL, Control
from stillskip.console.openapi import description
from stillskip.errors import RedisUnavailable

routes = web.RouteTableDef()
STATIC = Path(__file__).parent / "static"


class Lookup:
    """Something per camera from Redis. However many ask, one thread fetches it, and nobody waits long for it."""

    def __init__(self, control: Control, fetch: Callable[[str], Any]) -> None:
        self._control, self._fetch = control, fetch
        self._values: dict[str, Any] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._fetched_at = 0.0

    def _refresh(self, names: list[str]) -> None:
        values = {}
        with contextlib.suppress(RedisUnavailable):  # readiness reports that
            for name in names:
                values[name] = self._fetch(name)
        self._values = values

    async def get(self) -> dict[str, Any]:
        if (self._fetching is None or self._fetching.done()) and time.monotonic() - self._fetched_at > 1.5:
            self._fetched_at = time.monotonic()
            self._fetching = asyncio.create_task(asyncio.to_thread(self._refresh, list(self._control.fleet.running)))
            await asyncio.wait([self._fetching], timeout=1)
        return self._values


ALERTS, LAGS = web.AppKey("alerts", Lookup), web.AppKey("lags", Lookup)


@routes.get("/")
async def page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


@routes.get("/openapi.json")
async def openapi(request: web.Request) -> web.Response:
    return web.json_response(description())


@routes.get("/api/status")
async def status(request: web.Request) -> web.Response:
    control, alerts = request.app[CONTROL], await request.app[ALERTS].get()
    cameras = [
        describe(each) | {"alerts": alerts.get(name, [])} for name, each in sorted(control.fleet.running.items())
    ]
    return web.json_response(control.about() | {"cameras": cameras})


def _verdict(problem: str | None) -> web.Response:
    # These need no token, so they keep addresses and other details to themselves.
    return web.Response(status=503, text=problem.partition(" at ")[0]) if problem else web.Response(text="ok")


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    return _verdict(request.app[CONTROL].unhealthy())


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    return _verdict(request.app[CONTROL].unready())


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    control, lags = request.app[CONTROL], await request.app[LAGS].get()
    control.metrics.consumer_lag.clear()
    for camera in lags.keys() & control.fleet.running.keys():
        for group, seconds in lags[camera].items():
            control.metrics.consumer_lag.labels(camera, group).set(seconds)
    body = await asyncio.to_thread(generate_latest, control.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
