"""Decides where one epoch's clips begin and end, and which of them are still."""

from dataclasses import dataclass

import numpy as np

from stillskip.pipeline.device.ops import Asking, Compare
from stillskip.pipeline.device.pruning import worth_keeping
from stillskip.pipeline.device.rows import RowPool, Rows
from stillskip.pipeline.messages import Rules, Stamp

FULL_RECORD_EVERY_S = 60.0
QUIET_STEPS = 4  # after this many steps without change, the next change is an event
# Shares of the cells. A flicker must not hide a large event behind it. But every event costs about two whole steps,
# so one that follows a flicker has to be larger than someone shifting their weight.
FLICKER_SHARE, LARGE_SHARE = 0.05, 0.25


@dataclass(frozen=True, slots=True)
class EncodedStep:
    """A step whose rows are in the pool."""

    stamps: tuple[Stamp, ...]
    rules: Rules
    shape: tuple[int, int]
    rows: Rows
    changed: np.ndarray  # bool [cells]: the detector reported a change
    fresh: bool = False
    dynamic: bool = False


@dataclass(frozen=True, slots=True)
class UnprunedClip:
    """A closed clip, whose rows are still on the device."""

    steps: list[EncodedStep]
    still: bool  # nothing has moved since a record that it may repeat


class ClipBuilder:
    """One run's open clip."""

    def __init__(self, pool: RowPool) -> None:
        self._pool = pool
        self.steps: list[EncodedStep] = []  # of the open clip
        # Adaptive mode: the picture that consumers will have, and which cells the detector has reported since.
        self._kept: Rows | None = None
        self._reported = np.zeros(0, bool)
        self._compared: Rows | None = None
        self._quiet = 0  # steps since something differed from it
        self._calm = 0  # steps since more than a flicker did
        self._base_pts: float | None = None  # of the record that a still record may repeat

    def forget_base(self) -> None:
        """The last full record may not have reached Redis, so the next must not refer to it."""
        self._base_pts = None

    def _cells_moved(self, step: EncodedStep) -> Asking[int]:
        compared, self._compared = self._compared, step.rows
        if self._kept is None:
            self._kept, self._reported = step.rows, step.changed
            return 0
        if step.rows is compared:
            return 0
        now, kept = step.rows.index, self._kept.index
        distances, renewed = np.zeros(len(now), np.float32), now != kept
        answer = yield Compare(now[renewed], kept[renewed])
        distances[renewed] = answer if isinstance(answer, np.ndarray) else np.nan
        reported = self._reported | step.changed
        if step.dynamic:
            distances[~step.changed] *= 0  # which leaves NaN as it is
        moved = worth_keeping(distances, reported, step.rules.adaptive_threshold)
        self._kept, self._reported = self._pool.table(np.where(moved, now, kept)), reported & ~moved
        return int(moved.sum())

    def add(self, step: EncodedStep) -> Asking[list[UnprunedClip]]:
        """The clips that `step` completes."""
        clips, onset, cells = [], False, len(step.changed)
        if step.rules.mode == "adaptive":
            moved = yield from self._cells_moved(step)
            active, large = moved > 0, moved > LARGE_SHARE * cells
            onset = (active and self._quiet >= QUIET_STEPS) or (large and self._calm >= QUIET_STEPS)
            if onset or self._overdue(step):
                clips += self.flush()
            self._quiet = 0 if active else self._quiet + 1
            self._calm = 0 if moved > FLICKER_SHARE * cells else self._calm + 1
            if active or self._overdue(step):
                self._base_pts = None
        self.steps.append(step)
        # The first step of an event goes out at once, and whole.
        return clips + (self.flush() if onset or len(self.steps) >= step.rules.steps else [])

    def _overdue(self, step: EncodedStep) -> bool:
        return self._base_pts is not None and step.stamps[0].pts - self._base_pts >= FULL_RECORD_EVERY_S - 1e-6

    def flush(self) -> list[UnprunedClip]:
        steps, self.steps = self.steps, []
        if not steps:
            return []
        still = self._base_pts is not None
        # Only a clip in which nothing moved may be repeated: others can end on a partly updated picture.
        if not still and self._quiet >= len(steps):
            self._base_pts = steps[0].stamps[0].pts
        return [UnprunedClip(steps, still)]
