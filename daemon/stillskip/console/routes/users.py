"""Signing in and out, the users, and the list of who changed what."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import Field, SecretStr

from stillskip.config import Strict, Tags, validate
from stillskip.console.audit_log import Change, recent_changes
from stillskip.console.auth.access import ACCESS, Visitor
from stillskip.console.auth.accounts import OWNER, Account, Role
from stillskip.console.auth.rate_limit import SignInLimiter
from stillskip.console.auth.sessions import LINK_S
from stillskip.console.context import BODY, CONTEXT, json_body
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.runtime import log
from stillskip.runtime.http_server import HttpError, is_token

routes = Routes()
ATTEMPTS = web.AppKey("attempts", SignInLimiter)
_hasher = ThreadPoolExecutor(1, "passwords")  # each hash takes 64 MB


class SignIn(Strict):
    """The credentials for a sign-in."""

    name: str = Field("", max_length=128, description="a user's name, or none with the token")
    password: SecretStr = Field(max_length=4096, description="that user's password, or the token")


class UserSettings(Strict):
    """A user's role, password and tags."""

    role: Role = "viewer"
    tags: Tags | None = Field(None, description="a list of those of the cameras that they may see; empty for all")
    password: SecretStr | None = Field(None, min_length=8, max_length=1024, description="8 to 1024 characters")


class NewUser(UserSettings):
    """A user to add."""

    name: str


@dataclass(frozen=True)
class Who:
    """The person who is asking, and what they may do."""

    name: str | None
    role: Role | None  # None if nothing may be read
    signed_in: bool  # by a cookie
    editable: bool  # whether this console can change cameras
    tags: tuple[str, ...]  # of the cameras that they may see, or none for all
    links_in_alerts: bool  # `public_url` is known


@dataclass(frozen=True)
class User:
    """A user, as the API shows one."""

    name: str
    role: Role
    has_password: bool
    tags: tuple[str, ...]

    @classmethod
    def of(cls, account: Account) -> "User":
        return cls(account.name, account.role, account.password_hash is not None, account.tags)


def _who(request: web.Request, visitor: Visitor | None, signed_in: bool) -> web.Response:
    context = request.app[CONTEXT]
    name, role, tags = (visitor.name, visitor.role, visitor.tags) if visitor else (None, None, ())
    has_url = context.settings.public_url is not None
    return web.json_response(vars(Who(name, role, signed_in, context.cluster.editable, tags, has_url)))


def _with_cookie(request: web.Request, reply: web.Response, name: str, stamp: str = "") -> web.Response:
    access, age_s = request.app[ACCESS], request.app[CONTEXT].settings.session_age
    cookie, secure = access.sessions.cookie(name, stamp, age_s), access.is_encrypted(request)
    # Lax, so that a link in an alert opens its picture.
    reply.set_cookie(
        access.sessions.cookie_name, cookie, max_age=round(age_s), secure=secure, httponly=True, samesite="Lax"
    )
    log.info("signed in", user=name, address=access.address(request))
    return reply


@routes.described("get", "/api/session", "Who is asking", {200: Who})
async def who(request: web.Request) -> web.Response:
    visitor = request.app[ACCESS].visitor(request)
    return _who(request, visitor, signed_in=bool(visitor and visitor.session))


@routes.described("post", "/api/session", "Sign in, for a cookie", {200: Who}, SignIn)
async def sign_in(request: web.Request) -> web.Response:
    access, attempts, given = request.app[ACCESS], request.app[ATTEMPTS], validate(SignIn, await json_body(request))
    name, password, address = given.name.strip() or OWNER, given.password.get_secret_value(), access.address(request)
    if wait_s := attempts.begin(address, name, time.monotonic()):
        problem = {"error": f"too many failed sign-ins; try again in {wait_s} s"}
        return web.json_response(problem, status=429, headers={"Retry-After": str(wait_s)})
    if name.lower() == OWNER:
        account = Account(OWNER, "admin", None) if is_token(password, access.token) else None
    else:
        account = await asyncio.get_running_loop().run_in_executor(_hasher, access.accounts.verified, name, password)
    if account is None:
        # What was typed for a name may be a password.
        log.warning("a sign-in failed", address=address, user=name if access.accounts.get(name) else None)
        raise HttpError(401, "that is not the token" if name.lower() == OWNER else "the name or the password is wrong")
    attempts.succeeded(address, name)
    reply = _who(request, Visitor(account.name, account.role, tags=account.tags), signed_in=True)
    return _with_cookie(request, reply, account.name, account.stamp)


@routes.described("delete", "/api/session", "Sign out", {204: None})
async def sign_out(request: web.Request) -> web.Response:
    access, reply = request.app[ACCESS], web.Response(status=204)
    if (visitor := access.visitor(request)) and visitor.session:
        await asyncio.to_thread(access.accounts.spend, visitor.session.id, visitor.session.expires_s)
    reply.del_cookie(access.sessions.cookie_name)
    return reply


@routes.get("/sign-in", allow_head=False)
async def follow_link(request: web.Request) -> web.Response:
    """It leads on by a relative address, which holds under a proxy's sub-path too."""
    access = request.app[ACCESS]
    link_id = access.sessions.link_id(request.query.get("code", ""))
    is_first_use = (
        await asyncio.to_thread(access.accounts.spend, link_id, time.time() + 2 * LINK_S) if link_id else False
    )
    if is_first_use:
        return _with_cookie(request, web.Response(status=303, headers={"Location": "./"}), OWNER)
    return web.Response(
        status=303, headers={"Location": "./" if access.visitor(request) else "./#/sign-in?link=expired"}
    )


@routes.described("get", "/api/users", "The users", {200: list[User]})
async def list_users(request: web.Request) -> web.Response:
    return web.json_response([vars(User.of(account)) for account in request.app[ACCESS].accounts.all()])


async def _store_user(request: web.Request, name: str, given: UserSettings, adds: bool) -> dict[str, Any]:
    context, password = request.app[CONTEXT], given.password.get_secret_value() if given.password else None
    context.cluster.check_editable()
    accounts, by_proxy = request.app[ACCESS].accounts, bool(context.settings.user_header)
    put, before = partial(accounts.put, name, given.role, password, given.tags, by_proxy, adds), accounts.get(name)
    after = await asyncio.get_running_loop().run_in_executor(_hasher, put)
    changed = {"role": not before or before.role != after.role, "password": bool(password)}
    changed["tags"] = (before.tags if before else ()) != after.tags
    request[BODY] = {key: request[BODY].get(key) for key in ("name", *changed) if changed.get(key, adds)}
    return vars(User.of(after))


@routes.described("post", "/api/users", "Add one, unless the name is taken", {201: User}, NewUser)
async def add_user(request: web.Request) -> web.Response:
    given = validate(NewUser, await json_body(request))
    return web.json_response(await _store_user(request, given.name, given, adds=True), status=201)


@routes.described(
    "put", "/api/users/{user}", "Add or change one; its password and tags stay unless given", {200: User}, UserSettings
)
async def put_user(request: web.Request) -> web.Response:
    given = validate(UserSettings, await json_body(request))
    return web.json_response(await _store_user(request, request.match_info["user"], given, adds=False))


@routes.described("delete", "/api/users/{user}", "Remove one, which signs them out", {204: None})
async def remove_user(request: web.Request) -> web.Response:
    await asyncio.to_thread(request.app[ACCESS].accounts.remove, request.match_info["user"])
    return web.Response(status=204)


@routes.described("get", "/api/changes", "The latest changes, and who made them", {200: list[Change]})
async def list_changes(request: web.Request) -> web.Response:
    return web.json_response(await read(request, lambda library: recent_changes(library.incidents.fleet)))
