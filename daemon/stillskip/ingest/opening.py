"""Opens a camera or file with the options that FFmpeg needs, and words its errors without their secrets."""

import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qsl

import av
import av.container

from stillskip import limits, redact
from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.ingest import srt
from stillskip.ingest.nvdec import nvdec

# A server may redirect, or hand over a playlist. Neither can lead FFmpeg to a local file or another protocol.
_PROTOCOLS = {
    "rtsp": "rtsp,rtp,udp,tcp",
    "rtsps": "rtsps,rtp,udp,tcp,tls,srtp",
    "http": "http,https,tcp,tls,crypto",
    "https": "https,tcp,tls,crypto",
    "rtmp": "rtmp,tcp",
    "rtmps": "rtmps,tcp,tls",
    "srt": "srt,udp,pipe",
    "file": "file,crypto",
}
_WEB_FORMATS = "mpjpeg,mjpeg,jpeg_pipe,hls,mpegts,mov,flv,live_flv,matroska,avi,h264,hevc,aac,mp3,ac3,eac3,webvtt"
DECODER_OPTIONS = {"max_pixels": str(limits.FRAME_PIXELS)}


def ca_file(camera: Camera) -> str:
    """Whether FFmpeg finds the system's authorities depends on its build, so it is always told."""
    if camera.ca_file is None:
        import certifi

        return ssl.get_default_verify_paths().cafile or certifi.where()
    if not os.access(camera.ca_file, os.R_OK):
        raise SourceError(f"cannot read ca_file {camera.ca_file}")
    return str(camera.ca_file)


def options(camera: Camera) -> dict[str, str]:
    kind = camera.kind
    # Without `correct_ts_overflow=0`, a step back in time is taken for a 32-bit wrap.
    chosen = {"protocol_whitelist": _PROTOCOLS[kind], "correct_ts_overflow": "0" if "rtsp" in kind else "1"}
    if "rtsp" in kind:
        # Discarded audio would restart the read timer for ever. A long probe only delays the first picture.
        chosen |= {"rtsp_transport": camera.transport, "allowed_media_types": "video", "buffer_size": "4194304"}
        chosen |= {"timeout": str(int(camera.timeout * 1e6)), "probesize": "32", "analyzeduration": "0"}
    elif kind in ("http", "https"):
        chosen |= {"format_whitelist": _WEB_FORMATS, "live_start_index": "-1", "analyzeduration": "500000"}
    elif camera.live:
        chosen |= {"analyzeduration": "1000000"}
    if kind in ("rtsps", "http", "https", "rtmps"):
        chosen |= {"tls_verify": "1", "ca_file": ca_file(camera)} if camera.tls_verify else {"tls_verify": "0"}
    return chosen


def explain(error: BaseException, camera: Camera) -> str:
    """PyAV's own message holds the whole URL, so only the error's kind is used."""
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        url = camera.url()
        hint = " (FFmpeg cuts both off at 127 characters in all)" if len(url.user + (url.password or "")) > 100 else ""
        return f"the server refused the user name or password{hint}"
    if isinstance(error, av.error.HTTPNotFoundError):
        return "the server has no stream at this path (404)"
    if isinstance(error, av.error.ExitError | TimeoutError):
        return f"no answer within the timeout of {camera.timeout:g} s"
    if camera.kind == "srt" and isinstance(error, av.error.InvalidDataError | EOFError):
        return "no SRT stream: the server is away, refused the stream id or passphrase, or ffmpeg lacks SRT"
    if isinstance(error, av.error.InvalidDataError):
        return (
            "no valid answer: the server is silent, or does not send video"
            if camera.live
            else "not a video file, or damaged"
        )
    if getattr(error, "errno", None) == errno.EIO and camera.live:
        verified = camera.kind.endswith("s") and camera.tls_verify
        tls = "its TLS certificate is not trusted (see ca_file and tls_verify), or " if verified else ""
        return f"cannot connect: {tls}the host is unknown or closed the connection"
    return str(getattr(error, "strerror", None) or type(error).__name__).lower()


def _target(camera: Camera) -> str:
    if not camera.live:
        if camera.path.is_dir() or not camera.path.exists():
            raise SourceError("a folder, not a file" if camera.path.is_dir() else "no such file")
        return f"file:{camera.path}"
    url = camera.url()
    for name, value in parse_qsl(url.rest.partition("?")[2]):
        if any(word in name.lower() for word in ("pass", "pwd", "token", "key", "secret")):
            redact.remember(value)
    return url.reveal()


def _open(camera: Camera, target: str, gpu: int | None, stack: ExitStack) -> av.container.InputContainer:
    # Segments come seconds apart, and opening means waiting for one.
    timeout_s = camera.timeout * (1 if "rtsp" in camera.kind else 3)
    timeout, accelerator = (2 * timeout_s, timeout_s) if camera.live else None, nvdec(gpu)
    try:
        return av.open(target, options=options(camera), timeout=timeout, hwaccel=accelerator, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError) as error:
        needs_relay = isinstance(error, av.error.ProtocolNotFoundError) and target.startswith("srt:")
        problem = explain(error, camera)
    except RuntimeError:  # the GPU has no decoder for this codec
        if accelerator is None:
            raise
        return _open(camera, target, None, stack)
    if needs_relay:
        return _open(camera, stack.enter_context(srt.relayed(target, timeout_s)), gpu, stack)
    raise SourceError(problem)  # outside the handler, so that the original is not chained


@contextmanager
def open_source(camera: Camera, gpu: int | None = None) -> Iterator[av.container.InputContainer]:
    with ExitStack() as stack, _open(camera, _target(camera), gpu, stack) as container:
        yield container
