"""What all our HTTP clients share. Their errors never hold a URL, which may hold a secret."""

import socket
import ssl

import httpx2

from stillskip.redact import Url, scrub_reply


def address(url: Url) -> str:
    """Without the login, which goes in a header."""
    return Url(url.scheme, "", None, url.host, url.rest).reveal()


def headers_for(url: Url, token: str | None = None) -> dict[str, str]:
    headers = {"User-Agent": "stillskip"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    elif url.user:
        headers["Authorization"] = url.basic_authorization()
    return headers


def client_for(url: Url, timeout_s: float, token: str | None = None) -> httpx2.Client:
    """It follows no redirect, which would carry the key to another host, and turn a POST into a GET."""
    return httpx2.Client(headers=headers_for(url, token), timeout=timeout_s, verify=ssl.create_default_context())


def retryable(status: int) -> bool:
    """The same request may succeed later."""
    return status >= 500 or status in (408, 425, 429)


def describe_reply(reply: httpx2.Response, asked: Url) -> str:
    start = next(reply.iter_bytes(4096), b"").decode(errors="replace")
    detail = scrub_reply(start, asked)
    return f"HTTP {reply.status_code}: {detail}" if detail else f"HTTP {reply.status_code}"


def root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def describe_error(error: BaseException) -> str:
    """In plain words."""
    cause = root_cause(error)
    if isinstance(error, httpx2.TimeoutException) or isinstance(cause, TimeoutError):
        return "it does not answer in time"
    if isinstance(cause, socket.gaierror):
        return "its host name is not known"
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLCertVerificationError):
        return "no TLS connection could be agreed"
    return getattr(cause, "strerror", None) or "it closed the connection, or does not speak HTTP"
