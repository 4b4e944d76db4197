"""Finds the camera that keeps crashing its ingest process, by splitting the suspects. Pure logic."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.runtime import Backoff

SHARED = 0
"""The group of cameras that are not suspected. Any other group has one process to itself."""

FORGOTTEN_AFTER_S = 600.0
MAX_GROUPS = 16
_PARTS = 4
_SUSPECT_BACKOFF, _ISOLATED_BACKOFF = Backoff(0.1, 2.0), Backoff(0.5, 60.0)


@dataclass
class CrashHistory:
    """A camera's recent crashes, and the group of processes that it runs in."""

    crashes: int = 0
    crashed_at_s: float = 0
    group: int = SHARED
    isolated: bool = False  # it is known to be the cause

    @property
    def delay_s(self) -> float:
        """Before it is started again."""
        return (_ISOLATED_BACKOFF if self.isolated else _SUSPECT_BACKOFF).delay_s(self.crashes)


class Isolation:
    """The search for the camera that causes crashes, by splitting the suspects among processes."""

    def __init__(self) -> None:
        self._histories: dict[str, CrashHistory] = {}
        self._groups = itertools.count(SHARED + 1)

    def history(self, camera: str, now_s: float) -> CrashHistory:
        history = self._histories.get(camera)
        return history if history and now_s - history.crashed_at_s < FORGOTTEN_AFTER_S else CrashHistory()

    def forget(self, camera: str) -> None:
        self._histories.pop(camera, None)

    def crashed(self, suspects: Sequence[str], now_s: float) -> None:
        """One of `suspects` took a process down. A first crash may be chance, and changes nothing."""
        for camera in suspects:
            self._histories[camera] = history = self.history(camera, now_s)
            history.crashes, history.crashed_at_s = history.crashes + 1, now_s
        repeated = [self._histories[camera] for camera in suspects if self._histories[camera].crashes > 1]
        if len(suspects) == len(repeated) == 1:
            repeated[0].isolated = True
        others = {self.history(camera, now_s).group for camera in self._histories.keys() - suspects} - {SHARED}
        groups = [next(self._groups) for _ in range(min(_PARTS, MAX_GROUPS - len(others)))]
        for history, group in zip(repeated, itertools.cycle(groups)):
            history.group = group
