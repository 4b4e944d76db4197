"""systemd's notification protocol: one datagram to a socket that it names. Without systemd, nothing."""

import contextlib
import os
import socket


def notify(**fields: str | int) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    message = "\n".join(f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items())
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
        out.setblocking(False)
        out.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_interval_s() -> float:
    """How often to report: at least four times per watchdog period."""
    return min(1.0, int(os.environ.get("WATCHDOG_USEC") or 4e6) / 4e6)
