"""Who may do what over HTTP.

Loopback earns no trust: a proxy's requests come from there too. A browser sends its cookie unasked, so a page on
another origin is kept out by the headers that browsers add, and by one that only our own page can send.
"""

import hmac
import ipaddress
import os
import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from stillskip import redact
from stillskip.config import Settings
from stillskip.config.fields import read_secret
from stillskip.console.auth.accounts import OWNER, Accounts, Role
from stillskip.console.auth.sessions import Session, Tickets
from stillskip.console.context import HttpError
from stillskip.errors import ConfigError, StillskipError
from stillskip.fleet.store.disk import write_private

TOKEN_FILE = "http-token"
UNITS_STATE = Path("/var/lib")
_PUBLIC = ("/", "/healthz", "/readyz", "/openapi.json", "/sign-in")  # these say nothing about any camera
_OWN_PAGE = "X-Stillskip-Page"  # another origin would have to ask first, and is not allowed to send it
_OF_PROXIES = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
_SESSION = "/api/session"
_FOR_ADMINS = ("/api/users", "/api/changes")  # even to read
_FOR_VIEWERS = ("/api/questions",)  # it changes nothing


@dataclass(frozen=True)
class Visitor:
    """Somebody who has shown who they are."""

    name: str
    role: Role
    session: Session | None = None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def configured_token(settings: Settings) -> str | None:
    return read_secret("http_token", settings.http_token, settings.http_token_file)


def check_exposure(settings: Settings) -> None:
    if settings.http != "off" and not is_loopback(settings.http_address[0]) and not configured_token(settings):
        raise ConfigError(f"http {settings.http} is not a loopback address, so it needs http_token or http_token_file")


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.http_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.http_cert, settings.http_key)
    except OSError as error:
        raise ConfigError(f"cannot use http_cert and http_key: {error.strerror}") from None
    return context


def generated_token(settings: Settings) -> str:
    path = settings.state_path / TOKEN_FILE
    try:
        if not path.exists() or not path.read_text().strip():
            write_private(path, secrets.token_urlsafe(32) + "\n")
        token = path.read_text().strip()
    except OSError as error:
        raise StillskipError(f"cannot keep the API token in {path}: {error.strerror}; set state_dir") from None
    redact.remember(token)
    return token


def is_token(given: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(given.strip().encode(errors="replace"), str(token).encode())


def presents(request: web.Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_token(given, token)


def known_tokens(settings: Settings) -> list[str]:
    """For a command beside a running console, the likeliest first. Each systemd unit has its own state folder."""
    if configured := configured_token(settings):
        return [configured]
    folders = [settings.state_path]
    if settings.state_dir is None and is_loopback(settings.http_address[0]):
        folders += sorted(UNITS_STATE.glob("stillskip*"))
    paths = [folder / TOKEN_FILE for folder in folders if os.access(folder / TOKEN_FILE, os.R_OK)]
    return list(filter(None, (read_secret("http_token", None, path) for path in paths)))


def _is_reading(request: web.Request) -> bool:
    return request.method in ("GET", "HEAD")


def _names_this_machine(request: web.Request) -> bool:
    try:
        return is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False


class Access:
    """Tells who a request is from, and refuses what they may not do."""

    def __init__(self, settings: Settings, accounts: Accounts) -> None:
        check_exposure(settings)
        self._settings, self.accounts = settings, accounts
        self.token = configured_token(settings) or generated_token(settings)
        self.tickets = Tickets(self.token)
        self._loopback = is_loopback(settings.http_address[0])
        self._origins = {origin.rstrip("/") for origin in settings.cors_origins}
        self._public_host = urlsplit(settings.public_url or "").netloc

    def allowed_origin(self, request: web.Request) -> str | None:
        """Configured origins may publish over WHIP, and do nothing else."""
        origin = request.headers.get("Origin")
        return origin if origin in self._origins and request.path.startswith("/whip/") else None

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
        session = self.tickets.session(request.cookies.get(self.tickets.cookie_name, ""))
        if session is None or self.accounts.is_signed_out(session.id):
            return None
        if session.user == OWNER:
            return Visitor(OWNER, "admin", session)
        account = self.accounts.get(session.user)
        return Visitor(account.name, account.role, session) if account and account.stamp == session.stamp else None

    def _by_proxy(self, request: web.Request) -> Visitor | None:
        header = self._settings.user_header
        name = request.headers.get(header, "").strip() if header and self._is_from_proxy(request) else ""
        if not name.isprintable() or not name:
            return None
        account = self.accounts.get(name)
        return Visitor(name[:128], account.role if account else "viewer")

    def _is_open(self, request: web.Request) -> bool:
        """Metrics, to a scraper on this machine. A daemon's name its cameras, and a console's own do not."""
        is_local = self._loopback and _names_this_machine(request)
        return request.path == "/metrics" and is_local and not any(name in request.headers for name in _OF_PROXIES)

    def visitor(self, request: web.Request) -> Visitor | None:
        if presents(request, self.token):
            return Visitor(OWNER, "admin")
        if self.allowed_origin(request):  # another site's page never acts as whoever is signed in
            return None
        return self._by_cookie(request) or self._by_proxy(request)

    def _check_origin(self, request: web.Request) -> None:
        headers = request.headers
        if _is_reading(request) and headers.get("Sec-Fetch-Dest") == "document":  # a link in an alert was followed
            return
        # A proxy may change Host, and a browser sends Sec-Fetch-Site only over HTTPS or to localhost.
        origin, site = headers.get("Origin"), headers.get("Sec-Fetch-Site", "none")
        names_us = not origin or origin.partition("://")[2] in (request.host, self._public_host or request.host)
        if site != "same-origin" and not (site == "none" and (names_us or _OWN_PAGE in headers)):
            raise HttpError(403, "requests from other origins are refused")

    def check(self, request: web.Request) -> None:
        """WHIP checks its own tokens, which are per camera."""
        if request.path in _PUBLIC or request.path.startswith("/static/") or self.allowed_origin(request):
            return
        self._check_origin(request)
        if request.path.startswith("/whip/") or request.path == _SESSION or self._is_open(request):
            return
        if (visitor := self.visitor(request)) is None:
            raise HttpError(401, "this needs a sign-in, or the token as Authorization: Bearer TOKEN")
        for_viewers = _is_reading(request) and not request.path.startswith(_FOR_ADMINS)
        if visitor.role != "admin" and not for_viewers and request.path not in _FOR_VIEWERS:
            raise HttpError(403, "this needs an admin")


ACCESS = web.AppKey("access", Access)


def visitor_name(request: web.Request) -> str:
    visitor = request.app[ACCESS].visitor(request)
    return visitor.name if visitor else "anybody"
