"""The one lease: a key that names its holder, and expires unless the holder renews it.

A script that must check a lease in the same step as its write includes `LEASE_LUA`. All else uses `Lease`.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stillskip.coord.connection import Connection
from stillskip.errors import Conflict, RedisUnavailable
from stillskip.runtime import start_thread

LEASE_LUA = """
-- Takes or renews it. Returns the other holder, if there is one.
local function take_lease(key, holder, duration_ms)
  local present = redis.call('GET', key)
  if present and present ~= holder then
    -- After Redis's clock has stepped back, a dead holder's lease would last as long as the step.
    if redis.call('PTTL', key) > 2 * tonumber(duration_ms) then redis.call('PEXPIRE', key, duration_ms) end
    return present
  end
  redis.call('SET', key, holder, 'PX', duration_ms)
end
local function release_lease(key, holder)
  if redis.call('GET', key) == holder then redis.call('DEL', key) end
end
"""
# A full Redis grants them too. The key is the lease, and the arguments are the holder and the milliseconds.
_TAKE = f"#!lua flags=allow-oom{LEASE_LUA}return not take_lease(KEYS[1], ARGV[1], ARGV[2])"
_RENEW = (
    "#!lua flags=allow-oom\nreturn redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2])"
)
RELEASE = f"#!lua flags=allow-oom{LEASE_LUA}release_lease(KEYS[1], ARGV[1])"


class LeaseHeld(Conflict):
    """Another process has the lease."""


class Lease:
    """One holder's claim on a key."""

    def __init__(self, connection: Connection, key: str, duration_s: float, holder: str | None = None) -> None:
        self._connection, self.key, self._duration_s = connection, key, duration_s
        self.holder, self.duration_ms = holder or uuid.uuid4().hex, round(duration_s * 1000)

    def _run(self, text: str) -> bool:
        return bool(self._connection.run(text, [self.key], [self.holder, self.duration_ms]))

    def take(self) -> bool:
        """False if another holder has it."""
        return self._run(_TAKE)

    def check(self) -> None:
        """Renews it, or raises if it has run out, as for a process that was frozen. Call it just before a write."""
        if not self._run(_RENEW):
            raise LeaseHeld("another process has taken the work over; try again")

    def release(self) -> None:
        with suppress(RedisUnavailable):  # it then runs out
            self._run(RELEASE)

    @contextmanager
    def held(self, wait_s: float = 0) -> Iterator["Lease"]:
        """Keeps it renewed for the length of the block. Raises `LeaseHeld` if it is not free within `wait_s`."""
        deadline, done = time.monotonic() + wait_s, threading.Event()
        while not self.take():
            if time.monotonic() >= deadline:
                raise LeaseHeld("another process is working on it; try again")
            time.sleep(0.1)

        def keep_renewed() -> None:
            while not done.wait(self._duration_s / 4):
                with suppress(RedisUnavailable):
                    self._run(_RENEW)

        start_thread("lease", keep_renewed)
        try:
            yield self
        finally:
            done.set()
            self.release()
