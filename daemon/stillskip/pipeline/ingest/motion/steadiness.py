"""Tells steady movement, which may be thinned when the device is short, from the steps that tell an event."""

import math

import numpy as np

from stillskip.pipeline.ingest.motion.detector import SETTLED_SHARE

_RECENT_S = 2.0
_REACH = 0.25  # of the picture: movement so near other movement may be the same thing, or its shadow


class Steadiness:
    """One camera's recent movement."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._moved_at = np.full(shape, -math.inf)
        self._unsettled_at = -math.inf
        self._down, self._across = (
            (np.abs(np.arange(count)[:, None] - np.arange(count)) <= max(1, _REACH * count)).astype(np.float32)
            for count in shape
        )

    def _all_joined(self, moved: np.ndarray, known: np.ndarray) -> bool:
        """Whether every cell that moved is within reach of a `known` one, or of one that is."""
        while (apart := moved & ~known).any():
            if not (joining := apart & (self._down @ known @ self._across > 0)).any():
                return False
            known = known | joining
        return True

    def is_steady(self, moved: np.ndarray, seconds: float) -> bool:
        """Takes the next step's cells whose own pixels changed.

        It is not steady if the scene stirs after a rest, if something moves apart from all that did lately, or if
        nothing moves any more.
        """
        lately, stirs = seconds - self._moved_at <= _RECENT_S, False
        if moved.mean() > SETTLED_SHARE:
            stirs, self._unsettled_at = seconds - self._unsettled_at > _RECENT_S, seconds
        self._moved_at[moved] = seconds
        return not stirs and bool(moved.any()) and self._all_joined(moved, lately)
