"""Chooses what goes into the next batch.

Cameras share the tower by start-time fair queueing, counted in patches. A step in which nothing changed costs nothing
and never waits for a batch, so a busy camera cannot starve a quiet one.
"""

from collections.abc import Iterable

from stillskip.pipeline.device.camera_state import Lane
from stillskip.pipeline.device.ops import Fetch

FETCH_BYTES = 128 * 2**20  # of rows in one batch's copy back, which is pinned memory that torch keeps


class Scheduler:
    """The queue of lanes for the tower. A batch is larger than `most_patches` only if one step alone is."""

    def __init__(self, most_patches: int, row_bytes: int, pack_files: bool) -> None:
        self._most_patches = self._batch_patches = most_patches
        self._row_bytes, self._pack_files = row_bytes, pack_files
        self._clock = 0

    def arrive(self, lane: Lane) -> None:
        """It has work again. The time for which it had none gives it no credit."""
        lane.served = max(lane.served, self._clock)

    def next_steps(self, lanes: Iterable[Lane]) -> dict[Lane, int]:
        """The cheapest claims that fit, with their costs."""
        costs = {lane: cost for lane in lanes if (cost := lane.cost)}
        chosen: dict[Lane, int] = {}
        room = self._batch_patches
        for lane in sorted(costs, key=lambda lane: lane.served + costs[lane]):
            alone = not (lane.live or self._pack_files)
            if chosen and (alone or costs[lane] > room):
                break
            chosen[lane] = costs[lane]
            room -= costs[lane]
            if alone:
                break
        if chosen:
            self._clock = max(self._clock, min(lane.served for lane in costs))
        for lane, cost in chosen.items():
            lane.served += cost
        return chosen

    def next_questions(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Every comparison, and the fetches that have waited longest and fit."""
        chosen, fetched_bytes = [], 0
        most_bytes = FETCH_BYTES * self._batch_patches // self._most_patches
        for lane in sorted((lane for lane in lanes if lane.assembly.question), key=lambda lane: lane.assembly.asked_at):
            if isinstance(question := lane.assembly.question, Fetch):
                rows = len(question.index) + len(question.in_int8)  # all are gathered at their full size
                first, fetched_bytes = not fetched_bytes, fetched_bytes + rows * self._row_bytes
                if fetched_bytes > most_bytes and not first:
                    continue
            chosen.append(lane)
        return chosen

    def shrink(self) -> None:
        """A batch ran out of memory. Both its steps and its fetches are halved."""
        self._batch_patches //= 2

    def grow(self) -> None:
        """A batch did not."""
        self._batch_patches = min(self._most_patches, self._batch_patches + self._most_patches // 64)
