"""A camera's refusals in plain words, each with what to do about it. RTSP and HTTP share their status codes."""

import errno

from stillskip.config import Camera
from stillskip.errors import LoginRefused, SourceError

NOT_FOUND = "the server has no stream at this path (404); check the end of the URL"
UNTRUSTED = "its TLS certificate is not trusted (see ca_file and tls_verify)"
_BUSY = "the camera has all the viewers that it can serve; close another, or use a restreamer"
_BY_STATUS = {
    400: "the camera does not understand the request; check the URL's path and query",
    405: "this address gives no video; check the URL's path and port",
    **dict.fromkeys((406, 415), "the camera cannot send this stream in a form that we read; set it to H.264 or H.265"),
    **dict.fromkeys((408, 504), "the server could not reach its own source in time"),
    410: "the stream that was at this path is gone",
    **dict.fromkeys((429, 453), _BUSY),
    451: "the camera has no such channel or stream; check the URL's path and query",
    **dict.fromkeys((454, 455), "the camera has dropped the session; it may be restarting, or have too many viewers"),
    **dict.fromkeys((501, 505, 551), "the camera does not speak this protocol at this address; check the port"),
    502: "the server cannot reach its own source",
    503: "the camera is busy or starting, or has too many viewers",
}
BY_ERRNO = {
    errno.ECONNREFUSED: "connection refused; check the port, and that the camera has this protocol turned on",
    errno.ECONNRESET: "the camera closed the connection; it may have too many viewers, or have locked this address out",
    errno.EHOSTUNREACH: "no route to host; check the address, and that the camera is on",
    errno.ENETUNREACH: "the network is unreachable from here; check the address",
}


def _login_refused(status: int, camera: Camera) -> str:
    url = camera.url()
    if camera.kind.startswith(("http", "whep")) and camera.bearer():
        return "the server refused the token"
    if not url.user and not url.has_secret_in_path:
        return "the server refused us without a user name or password"
    if len(url.user + (url.password or "")) > 100 and camera.kind.startswith("rtsp"):
        return "the server refused the user name or password (FFmpeg cuts both off at 127 characters in all)"
    rights = ", or this user may not view the stream" if status == 403 else ""
    return f"the server refused the user name or password{rights}"


def refusal(status: int, camera: Camera) -> SourceError:
    if status in (401, 403):
        return LoginRefused(_login_refused(status, camera))
    if status == 404:
        return SourceError(NOT_FOUND)
    otherwise = "the camera has a fault of its own; try restarting it" if status >= 500 else "the camera refuses this"
    return SourceError(f"{_BY_STATUS.get(status, otherwise)} ({status})")


def no_answer(camera: Camera) -> str:
    return f"no answer in time; if the camera or restreamer is only slow, raise its timeout from {camera.timeout:g} s"
