"""What all our HTTP servers share: limits, safe headers, errors as JSON, bearer tokens, and listening."""

import contextlib
import hmac
import logging
import os
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from stillskip import limits
from stillskip.addresses import host_and_port
from stillskip.errors import ConfigError, Conflict, NameTaken, NotFound, SettingError, SourceError, StillskipError
from stillskip.redact import scrub
from stillskip.runtime.logs import log

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

ErrorBody = Callable[[web.Request, int, str], dict[str, Any]]
"""Makes a refusal's JSON from its status and its cause."""
_ERROR_BODY: web.AppKey[ErrorBody] = web.AppKey("error_body")
UPLOADS = web.AppKey("uploads", dict[str, int])
"""By path, the most bytes for those that take a file. Read it with `uploaded`."""


class HttpError(Exception):
    """A refusal, which becomes a JSON error reply."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def is_token(given: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(given.strip().encode(errors="replace"), str(token).encode())


def presents(request: web.Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_token(given, token)


def status_of(error: HttpError | StillskipError) -> int:
    if isinstance(error, HttpError):
        return error.status
    codes = {ConfigError: 400, SourceError: 400, NotFound: 404, Conflict: 409}
    return next((code for kind, code in codes.items() if isinstance(error, kind)), 503)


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


async def uploaded(request: web.Request) -> bytes:
    return await request.clone(client_max_size=request.app[UPLOADS][request.path]).read()


def _refusal(request: web.Request, error: HttpError | StillskipError) -> web.Response:
    status = status_of(error)
    body = request.app[_ERROR_BODY](request, status, scrub(str(error)))
    if isinstance(error, SettingError | NameTaken) and error.setting and error.problem:
        body |= {"setting": error.setting, "problem": scrub(error.problem)}
    return web.json_response(body, status=status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else {})


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    most_bytes = request.app[UPLOADS].get(request.path, limits.REQUEST_BYTES)
    too_large = HttpError(413, f"the request is over the limit of {most_bytes} bytes")
    try:
        if (request.content_length or 0) > most_bytes:
            raise too_large
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:  # it came in chunks
        return _refusal(request, too_large)
    except (HttpError, StillskipError) as error:
        return _refusal(request, error)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def plain_error(request: web.Request, status: int, cause: str) -> dict[str, Any]:
    return {"error": cause}


def guarded_app(guard: Middleware, error_body: ErrorBody = plain_error) -> web.Application:
    """An application without routes. Every request passes `guard`, which refuses by raising `HttpError`."""
    app = web.Application(middlewares=[_errors_as_json, guard], client_max_size=limits.REQUEST_BYTES)
    app[_ERROR_BODY], app[UPLOADS] = error_body, {}
    app.on_response_prepare.append(_add_headers)
    return app


@contextlib.asynccontextmanager
async def listening(
    app: web.Application, address: str, tls: ssl.SSLContext | None = None, sub_path: str = "", required: bool = True
) -> AsyncIterator[None]:
    """Serves `app` at HOST:PORT, unless that is `off`. If it is not `required`, a taken port is only warned of."""
    logger = logging.getLogger("stillskip.http")
    logger.addFilter(_not_a_bad_request)
    options: dict[str, Any] = {"access_log": None, "logger": logger, "max_field_size": limits.HEADER_BYTES}
    options["max_line_size"] = limits.HEADER_BYTES  # a query may hold a schema
    runner = web.AppRunner(app, shutdown_timeout=0.5, **options)
    await runner.setup()
    if runner.server and sub_path:
        _serve_under(runner.server, sub_path)
    try:
        try:
            if address != "off":
                await web.TCPSite(runner, *host_and_port(address), ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            if required:
                raise StillskipError(f"cannot listen on {address}: {cause}") from None
            log.warning(f"cannot listen on {address}: {cause}; running without the status page, the API and WHIP")
        yield
    finally:
        await runner.cleanup()
