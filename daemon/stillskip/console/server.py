"""Puts the routes together behind the access rules, and listens."""

import contextlib
import json
import logging
import os
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.console.audit_log import is_change, note_change
from stillskip.console.auth.access import ACCESS, TOKEN_FILE, Access, configured_token, tls_context, visitor_name
from stillskip.console.auth.accounts import Accounts
from stillskip.console.auth.rate_limit import Attempts
from stillskip.console.context import BODY, CONTROL, Control, HttpError
from stillskip.console.openapi import description
from stillskip.console.routes import (
    camera_setup,
    cameras,
    history,
    incidents,
    overview,
    questions,
    status,
    tuning,
    users,
    watches,
)
from stillskip.console.routes.history_common import LIBRARY
from stillskip.errors import ConfigError, Conflict, NotFound, SourceError, StillskipError
from stillskip.pipeline.supervisor import whip_routes
from stillskip.redact import scrub

log = structlog.get_logger()

ROUTES = [
    module.routes
    for module in (
        cameras,
        watches,
        tuning,
        camera_setup,
        history,
        incidents,
        questions,
        overview,
        users,
        whip_routes,
        status,
    )
]
_FOLLOW_FIRST = ("/api/cameras", "/api/users", "/api/session", "/api/probe", "/whip/")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_CORS = {
    "Access-Control-Allow-Methods": "POST, DELETE, OPTIONS",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Expose-Headers": "Location",
    "Vary": "Origin",
}


def _status_of(error: HttpError | StillskipError) -> int:
    if isinstance(error, HttpError):
        return error.status
    codes = {ConfigError: 400, SourceError: 400, NotFound: 404, Conflict: 409}
    return next((code for kind, code in codes.items() if isinstance(error, kind)), 503)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if (sub_path := request.app[CONTROL].settings.console_path) and request.raw_path == sub_path:
        return web.Response(status=308, headers={"Location": f"{sub_path}/"})  # the page's addresses are relative
    try:
        if request.path.startswith(_FOLLOW_FIRST) and not request.path.endswith(".jpg"):
            await request.app[CONTROL].site.refresh()  # first: users are stored there too
        request.app[ACCESS].check(request)
        if (request.content_length or 0) > limits.REQUEST_BYTES:
            raise HttpError(413, f"the request is over the limit of {limits.REQUEST_BYTES} bytes")
        by = visitor_name(request) if is_change(request) else None  # now: the change may be to that very user
        reply = await handler(request)
        if by and reply.status < 400:
            note_change(request, by, request.app[ACCESS].address(request), request.get(BODY, {}))
        return reply
    except (HttpError, StillskipError) as error:
        code = _status_of(error)
        return web.json_response(
            {"error": scrub(str(error))}, status=code, headers={"WWW-Authenticate": "Bearer"} if code == 401 else {}
        )


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if origin := request.app[ACCESS].allowed_origin(request):
        response.headers.update(_CORS | {"Access-Control-Allow-Origin": origin})


@cache
def _description() -> str:
    return json.dumps(description(ROUTES))


async def _openapi(request: web.Request) -> web.Response:
    return web.json_response(text=_description())


def _application(control: Control) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=limits.REQUEST_BYTES)
    app[CONTROL], app[ACCESS] = control, Access(control.settings, Accounts(control.site.fleet))
    app[LIBRARY] = Library.of(control.settings, control.store, control.site.fleet)
    app[users.ATTEMPTS], app[overview.SURVEYOR] = Attempts(), overview.Surveyor(control)
    app[status.ALERTS] = status.Lookup(control.publishing, control.store.recent_alerts)
    app[status.LAGS] = status.Lookup(control.publishing, control.store.group_lags)
    app.add_routes([route for table in ROUTES for route in table])
    app.add_routes([web.get("/openapi.json", _openapi), web.static("/static", status.STATIC)])
    app.on_response_prepare.append(_add_headers)
    return app


def _not_a_bad_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with its bytes, which may hold a token."""
    return not (record.exc_info and getattr(record.exc_info[1], "code", None) == 400)


def _serve_under(server: web.Server, sub_path: str) -> None:
    """As well as at the root: some proxies take their sub-path off a request, and some leave it on."""
    make_request = server.request_factory

    def without_sub_path(*arguments: Any) -> web.BaseRequest:
        request = make_request(*arguments)
        is_under = request.raw_path.startswith(f"{sub_path}/")
        return (
            request.clone(rel_url=URL(request.raw_path.removeprefix(sub_path), encoded=True)) if is_under else request
        )

    server.request_factory = without_sub_path


@contextlib.asynccontextmanager
async def serve(control: Control, needed: bool = False) -> AsyncIterator[None]:
    """Unless it is `needed` or was asked for, an address that is taken is only warned of."""
    settings = control.settings
    if settings.http == "off":
        yield
        return
    context, logger = tls_context(settings), logging.getLogger("stillskip.http")
    logger.addFilter(_not_a_bad_request)
    options: dict[str, Any] = {"access_log": None, "logger": logger, "max_field_size": limits.HEADER_BYTES}
    runner = web.AppRunner(_application(control), shutdown_timeout=0.5, **options)
    await runner.setup()
    if runner.server and settings.console_path:
        _serve_under(runner.server, settings.console_path)
    try:
        try:
            await web.TCPSite(runner, *settings.http_address, ssl_context=context).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            problem = f"cannot listen on {settings.http}: {cause}"
            if needed or "http" in settings.model_fields_set:
                raise StillskipError(problem) from None
            log.warning(f"{problem}; running without the status page, the API and WHIP")
        yield
    finally:
        await runner.cleanup()


def announce(control: Control) -> None:
    settings = control.settings
    if settings.http != "off":
        where = {} if configured_token(settings) else {"token_file": str(settings.state_path / TOKEN_FILE)}
        log.info(
            "status page; stillskip sign-in prints a link that signs you in",
            url=f"{settings.http_scheme}://{settings.http}/",
            **where,
        )
