"""How a reading loop waits: for Redis to come back, and for records to come."""

import time

from stillskip.coord import REDIS_BACKOFF
from stillskip.runtime import Retry


class Waiting(Retry):
    """A reading loop's retries, and its limit on idle time."""

    def __init__(self, idle_s: float | None = None) -> None:
        super().__init__(REDIS_BACKOFF)
        self._idle_s = idle_s
        self._since: float | None = None

    def restart(self) -> None:
        self._since = time.monotonic()

    @property
    def timed_out(self) -> bool:
        """Nothing came for `idle_s`. If that is because Redis is away, this raises: an end would hide records."""
        if self._since is None:
            self.restart()
            return False
        timed_out = self._idle_s is not None and time.monotonic() - self._since > self._idle_s
        if timed_out and self.error:
            raise self.error
        return timed_out
