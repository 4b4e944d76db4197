"""Blocking work that many requests need at once, and that none of them may wait long for."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from stillskip.errors import StillskipError

Value = TypeVar("Value")


class SingleFlight(Generic[Value]):
    """A fetch that runs on one thread at a time, however many ask. So a frozen Redis holds that thread, and no more."""

    def __init__(self, fetch: Callable[[], Value], wait_s: float, fresh_s: float = 0) -> None:
        """A value that is younger than `fresh_s` is not fetched again."""
        self._fetch, self._wait_s, self._fresh_s = fetch, wait_s, fresh_s
        self._value: Value | None = None
        self._flight: asyncio.Task[None] | None = None
        self._started_at = 0.0

    def _run(self) -> None:
        value = None
        with suppress(StillskipError):  # readiness reports that
            value = self._fetch()
        self._value = value

    async def get(self) -> Value | None:
        """The latest value, or None if that fetch failed. Nobody waits for a fetch that has already had its time."""
        if self._flight is None or (self._flight.done() and time.monotonic() - self._started_at >= self._fresh_s):
            self._started_at, self._flight = time.monotonic(), asyncio.create_task(asyncio.to_thread(self._run))
        await asyncio.wait([self._flight], timeout=max(0, self._started_at + self._wait_s - time.monotonic()))
        return self._value

    @property
    def overdue(self) -> bool:
        """After `get`: its value is an old one."""
        return self._flight is not None and not self._flight.done()
