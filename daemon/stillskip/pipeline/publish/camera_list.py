"""Keeps this daemon's cameras in the set of names. In a Cluster that set has its own node, so it is written apart."""

import math
import threading
import time
from typing import Any

from stillskip.coord.connection import REDIS_BACKOFF, Command
from stillskip.coord.keys import CAMERAS
from stillskip.errors import StillskipError


class Listing:
    """A `Conversation`."""

    key = CAMERAS

    def __init__(self) -> None:
        self.ended = threading.Event()
        self._waiting: set[str] = set()
        self._sent: set[str] = set()
        self._failures, self._retry_at = 0, -math.inf

    @property
    def pending(self) -> bool:
        return bool(self._waiting) and not self._failures

    def add(self, camera: str) -> None:
        self._waiting.add(camera)

    def due(self, now_s: float) -> bool:
        return bool(self._waiting) and now_s >= self._retry_at

    def command(self) -> Command:
        self._sent = self._waiting.copy()
        return ("SADD", CAMERAS, *self._sent)

    def settle(self, reply: Any) -> None:
        if isinstance(reply, StillskipError):  # the cameras' own writes report that
            self._failures += 1
            self._retry_at = time.monotonic() + REDIS_BACKOFF.delay_s(self._failures)
        else:
            self._waiting -= self._sent
            self._failures = 0
