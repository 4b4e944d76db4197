"""Who may do what over HTTP.

On loopback, reading needs no token, so a page on another origin has to be kept out by other means: its
requests are refused by their Origin and Sec-Fetch-Site headers, and a rebound DNS name by the Host header.
"""

import hmac
import ipaddress
import secrets
import ssl
from urllib.parse import urlsplit

from aiohttp import web

from stillskip import redact
from stillskip.config import Settings
from stillskip.config.fields import read_secret
from stillskip.console.control import HttpError
from stillskip.errors import ConfigError, StillskipError
from stillskip.fleet.disk import write_private

TOKEN_FILE = "http-token"
_PUBLIC = ("/", "/healthz", "/readyz", "/openapi.json")  # these say nothing about any camera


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


def _generated_token(settings: Settings) -> str:
    path = settings.state_path / TOKEN_FILE
    try:
        if not path.exists() or not path.read_text().strip():
            write_private(path, secrets.token_urlsafe(32) + "\n")
        token = path.read_text().strip()
    except OSError as error:
        raise StillskipError(f"cannot keep the API token in {path}: {error.strerror}; set state_dir") from None
    redact.remember(token)
    return token


def presents(request: web.Request, *tokens: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.strip().encode(errors="surrogateescape")
    return scheme.lower() == "bearer" and any(
        token and hmac.compare_digest(offered, token.encode()) for token in tokens
    )


class Access:
    def __init__(self, settings: Settings) -> None:
        check_exposure(settings)
        self.token = configured_token(settings) or _generated_token(settings)
        self._loopback = is_loopback(settings.http_address[0])
        self._origins = {origin.rstrip("/") for origin in settings.cors_origins}

    def allowed_origin(self, request: web.Request) -> str | None:
        """Configured origins may publish over WHIP, and do nothing else."""
        origin = request.headers.get("Origin")
        return origin if origin in self._origins and request.path.startswith("/whip/") else None

    def check(self, request: web.Request) -> None:
        """WHIP checks its own tokens, which are per camera."""
        if request.path in _PUBLIC or request.path.startswith("/static/") or self.allowed_origin(request):
            return
        origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "none")
        if (origin and origin.partition("://")[2] != request.host) or site not in ("none", "same-origin"):
            raise HttpError(403, "requests from other origins are refused")
        if request.path.startswith("/whip/") or presents(request, self.token):
            return
        if request.method not in ("GET", "HEAD") or not self._loopback:
            raise HttpError(401, "this needs the daemon's token, as Authorization: Bearer TOKEN")
        try:
            host = urlsplit(f"//{request.host}").hostname or ""
        except ValueError:
            host = ""
        if not is_loopback(host):
            raise HttpError(403, "without the token, the Host header must be localhost or a loopback address")


ACCESS = web.AppKey("access", Access)
