"""The source for RTSP cameras, over TCP or UDP."""

import re
import socket
import ssl
from urllib.parse import urlsplit

import av.container

from stillskip.config import Camera
from stillskip.errors import LoginRefused, SourceError, TransportRefused
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import START_PATIENCE, network_options, open_target
from stillskip.pipeline.ingest.sources.ffmpeg_log import FfmpegLog, ffmpeg_log
from stillskip.pipeline.ingest.sources.refusals import refusal
from stillskip.redact import Url


def _challenges(url: Url, timeout_s: float) -> list[str]:
    """Asked for without a login, so it counts towards no lock-out, and the certificate does not matter."""
    place, secure = urlsplit(f"//{url.host}"), url.scheme == "rtsps"
    address = Url(url.scheme, "", None, url.host, "" if url.has_secret_in_path else url.rest).reveal()
    with socket.create_connection((place.hostname, place.port or (322 if secure else 554)), timeout_s) as plain:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(plain) if secure else plain as connection:
            connection.sendall(f"DESCRIBE {address} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n".encode())
            return re.findall(r"(?im)^WWW-Authenticate: *(Digest .*)", connection.recv(8192).decode("latin-1"))


def _unknown_algorithm(url: Url, timeout_s: float) -> str | None:
    """A Digest algorithm that the camera asks for, and that keeps FFmpeg from logging in."""
    try:
        challenges = _challenges(url, timeout_s)
    except (OSError, ValueError):
        return None
    # FFmpeg answers the last one.
    named = re.search(r'(?i)algorithm="?(SHA[\w-]{1,16})', challenges[-1]) if challenges else None
    return named[1].upper() if named else None


def _open(camera: Camera, gpu: int | None, transport: str, said: FfmpegLog) -> av.container.InputContainer:
    secure = camera.kind == "rtsps"
    chosen = network_options(camera, "rtsps,rtp,udp,tcp,tls,srtp" if secure else "rtsp,rtp,udp,tcp", tls=secure)
    # Discarded audio would restart the read timer for ever. A long probe only delays the first picture.
    chosen |= {"rtsp_transport": transport, "allowed_media_types": "video", "buffer_size": "4194304"}
    chosen |= {"timeout": str(int(START_PATIENCE * camera.timeout * 1e6)), "probesize": "32", "analyzeduration": "0"}
    chosen["correct_ts_overflow"] = "0"  # or a step back in time is taken for a 32-bit wrap
    if transport == "tcp":  # a camera drops packets too, and FFmpeg counts them only if it has a queue
        chosen |= {"reorder_queue_size": "2", "max_delay": "100000"}
    try:
        return open_target(camera, camera.url().reveal(), gpu, chosen, patience=1)
    except LoginRefused:
        if unknown := _unknown_algorithm(camera.url(), camera.timeout):
            cure = "set its RTSP authentication to MD5 alone"
            raise LoginRefused(f"the camera asks for {unknown} Digest, which FFmpeg lacks; {cure}") from None
        raise
    except TransportRefused:
        raise
    except SourceError:
        if "Nonmatching transport" in (logged := said.take()):
            raise TransportRefused("the camera refuses this transport") from None
        if not (status := re.search(r"method [A-Z_]+ failed: ([45]\d\d)", logged)):
            raise
    raise refusal(int(status[1]), camera)


def read_rtsp(feed: Feed) -> None:
    """If the camera refuses one transport, the other is tried."""
    camera = feed.camera
    with ffmpeg_log() as said:
        try:
            read_container(feed, lambda gpu: _open(camera, gpu, feed.transport, said), said=said)
            return
        except TransportRefused:
            if camera.kind == "rtsps" and feed.transport == "tcp":
                raise SourceError("the camera refuses video over TCP, and over UDP it would not be encrypted") from None
        refused, feed.transport = feed.transport, "udp" if feed.transport == "tcp" else "tcp"
        try:
            pictured_ns = feed.last_ns
            read_container(feed, lambda gpu: _open(camera, gpu, feed.transport, said), said=said)
        except SourceError as error:
            if feed.last_ns != pictured_ns:
                raise
            other, feed.transport = feed.transport, refused
            raise SourceError(f"the camera refuses transport {refused}, and {other} failed too: {error}") from None
