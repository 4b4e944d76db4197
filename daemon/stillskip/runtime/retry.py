"""The one way to retry: after delays that double up to a limit, with jitter."""

import logging
import math
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stillskip.errors import RedisUnavailable, StillskipError

log = logging.getLogger("stillskip")  # not structlog's: a `Reader` in somebody else's program retries too
Errors = type[Exception] | tuple[type[Exception], ...]


@dataclass(frozen=True)
class Backoff:
    """A schedule of delays between attempts."""

    first_s: float
    max_s: float

    def delay_s(self, failures: int, jitter: float | None = None) -> float:
        """After this many failures in a row. `jitter`, in [0, 1], spreads out those that failed together."""
        doublings = min(max(failures - 1, 0), 32)
        jitter = random.random() if jitter is None else jitter
        return min(self.max_s, self.first_s * 2**doublings) * (1 - jitter / 4)


class Retry:
    """The failures in a row of one piece of work, and when its next attempt is due.

    A thread uses `attempt` or `wait`. Code that must not block calls `failed`, and waits in its own way.
    """

    def __init__(self, backoff: Backoff, stopping: threading.Event | None = None, camera: str | None = None) -> None:
        """`stopping` cuts a wait short. `camera` is for the log."""
        self._backoff, self._stopping = backoff, stopping or threading.Event()
        self._log_fields = {"camera": camera} if camera else {}
        self.failures, self.due_at_s = 0, -math.inf
        self.error: Exception | None = None  # of the last `attempt`

    def succeeded(self) -> None:
        self.failures, self.due_at_s, self.error = 0, -math.inf, None

    def failed(self, at_most_s: float = math.inf) -> float:
        """Counts a failure, and returns the seconds until the next attempt."""
        self.failures += 1
        delay_s = min(self._backoff.delay_s(self.failures), at_most_s)
        self.due_at_s = time.monotonic() + delay_s
        return delay_s

    def report(self, error: Exception) -> None:
        """Keeps it as `error`, and logs it unless it is the same kind as the last."""
        if not isinstance(error, StillskipError):
            log.error("an unexpected failure; trying again", exc_info=error, extra=self._log_fields)
        elif type(error) is not type(self.error):
            log.warning("%s; trying again", error, extra=self._log_fields)
        self.error = error

    def wait(self) -> bool:
        """Counts a failure, and sleeps until the next attempt. False if there is to be none."""
        return not self._stopping.wait(self.failed())

    @contextmanager
    def attempt(self, retryable: Errors = RedisUnavailable, fatal: Errors = ()) -> Iterator[None]:
        """The body of a loop. A retryable error is reported, and waited out."""
        try:
            yield
        except fatal:
            raise
        except retryable as error:
            self.report(error)
            self.wait()
        else:
            self.succeeded()
