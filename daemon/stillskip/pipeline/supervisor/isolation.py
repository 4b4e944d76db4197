"""Finds the camera that keeps taking its ingest process down, by parting the suspects. Pure logic."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.runtime.retry import Backoff

SHARED = 0
"""The group of cameras that are not suspected. Any other group has one process to itself."""

FORGOTTEN_AFTER_S = 600.0
MOST_GROUPS = 16
_PARTS = 4
_SUSPECT_BACKOFF, _ISOLATED_BACKOFF = Backoff(0.1, 2.0), Backoff(0.5, 60.0)


@dataclass
class Standing:
    crashes: int = 0
    crashed_at_s: float = 0
    group: int = SHARED
    isolated: bool = False  # it is known to be the cause

    @property
    def delay_s(self) -> float:
        """Before it is started again."""
        return (_ISOLATED_BACKOFF if self.isolated else _SUSPECT_BACKOFF).delay_s(self.crashes)


class Isolation:
    def __init__(self) -> None:
        self._standings: dict[str, Standing] = {}
        self._groups = itertools.count(SHARED + 1)

    def standing(self, camera: str, now_s: float) -> Standing:
        standing = self._standings.get(camera)
        return standing if standing and now_s - standing.crashed_at_s < FORGOTTEN_AFTER_S else Standing()

    def forget(self, camera: str) -> None:
        self._standings.pop(camera, None)

    def crashed(self, suspects: Sequence[str], now_s: float) -> None:
        """One of `suspects` took a process down. A first crash may be chance, and changes nothing."""
        for camera in suspects:
            self._standings[camera] = standing = self.standing(camera, now_s)
            standing.crashes, standing.crashed_at_s = standing.crashes + 1, now_s
        repeated = [self._standings[camera] for camera in suspects if self._standings[camera].crashes > 1]
        if len(suspects) == len(repeated) == 1:
            repeated[0].isolated = True
        others = {self.standing(camera, now_s).group for camera in self._standings.keys() - suspects} - {SHARED}
        groups = [next(self._groups) for _ in range(min(_PARTS, MOST_GROUPS - len(others)))]
        for standing, group in zip(repeated, itertools.cycle(groups)):
            standing.group = group
