"""Finds out why an RTSP camera refused a login that may be right."""

import re
import socket
import ssl
from urllib.parse import urlsplit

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


def unknown_algorithm(url: Url, timeout_s: float) -> str | None:
    """A Digest algorithm that the camera asks for, and that keeps FFmpeg from logging in."""
    try:
        challenges = _challenges(url, timeout_s)
    except (OSError, ValueError):
        return None
    # FFmpeg answers the last one.
    named = re.search(r'(?i)algorithm="?(SHA[\w-]{1,16})', challenges[-1]) if challenges else None
    return named[1].upper() if named else None
