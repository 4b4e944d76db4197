"""Who may do what over HTTP.

Loopback earns no trust: a proxy's requests come from there too. A browser sends its cookie unasked, so a page on
another origin is kept out by the headers that browsers add, and by one that only our own page can send.
"""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from stillskip.config import Settings, server_token
from stillskip.console.auth.accounts import OWNER, Accounts, Role
from stillskip.console.auth.sessions import Session, Sessions
from stillskip.console.context import CONTEXT
from stillskip.fleet.sites import CameraScope
from stillskip.pipeline.supervisor.whip_routes import allowed_origin
from stillskip.runtime.health import is_local_scrape
from stillskip.runtime.http_server import HttpError, presents

_PUBLIC = ("/", "/healthz", "/readyz", "/openapi.json", "/sign-in")  # these say nothing about any camera
_OWN_PAGE = "X-Stillskip-Page"  # another origin would have to ask first, and is not allowed to send it
_SESSION = "/api/session"
SHARED = "/api/shared/"
_FOR_ADMINS = re.compile(r"/api/(users|changes|incidents/[^/]+/links)")  # even to read
_FOR_VIEWERS = ("/api/questions", "/v1/chat/completions")  # they change nothing


@dataclass(frozen=True)
class Visitor:
    """Somebody who has shown who they are."""

    name: str
    role: Role
    session: Session | None = None
    tags: tuple[str, ...] = ()  # of the cameras that they may see. None means all.


def _is_reading(request: web.Request) -> bool:
    return request.method in ("GET", "HEAD")


class Access:
    """The access rules: they tell who a request is from, and refuse what that person may not do."""

    def __init__(self, settings: Settings, accounts: Accounts) -> None:
        self._settings, self.accounts = settings, accounts
        self.token = server_token(settings)
        self.sessions = Sessions(self.token)
        self._public_host = urlsplit(settings.public_url or "").netloc

    def _is_from_proxy(self, request: web.Request) -> bool:
        peer = ipaddress.ip_address(request.remote) if request.remote else None
        return peer is not None and any(peer in network for network in self._settings.trusted_proxies)

    def address(self, request: web.Request) -> str:
        """Of the person. A proxy adds the one that it saw last."""
        forwarded = ",".join(request.headers.getall("X-Forwarded-For", ())) if self._is_from_proxy(request) else ""
        return forwarded.rpartition(",")[2].strip()[:64] or request.remote or ""

    def is_encrypted(self, request: web.Request) -> bool:
        """Between the browser and us, or its proxy. A false claim can only make the sender's own cookie stricter."""
        said = request.headers.get("Origin") or request.headers.get("X-Forwarded-Proto") or self._settings.public_url
        return request.secure or (said or "").lower().startswith("https")

    def _by_cookie(self, request: web.Request) -> Visitor | None:
        session = self.sessions.session(request.cookies.get(self.sessions.cookie_name, ""))
        if session is None or self.accounts.is_signed_out(session.id):
            return None
        if session.user == OWNER:
            return Visitor(OWNER, "admin", session)
        account = self.accounts.get(session.user)
        is_current = account and account.stamp == session.stamp
        return Visitor(account.name, account.role, session, account.tags) if account and is_current else None

    def _by_proxy(self, request: web.Request) -> Visitor | None:
        header = self._settings.user_header
        name = request.headers.get(header, "").strip() if header and self._is_from_proxy(request) else ""
        if not name.isprintable() or not name:
            return None
        account = self.accounts.get(name)
        return Visitor(name[:128], account.role, tags=account.tags) if account else self._stranger(name)

    def _stranger(self, name: str) -> Visitor | None:
        """Once any user is held to some cameras, one whom the proxy alone knows must not see all."""
        return None if any(account.tags for account in self.accounts.all()) else Visitor(name[:128], "viewer")

    def visitor(self, request: web.Request) -> Visitor | None:
        if presents(request, self.token):
            return Visitor(OWNER, "admin")
        if allowed_origin(request, self._settings):  # another site's page never acts as whoever is signed in
            return None
        return self._by_cookie(request) or self._by_proxy(request)

    def may_publish(self, request: web.Request) -> bool:
        """As the camera in the path, without its token."""
        if (visitor := self.visitor(request)) is None or visitor.role != "admin":
            return False
        return CameraScope(request.app[CONTEXT].cluster.fleet, visitor.tags).has(request.match_info["name"])

    def _check_origin(self, request: web.Request) -> None:
        headers = request.headers
        if _is_reading(request) and headers.get("Sec-Fetch-Dest") == "document":  # a link in an alert was followed
            return
        # A proxy may change Host, and a browser sends Sec-Fetch-Site only over HTTPS or to localhost.
        origin, cluster = headers.get("Origin"), headers.get("Sec-Fetch-Site", "none")
        names_us = not origin or origin.partition("://")[2] in (request.host, self._public_host or request.host)
        if cluster != "same-origin" and not (cluster == "none" and (names_us or _OWN_PAGE in headers)):
            raise HttpError(403, "requests from other origins are refused")

    def check(self, request: web.Request) -> Visitor | None:
        """None for a request that needs nobody. WHIP and shared links check their own codes."""
        if request.path in _PUBLIC or request.path.startswith("/static/") or allowed_origin(request, self._settings):
            return None
        self._check_origin(request)
        if request.path.startswith(("/whip/", SHARED)) or request.path == _SESSION:
            return None
        if (visitor := self.visitor(request)) is None:
            if is_local_scrape(request, self._settings.http):
                return None
            raise HttpError(401, "this needs a sign-in, or the token as Authorization: Bearer TOKEN")
        for_viewers = _is_reading(request) and not _FOR_ADMINS.match(request.path)
        if visitor.role != "admin" and not for_viewers and request.path not in _FOR_VIEWERS:
            raise HttpError(403, "this needs an admin")
        return visitor


ACCESS = web.AppKey("access", Access)


def visitor_name(request: web.Request) -> str:
    visitor = request.app[ACCESS].visitor(request)
    return visitor.name if visitor else "anybody"
