"""Puts the console's routes together, behind its access rules."""

import json
from functools import cache
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config.http_access import TOKEN_FILE, configured_token
from stillskip.console.audit_log import is_change, note_change
from stillskip.console.auth.access import ACCESS, Access, visitor_name
from stillskip.console.auth.accounts import Accounts
from stillskip.console.auth.rate_limit import SignInLimiter
from stillskip.console.auth.tags import hold_to_scope
from stillskip.console.context import BODY, CONTEXT, INTERPRETER, LIBRARY, SCOPE, TROUBLES, UNCHANGED, ConsoleContext
from stillskip.console.openapi import description
from stillskip.console.routes import (
    camera_setup,
    cameras,
    chat,
    history,
    imports,
    incidents,
    learning,
    overview,
    questions,
    sharing,
    status,
    system,
    tag_watches,
    tuning,
    users,
    watches,
)
from stillskip.console.routes.chat_protocol import error_body
from stillskip.fleet.sites import CameraScope
from stillskip.llm.understanding import Interpreter
from stillskip.notify.health.store import stored_troubles
from stillskip.pipeline.supervisor.whip_routes import add_whip
from stillskip.runtime import SingleFlight
from stillskip.runtime.health import health_routes
from stillskip.runtime.http_server import UPLOADS, HttpError, guarded_app, plain_error
from stillskip.runtime.logs import log

ROUTES = [module.routes for module in (cameras, watches, tuning, learning, camera_setup, history, incidents)]
ROUTES += [
    module.routes for module in (imports, tag_watches, sharing, questions, chat, overview, system, users, status)
]
_FOLLOW_FIRST: tuple[str, ...] = ("/api/cameras", "/api/users", "/api/session", "/api/probe", "/whip/")
_FOLLOW_FIRST += ("/api/imports", "/api/tag-watches")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if (sub_path := request.app[CONTEXT].settings.console_path) and request.raw_path == sub_path:
        return web.Response(status=308, headers={"Location": f"{sub_path}/"})  # the page's addresses are relative
    if request.path.startswith(_FOLLOW_FIRST) and not request.path.endswith(".jpg"):
        await request.app[CONTEXT].cluster.refresh()  # first: users are stored there too
    visitor = request.app[ACCESS].check(request)
    request[SCOPE] = CameraScope(request.app[CONTEXT].cluster.fleet, visitor.tags if visitor else ())
    await hold_to_scope(request)
    if (unrouted := request.match_info.http_exception) and request.path.startswith(chat.PREFIX):
        raise HttpError(unrouted.status, "there are only POST /v1/chat/completions and GET /v1/models")
    by = visitor_name(request) if is_change(request) else None  # now: the change may be to that very user
    reply = await handler(request)
    if by and reply.status < 400 and not request.get(UNCHANGED):
        note_change(request, by, request.app[ACCESS].address(request), request.get(BODY, {}))
    return reply


def _error_body(request: web.Request, status: int, cause: str) -> dict[str, Any]:
    return error_body(status, cause) if request.path.startswith(chat.PREFIX) else plain_error(request, status, cause)


@cache
def _description() -> str:
    return json.dumps(description(ROUTES))


async def _openapi(request: web.Request) -> web.Response:
    return web.json_response(text=_description())


def console_app(context: ConsoleContext) -> web.Application:
    settings, app = context.settings, guarded_app(_guard, _error_body)
    app[CONTEXT], app[ACCESS] = context, Access(settings, Accounts(context.cluster.fleet))
    app[UPLOADS][imports.PATH] = limits.CONFIG_BYTES
    app[INTERPRETER] = Interpreter(settings.question_model)
    app[LIBRARY] = Library.of(settings, context.store, context.cluster.fleet)
    app[users.ATTEMPTS], app[overview.FLEET_STATUS] = SignInLimiter(), overview.FleetStatusCache(context, app[LIBRARY])
    app[status.ALERTS] = SingleFlight(lambda: context.store.recent_alerts(context.publishing()), 1, fresh_s=1.5)
    app[TROUBLES] = SingleFlight(lambda: stored_troubles(context.cluster.fleet), 1, fresh_s=1)
    app.add_routes([*(route for table in ROUTES for route in table), *health_routes(context.probes)])
    app.add_routes([web.get("/openapi.json", _openapi), web.static("/static", status.STATIC)])
    add_whip(app, context.cluster, settings, app[ACCESS].may_publish)
    token_file = {} if configured_token(settings) else {"token_file": str(settings.state_path / TOKEN_FILE)}
    url = f"{settings.http_scheme}://{settings.http}/"
    log.info("status page; stillskip sign-in prints a link that signs you in", url=url, **token_file)
    return app
