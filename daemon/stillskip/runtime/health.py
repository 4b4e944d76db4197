"""The one health server: `/healthz`, `/readyz` and `/metrics`, for every role."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from stillskip.addresses import host_and_port, is_loopback
from stillskip.runtime.http_server import HttpError, guarded_app, listening, presents
from stillskip.runtime.service import Check
from stillskip.runtime.systemd import is_part_of_up

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


@dataclass(frozen=True)
class Probes:
    """What a process tells its health server."""

    metrics: Callable[[], Awaitable[bytes]]
    unready: Check
    unhealthy: Check = lambda: None  # only a restart helps
    broken_cameras: Check = lambda: None  # `/readyz?cameras=ignore` leaves this one out


def metrics_of(registry: CollectorRegistry) -> Callable[[], Awaitable[bytes]]:
    return lambda: asyncio.to_thread(generate_latest, registry)


def _verdict(problem: str | None) -> web.Response:
    # These need no token, so they keep addresses and other details to themselves.
    return web.Response(status=503, text=problem.partition(" at ")[0]) if problem else web.Response(text="ok")


def health_routes(probes: Probes) -> list[web.RouteDef]:
    async def healthz(request: web.Request) -> web.Response:
        return _verdict(probes.unhealthy())

    async def readyz(request: web.Request) -> web.Response:
        cameras_count = request.query.get("cameras") != "ignore"
        return _verdict(probes.unready() or (probes.broken_cameras() if cameras_count else None))

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=await probes.metrics(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]


def _names_this_machine(request: web.Request) -> bool:
    try:
        return is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False


def is_local_scrape(request: web.Request, address: str) -> bool:
    """Metrics name cameras, so only a scraper on this machine may do without the token. We listen at `address`."""
    is_local = is_loopback(host_and_port(address)[0]) and _names_this_machine(request)
    is_proxied = any(name in request.headers for name in _PROXY_HEADERS)
    return request.path == "/metrics" and is_local and not is_proxied and not is_part_of_up()


def health_app(probes: Probes, address: str, token: str | None) -> web.Application:
    """For a process without the console."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/metrics" and not (presents(request, token) or is_local_scrape(request, address)):
            raise HttpError(401, "this needs http_token, as Authorization: Bearer TOKEN")
        return await handler(request)

    app = guarded_app(guard)
    app.add_routes(health_routes(probes))
    return app


def serving_health(probes: Probes, address: str, token: str | None) -> AbstractAsyncContextManager[None]:
    return listening(health_app(probes, address, token), address)
