"""How a reading loop waits: for Redis to come back, and for records to come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stillskip.coord.connection import REDIS_BACKOFF
from stillskip.errors import RedisUnavailable

log = logging.getLogger("stillskip")


class Waiting:
    def __init__(self, idle_s: float | None = None) -> None:
        self._idle_s = idle_s
        self._since: float | None = None
        self._failure: RedisUnavailable | None = None
        self._failures = 0

    def restart(self) -> None:
        self._since = time.monotonic()

    @property
    def timed_out(self) -> bool:
        """Nothing came for `idle_s`. If that is because Redis is away, this raises: an end would hide records."""
        if self._since is None:
            self.restart()
            return False
        timed_out = self._idle_s is not None and time.monotonic() - self._since > self._idle_s
        if timed_out and self._failure:
            raise self._failure
        return timed_out

    @contextmanager
    def through_outage(self) -> Iterator[None]:
        try:
            yield
        except RedisUnavailable as error:
            if self._failure is None:
                log.warning("%s; trying again", error)
            self._failure = error
            self._failures += 1
            time.sleep(REDIS_BACKOFF.delay_s(self._failures))
        else:
            self._failure, self._failures = None, 0
