"""systemd's notification protocol: one datagram to a socket that it names. Without systemd, nothing.

The outcome of a reload goes the same way to `stillskip reload`, since a signal has no answer.
"""

import contextlib
import os
import signal
import socket

from stillskip.errors import ConfigError, StillskipError
from stillskip.redact import scrub
from stillskip.runtime.logs import log

PART_OF_UP = "STILLSKIP_PART_OF_UP"  # a variable of the processes that `up` starts. It is their systemd.
_FAILED = "reload failed in part"
_RELOAD_S = 80.0  # less than systemd allows


def _send(address: str, message: str) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
        out.setblocking(False)
        out.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def is_part_of_up() -> bool:
    return PART_OF_UP in os.environ


def notify(**fields: str | int) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        _send(address, "\n".join(f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items()))


class PartlyReloaded(ConfigError):
    """A reload failed after some of the file had taken effect."""


def reload_outcome(error: StillskipError | None) -> str:
    return _FAILED if isinstance(error, PartlyReloaded) else "reload refused; nothing was changed"


def report_reload(error: StillskipError | None) -> None:
    """To the log, and to whoever asked."""
    outcome = reload_outcome(error)
    if error:
        log.error(outcome, error=str(error))
    _send(f"@stillskip-reload-{os.getpid()}", scrub(f"{outcome}: {error}") if error else "")


def request_reload(pid: int, timeout_s: float = _RELOAD_S) -> None:
    """Returns once the process has applied its file."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as answers:
        answers.settimeout(timeout_s)
        try:
            answers.bind(f"\0stillskip-reload-{pid}")
            os.kill(pid, signal.SIGHUP)
            refusal = answers.recv(65536).decode(errors="replace")
        except OSError as error:
            raise StillskipError(f"cannot reload process {pid}: {error.strerror or 'it does not answer'}") from None
    if refusal:
        outcome, _, cause = refusal.partition(": ")
        raise PartlyReloaded(cause) if outcome == _FAILED else ConfigError(cause)


def watchdog_interval_s() -> float:
    """How often to report: at least four times per watchdog period."""
    return min(1.0, int(os.environ.get("WATCHDOG_USEC") or 4e6) / 4e6)
