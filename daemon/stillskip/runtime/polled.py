"""A value from Redis that HTTP replies need, and must not wait long for."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from stillskip.errors import StillskipError


class PolledValue:
    """A cache of something per camera.

    However many ask, one thread fetches it from Redis, and nobody waits long for it.
    """

    def __init__(self, names: Callable[[], list[str]], fetch: Callable[[list[str]], dict[str, Any]]) -> None:
        self._names, self._fetch = names, fetch
        self._values: dict[str, Any] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._fetched_at = 0.0

    def _refresh(self, names: list[str]) -> None:
        values: dict[str, Any] = {}
        with contextlib.suppress(StillskipError):  # readiness reports that
            values = self._fetch(names)
        self._values = values

    async def get(self) -> dict[str, Any]:
        if (self._fetching is None or self._fetching.done()) and time.monotonic() - self._fetched_at > 1.5:
            self._fetched_at = time.monotonic()
            self._fetching = asyncio.create_task(asyncio.to_thread(self._refresh, self._names()))
            await asyncio.wait([self._fetching], timeout=0.3)
        return self._values
