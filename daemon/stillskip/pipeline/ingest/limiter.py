"""Lets few of a process's cameras compute at once, and notices one that never finishes.

The kernel shares cores by thread. Hundreds of busy camera threads would leave none to the device or to HTTP.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_AT_ONCE = 2


@dataclass(eq=False)
class _Work:
    """One piece of work in progress."""

    run: int
    checks: int = 0


class DecodeLimiter:
    """A semaphore on decoding and scaling, which also detects a call that hangs."""

    def __init__(self) -> None:
        self._permits = threading.Semaphore(_AT_ONCE)
        self._working: set[_Work] = set()

    @contextmanager
    def watched(self, run: int) -> Iterator[None]:
        """Work that need not wait for a turn."""
        work = _Work(run)
        self._working.add(work)
        try:
            yield
        finally:
            self._working.discard(work)

    @contextmanager
    def take(self, run: int) -> Iterator[None]:
        with self._permits, self.watched(run):
            yield

    def stuck(self, checks: int) -> int | None:
        """A run whose same piece of work this method has now found more than `checks` times."""
        working = self._working.copy()
        for work in working:
            work.checks += 1
        return next((work.run for work in working if work.checks > checks), None)
