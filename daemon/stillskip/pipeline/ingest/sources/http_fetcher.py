"""A camera's HTTP: logins, certificates, and a reply's body as a file that FFmpeg can read."""

import io
import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from functools import lru_cache

import av
import httpx2

from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.sources.ffmpeg import ca_file, network_options
from stillskip.pipeline.ingest.sources.refusals import BY_ERRNO, UNTRUSTED, no_answer, refusal
from stillskip.pipeline.ingest.timing.drift import WAITED_S
from stillskip.runtime import http_client

# Of a recording whose server cannot send parts. A longer one is read without seeking, and so is a camera that
# claims a huge length for a stream without an end.
_KEPT_BYTES = 2**30
_LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option, which Python names only from 3.12


# These are lists of other things to open, and not video.
_POINTERS = {"concat", "dash", "imf", "image2", "lavfi", "rtp", "rtsp", "sap", "sdp", "vobsub"}
_WEB_FORMATS = ",".join(sorted(av.formats_available - _POINTERS))


class NotHttp(SourceError):
    """The reply breaks the protocol. FFmpeg's own client may yet make sense of it."""


@lru_cache(16)
def _trust(authorities: str | None, changed_ns: int, legacy: bool) -> ssl.SSLContext:
    """Shared, since one takes a megabyte."""
    context = ssl.create_default_context(cafile=authorities)
    if authorities is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if legacy:
        context.set_ciphers("ALL:!aNULL:!eNULL:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.options |= _LEGACY_SERVER_CONNECT
    return context


def trust(camera: Camera) -> ssl.SSLContext:
    try:
        path = ca_file(camera) if camera.tls_verify else None
        return _trust(path, os.stat(path).st_mtime_ns if path else 0, camera.tls_legacy)
    except OSError:
        raise SourceError(f"ca_file {camera.ca_file} holds no certificate in PEM form") from None


def failure(error: BaseException, camera: Camera) -> SourceError:
    cause = http_client.root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        is_weak = "weak" in cause.verify_message and not camera.tls_legacy
        return SourceError("its TLS certificate is too weak; tls_legacy = true allows it" if is_weak else UNTRUSTED)
    if isinstance(error, httpx2.TimeoutException | TimeoutError):
        return SourceError(no_answer(camera))
    if isinstance(cause, ssl.SSLError) and isinstance(error, httpx2.ConnectError):
        if camera.tls_legacy or cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return SourceError("no TLS connection could be agreed; check the port, or try it without TLS")
        return SourceError("it may have only old TLS versions or ciphers; tls_legacy = true allows those")
    if (number := getattr(cause, "errno", None)) in BY_ERRNO and not isinstance(cause, ssl.SSLError):
        return SourceError(BY_ERRNO[number])
    if isinstance(error, httpx2.RemoteProtocolError):
        return NotHttp("the server closed the connection, or does not speak HTTP")
    return SourceError(f"cannot connect: {http_client.describe_error(error).lower()}")


class Body:
    """The body of an HTTP reply, as a file.

    It never raises, since FFmpeg calls it. A failure reads as the end, and is kept in `fetcher.problem`.
    """

    def __init__(self, fetcher: "Fetcher", reply: httpx2.Response) -> None:
        self._fetcher, self._reply, self._chunks, self._buffer = fetcher, reply, reply.iter_bytes(), b""
        self.url, self.type = str(reply.url), reply.headers.get("Content-Type", "").lower()
        length = "" if "Content-Encoding" in reply.headers else reply.headers.get("Content-Length", "")
        self.length = int(length) if length.isdigit() else None
        self.has_parts = reply.headers.get("Accept-Ranges") == "bytes"
        self.is_part = reply.status_code == 206
        self.waits = 0  # how often the next bytes had yet to come

    def _more(self) -> bytes:
        socket_empty = not self._reply.extensions["network_stream"].get_extra_info("is_readable")
        asked_s = time.monotonic()
        try:
            chunk = next(self._chunks, b"")
        except httpx2.HTTPError as error:
            self._fetcher.problem, chunk = failure(error, self._fetcher.camera), b""
        self.waits += socket_empty and time.monotonic() - asked_s > WAITED_S  # the client has a buffer too
        return chunk

    def peek(self, count: int) -> bytes:
        """At least so many bytes from the start, unless there are fewer."""
        parts, size = [self._buffer], len(self._buffer)
        while size < count and (chunk := self._more()):
            parts.append(chunk)
            size += len(chunk)
        self._buffer = b"".join(parts)
        return self._buffer

    def read(self, count: int) -> bytes:
        """Waits only if it has nothing."""
        data = self._buffer or self._more()
        self._buffer = data[count:]
        return data[:count]

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: self.read(2**24), b"")

    def close(self) -> None:
        self._reply.close()


class Fetcher:
    """One camera's HTTP client.

    Whatever `http_proxy` says, it goes to the camera directly. The login goes to the camera's own address alone.
    """

    def __init__(self, camera: Camera) -> None:
        self.camera, self._login, self._token = camera, camera.url(), camera.bearer()
        self.url = http_client.address(self._login)
        self.problem: SourceError | None = None
        self._auth: httpx2.Auth | None = None
        self._client = httpx2.Client(
            headers={"User-Agent": "stillskip", "Accept-Encoding": "identity"},
            verify=trust(camera),
            timeout=3 * camera.timeout,
            trust_env=False,
            follow_redirects=True,
            event_hooks={"request": [self._check_scheme]},
        )

    def _check_scheme(self, request: httpx2.Request) -> None:
        if request.url.scheme not in ("https", self.camera.kind):
            raise SourceError(f"the server leads on to a {request.url.scheme[:8]}: address, which is not followed")

    def _send(self, url: str, headers: dict[str, str]) -> httpx2.Response:
        request = self._client.build_request("GET", url, headers=headers)
        ours = request.url.netloc == httpx2.URL(self.url).netloc
        if ours and self._token:
            request.headers["Authorization"] = f"Bearer {self._token.strip()}"
        reply = self._client.send(request, stream=True, auth=self._auth if ours else None)
        if reply.status_code == 401 and ours and self._auth is None and self._login.user:
            kind = httpx2.DigestAuth if "digest" in reply.headers.get("WWW-Authenticate", "").lower() else None
            password = (self._login.password or "").encode(errors="surrogateescape")
            self._auth = (kind or httpx2.BasicAuth)(self._login.user, password)
            reply.close()
            return self._send(url, headers)
        return reply

    def get(self, url: str, first: int = 0, end: int | None = None) -> Body:
        """From the byte `first`, up to `end`."""
        headers = {"Range": f"bytes={first}-{'' if end is None else end - 1}"} if first or end else {}
        try:
            reply = self._send(url, headers)
        except (httpx2.HTTPError, httpx2.InvalidURL, NotImplementedError) as error:
            raise failure(error, self.camera) from None
        if reply.is_success:
            return Body(self, reply)
        reply.close()
        raise refusal(reply.status_code, self.camera)

    def close(self) -> None:
        self._client.close()


class RemoteFile(io.RawIOBase):
    """A recording that can be read from anywhere: by asking for parts, or else by keeping what has come."""

    def __init__(self, fetcher: Fetcher, body: Body) -> None:
        self._fetcher, self._body, self._length = fetcher, body, body.length or 0
        self._position = self._received = 0
        self._kept = None if body.has_parts else tempfile.TemporaryFile()  # noqa: SIM115 (closed with this file)

    @staticmethod
    def fits(body: Body) -> bool:
        return body.length is not None and (body.has_parts or body.length <= _KEPT_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):  # FFmpeg's way of asking for the size
            return self._length
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def _read(self, count: int) -> bytes:
        if self._kept:
            while self._received <= self._position and (data := self._body.read(2**20)):
                self._received += os.pwrite(self._kept.fileno(), data, self._received)
            return os.pread(self._kept.fileno(), count, self._position)
        if self._position != self._received:
            self._body.close()
            self._body = self._fetcher.get(self._body.url, self._position)
            if self._position and not self._body.is_part:
                raise SourceError("the server offers parts of the recording, but does not send them")
        data = self._body.read(count)
        self._received = self._position + len(data)
        return data

    def read(self, count: int = -1) -> bytes:
        try:
            data = self._read(count) if self._position < self._length else b""
        except SourceError as error:
            self._fetcher.problem, data = error, b""
        except OSError as error:
            self._fetcher.problem, data = SourceError(f"cannot keep the recording on disk: {error.strerror}"), b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self._body.close()
        if self._kept:
            self._kept.close()


def http_options(camera: Camera) -> dict[str, str]:
    """For FFmpeg."""
    protocols = "https,tcp,tls,crypto" if camera.kind == "https" else "http,https,tcp,tls,crypto"
    chosen = network_options(camera, protocols, tls=True)
    return chosen | {"format_whitelist": _WEB_FORMATS, "live_start_index": "-1", "analyzeduration": "500000"}
