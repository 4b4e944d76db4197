"""How a reading loop waits: for Redis to come back, and for records to come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stillskip.errors import RedisUnavailable

log = logging.getLogger("stillskip")


class Patience:
    def __init__(self, idle_s: float | None = None) -> None:
        self._idle_s = idle_s
        self._since: float | None = None
        self._failure: RedisUnavailable | None = None

    def renew(self) -> None:
        self._since = time.monotonic()

    @property
    def over(self) -> bool:
        """Nothing came for `idle_s`. If that is because Redis is away, this raises: an end would hide records."""
        if self._since is None:
            self.renew()
            return False
        over = self._idle_s is not None and time.monotonic() - self._since > self._idle_s
        if over and self._failure:
            raise self._failure
        return over

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except RedisUnavailable as error:
            if self._failure is None:
                log.warning("%s; trying again", error)
            self._failure = error
            time.sleep(0.5)
        else:
            self._failure = None
