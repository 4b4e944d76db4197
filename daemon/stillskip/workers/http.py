"""A small HTTP client for engines and webhooks, whose errors never hold a URL."""

import http.client
import json
import urllib.error
import urllib.request
from typing import Any

from stillskip.redact import Url, scrub

NETWORK_ERRORS = (OSError, http.client.HTTPException)


class Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"HTTP {status}: {detail}" if detail else f"HTTP {status}")
        self.status = status
        self.passing = status >= 500 or status in (408, 425, 429)  # the same request may succeed later


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the key to another host, and turn a POST into a GET."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def request(url: Url, body: Any, headers: dict[str, str], timeout_s: float) -> http.client.HTTPResponse:
    """POSTs `body` as JSON, or GETs without one. Raises `Refused` or one of `NETWORK_ERRORS`."""
    headers = {"Content-Type": "application/json", "User-Agent": "stillskip"} | headers
    if url.user:
        headers.setdefault("Authorization", url.basic_authorization())
    data = None if body is None else json.dumps(body).encode()
    prepared = urllib.request.Request(f"{url.scheme}://{url.host}{url.rest}", data, headers)
    try:
        return urllib.request.build_opener(_NoRedirects).open(prepared, timeout=timeout_s)
    except urllib.error.HTTPError as error:
        with error:
            raise Refused(
                error.code, scrub(" ".join(error.read(4096).decode(errors="replace").split()))[:300]
            ) from None


def describe(error: Exception) -> str:
    if isinstance(error, Refused):
        return str(error)
    reason = getattr(error, "reason", error)
    return getattr(reason, "strerror", None) or type(reason).__name__
