"""Chooses what goes into the next batch.

Cameras of a higher priority go first. Those of one priority share the tower by start-time fair queueing, counted in
patches. A step in which nothing changed costs nothing and never waits for a batch, so a busy camera cannot starve a
quiet one.

The turns of cameras that are being thinned go to the oldest of their steps. Otherwise small fidgets would all be
encoded, while the large steps of an entrance wait.
"""

import time
from collections import Counter
from collections.abc import Iterable

from stillskip.pipeline.device.camera_state import CameraState
from stillskip.pipeline.device.ops import Fetch

FETCH_BYTES = 128 * 2**20  # of rows in one batch's copy back, which is pinned memory that torch keeps
# Cameras that have waited so long get every other batch, so that the higher ones thin before the lower ones drop.
_OVERDUE_S = 1.5


class Scheduler:
    """The queue of cameras for the tower. A batch is larger than `max_patches` only if one step alone is."""

    def __init__(self, max_patches: int, row_bytes: int, pack_files: bool) -> None:
        self._max_patches = self._batch_patches = max_patches
        self._row_bytes, self._pack_files = row_bytes, pack_files
        self._clocks: Counter[int] = Counter()  # by priority
        self._gave_way = False  # the last batch went to the overdue

    def arrive(self, camera_state: CameraState) -> None:
        """It has work again. The time for which it had none gives it no credit."""
        camera_state.served = max(camera_state.served, self._clocks[camera_state.priority])

    def _in_order(self, costs: dict[CameraState, int]) -> list[CameraState]:
        highest, now_s = max(camera_state.priority for camera_state in costs), time.monotonic()
        overdue = [each for each in costs if each.priority < highest and now_s - each.waiting_since >= _OVERDUE_S]
        self._gave_way = bool(overdue) and not self._gave_way
        if self._gave_way:
            return sorted(overdue, key=lambda each: each.waiting_since)
        fair = sorted(costs, key=lambda each: (-each.priority, each.served + costs[each]))
        hurried = (each for each in fair if each.hurried_since is not None)
        oldest_first = iter(sorted(hurried, key=lambda each: (-each.priority, each.hurried_since)))
        return [each if each.hurried_since is None else next(oldest_first) for each in fair]

    def next_steps(self, cameras: Iterable[CameraState]) -> dict[CameraState, int]:
        """The cheapest claims that fit, with their costs."""
        costs = {camera_state: cost for camera_state in cameras if (cost := camera_state.cost)}
        chosen: dict[CameraState, int] = {}
        room = self._batch_patches
        for camera_state in self._in_order(costs) if costs else ():
            alone = not (camera_state.live or self._pack_files)
            if chosen and (alone or costs[camera_state] > room):
                break
            chosen[camera_state] = costs[camera_state]
            room -= costs[camera_state]
            if alone:
                break
        for priority in {camera_state.priority for camera_state in chosen}:
            least = min(camera_state.served for camera_state in costs if camera_state.priority == priority)
            self._clocks[priority] = max(self._clocks[priority], least)
        for camera_state, cost in chosen.items():
            camera_state.served += cost
        return chosen

    def next_ops(self, cameras: Iterable[CameraState]) -> list[CameraState]:
        """Every comparison, and the fetches that have waited longest and fit."""
        chosen, fetched_bytes = [], 0
        max_bytes = FETCH_BYTES * self._batch_patches // self._max_patches
        for camera_state in sorted(
            (camera_state for camera_state in cameras if camera_state.assembly.op),
            key=lambda camera_state: camera_state.assembly.asked_at,
        ):
            if isinstance(op := camera_state.assembly.op, Fetch):
                rows = len(op.index) + len(op.in_int8)  # all are gathered at their full size
                first, fetched_bytes = not fetched_bytes, fetched_bytes + rows * self._row_bytes
                if fetched_bytes > max_bytes and not first:
                    continue
            chosen.append(camera_state)
        return chosen

    def shrink(self) -> None:
        """A batch ran out of memory. Both its steps and its fetches are halved."""
        self._batch_patches //= 2

    def grow(self) -> None:
        """A batch did not."""
        self._batch_patches = min(self._max_patches, self._batch_patches + self._max_patches // 64)
