"""Where alerts go. A sink is one file with a `Sink`, and an entry point in `stillskip.sinks`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from stillskip.records import AlertEvent

TIMEOUT_S = 10.0  # for one attempt
ALERTS = frozenset({"raised", "cleared", "changed", "offline"})


@dataclass(frozen=True)
class Failure:
    """Why a sink did not take a notification, and whether to try again."""

    problem: str
    retryable: bool
    unanswered: bool = False  # it was sent, and may have arrived


@dataclass(frozen=True)
class Notification:
    """An alert on its way to a sink. Its picture is fetched only if the sink wants it."""

    alert: AlertEvent
    fetch_picture: Callable[[], bytes | None] = lambda: None

    @cached_property
    def picture(self) -> bytes | None:
        return self.fetch_picture()


class Sink(Protocol):
    """A place that alerts are sent to."""

    address: str
    """It may hold secrets. Its place in a stream is kept under a digest of this."""
    shown: str
    """For logs."""
    alerts: frozenset[str]
    """Which of `ALERTS` it is for."""

    def send(self, message: Notification) -> Failure | None:
        """Any thread may call it. After a failure that may pass, it gets the message again."""
