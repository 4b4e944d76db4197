"""Keeps this daemon's cameras in the set of names. In a Cluster that set has its own node, so it is written apart."""

import threading
from typing import Any

from stillskip.coord import CAMERAS, REDIS_BACKOFF, Command
from stillskip.errors import StillskipError
from stillskip.runtime import Retry


class CameraList:
    """A `CommandSource`."""

    key = CAMERAS

    def __init__(self) -> None:
        self.ended = threading.Event()
        self._waiting: set[str] = set()
        self._sent: set[str] = set()
        self._retry = Retry(REDIS_BACKOFF)

    @property
    def pending(self) -> bool:
        return bool(self._waiting) and not self._retry.failures

    def add(self, camera: str) -> None:
        self._waiting.add(camera)

    def due(self, now_s: float) -> bool:
        return bool(self._waiting) and now_s >= self._retry.due_at_s

    def command(self) -> Command:
        self._sent = self._waiting.copy()
        return ("SADD", CAMERAS, *self._sent)

    def settle(self, reply: Any) -> None:
        if isinstance(reply, StillskipError):  # the cameras' own writes report that
            self._retry.failed()
        else:
            self._waiting -= self._sent
            self._retry.succeeded()
