"""Opens a camera or file with the options that FFmpeg needs, and words its errors without their secrets."""

import errno
import os
import ssl
from pathlib import Path
from typing import Any

import av
import av.container

from stillskip.config import Camera
from stillskip.errors import LoginRefused, SourceError, TransportRefused
from stillskip.pipeline.ingest import nvdec
from stillskip.pipeline.ingest.sources.refusals import BY_ERRNO, UNTRUSTED, no_answer, refusal

START_PATIENCE = 4  # timeouts. A restreamer connects to its own source only when it is asked for the stream.
# For the rest of each hundred, FFmpeg keeps no status but in its log.
_STATUSES: dict[type, int] = {
    av.error.HTTPBadRequestError: 400,
    av.error.HTTPUnauthorizedError: 401,
    av.error.HTTPForbiddenError: 403,
    av.error.HTTPNotFoundError: 404,
    av.error.HTTPOtherClientError: 499,
    av.error.HTTPServerError: 500,
}


def ca_file(camera: Camera) -> str:
    """Whether FFmpeg finds the system's authorities depends on its build, so it is always told."""
    if camera.ca_file is None:
        import certifi

        return ssl.get_default_verify_paths().cafile or certifi.where()
    if not os.access(camera.ca_file, os.R_OK):
        raise SourceError(f"cannot read ca_file {camera.ca_file}")
    return str(camera.ca_file)


def network_options(camera: Camera, protocols: str, tls: bool = False) -> dict[str, str]:
    """A server may redirect, or hand over a playlist. That can lead FFmpeg to `protocols`, and nowhere else."""
    chosen = {"protocol_whitelist": protocols, "analyzeduration": "1000000"}
    if tls:
        chosen |= {"tls_verify": "1", "ca_file": ca_file(camera)} if camera.tls_verify else {"tls_verify": "0"}
    return chosen


def _explain_webcam(number: int | None) -> str:
    return {
        errno.ENOENT: "no such device; is the webcam plugged in?",
        errno.EACCES: "no right to the device; add this user to the group video",
        errno.EPERM: "no right to the device; add this user to the group video",
        errno.EBUSY: "another program is using the webcam",
    }.get(number or 0, "the device gives no video; a webcam has several, so try the one with the lowest number")


def explain(error: BaseException, camera: Camera) -> str:
    """PyAV's own message holds the whole URL, so only the error's kind is used."""
    number = getattr(error, "errno", None)
    if status := _STATUSES.get(type(error)):
        return str(refusal(status, camera))
    if isinstance(error, av.error.ExitError | TimeoutError):
        return no_answer(camera)
    if camera.live and number in BY_ERRNO:
        return BY_ERRNO[number]
    if camera.kind == "webcam":
        return _explain_webcam(number)
    if camera.kind == "srt" and isinstance(error, av.error.InvalidDataError | EOFError):
        return "no SRT stream: the server is away, refused the stream id or passphrase, or ffmpeg lacks SRT"
    if isinstance(error, av.error.PatchWelcomeError | av.error.DecoderNotFoundError):
        return "FFmpeg cannot read this kind of video; have it sent or saved as H.264 or H.265"
    if isinstance(error, av.error.InvalidDataError | EOFError) or number == errno.EINVAL:
        if not camera.live:
            return "not a video file, or damaged"
        if number == errno.EINVAL:
            return "what the server offers is not video, or leads to another protocol; give the stream's own URL"
        return "no valid answer: the server is silent, or does not send video; check the port, or raise timeout"
    if number == errno.EIO and camera.live:
        tls = f"{UNTRUSTED}, or " if camera.kind.endswith("s") and camera.tls_verify else ""
        return f"cannot connect: {tls}the host is unknown or closed the connection"
    return str(getattr(error, "strerror", None) or "it cannot be read").lower()


def _refusal(error: BaseException, camera: Camera) -> SourceError:
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return LoginRefused(explain(error, camera))
    if getattr(error, "errno", None) == errno.EPROTONOSUPPORT:
        return TransportRefused("the camera refuses this transport")
    return SourceError(explain(error, camera))


def open_target(
    camera: Camera, target: Any, gpu: int | None, chosen: dict[str, str], patience: int = 3, **more: Any
) -> av.container.InputContainer:
    """`target` is a URL or a file object, and `more` goes to `av.open`.

    A read may take `patience` times the camera's timeout: segments come seconds apart, and opening waits for one.
    """
    timeout_s = camera.timeout * patience
    timeout = (max(2 * timeout_s, START_PATIENCE * camera.timeout), timeout_s) if camera.live else None
    accelerator = None if gpu is None else nvdec.accelerator(gpu)
    try:
        return av.open(
            target, "r", options=chosen, timeout=timeout, hwaccel=accelerator, metadata_errors="ignore", **more
        )
    except (av.FFmpegError, OSError, ValueError) as error:
        problem = _refusal(error, camera)
    except RuntimeError:  # the GPU has no decoder for this codec
        if accelerator is None:
            raise
        return open_target(camera, target, None, chosen, patience, **more)
    raise problem  # outside the handler, so that the original is not chained


def open_file(camera: Camera, path: Path, gpu: int | None = None) -> av.container.InputContainer:
    if not path.exists():
        raise SourceError("no such file")
    return open_target(camera, f"file:{path}", gpu, {"protocol_whitelist": "file,crypto"})
