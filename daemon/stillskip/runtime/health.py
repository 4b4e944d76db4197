"""A worker's or an archiver's health checks and metrics over HTTP."""

import hmac
import ipaddress
import os
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from stillskip.config import Settings
from stillskip.config.fields import read_secret
from stillskip.config.settings import host_and_port
from stillskip.errors import StillskipError

PART_OF_UP = "STILLSKIP_PART_OF_UP"  # a variable
Check = Callable[[], str | None]
"""What is wrong, if anything."""


def serve(settings: Settings, registry: CollectorRegistry, unhealthy: Check, unready: Check) -> None:
    """Until the process ends. Metrics name cameras, so beyond loopback, and under `up`, they need the token."""
    if settings.worker_http == "off":
        return
    host, port = host_and_port(settings.worker_http)
    token = read_secret("http_token", settings.http_token, settings.http_token_file)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def _may_read(self) -> bool:
            given = self.headers.get("Authorization", "").encode(errors="replace")
            on_loopback = ipaddress.ip_address(str(server.server_address[0])).is_loopback
            is_open = on_loopback and PART_OF_UP not in os.environ
            return is_open or (token is not None and hmac.compare_digest(given, f"Bearer {token}".encode()))

        def _answer(self) -> tuple[int, bytes]:
            path = self.path.partition("?")[0]
            if check := {"/healthz": unhealthy, "/readyz": unready}.get(path):
                return (503, problem.encode()) if (problem := check()) else (200, b"ok")
            if path != "/metrics":
                return 404, b"there are /healthz, /readyz and /metrics"
            return (200, generate_latest(registry)) if self._may_read() else (401, b"give http_token")

        def do_GET(self) -> None:
            status, body = self._answer()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            """A request may hold a token."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise StillskipError(f"cannot listen on {settings.worker_http}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
