"""The budget for what the device holds for cameras: their rows and their caches.

A camera cannot do without its rows, but it can without a cache. So rows are never refused, and caches have what they
leave of the budget.
"""

import math
import time

import torch
from stillskip_kernels.chunks import ChunkedRows

from stillskip.models.precision import free_memory
from stillskip.models.tower import AnyTower
from stillskip.pipeline.device.caches import Cache, CachePool
from stillskip.pipeline.device.rows import RowPool
from stillskip.runtime import log

# Of the memory that is free once the tower is loaded.
_CAMERA_SHARE, _DECODER_SHARE = 0.6, 0.15
_SPARE_SHARE = 0.1  # stays free for batches when the budget is restored
_CHUNKS_IN_BUDGET, _MAX_CHUNK_BYTES, _LEAST_CHUNK_ROWS = 128, 256 * 2**20, 256
_CUT_EVERY_S, _TRIM_EVERY_S = 5.0, 60.0


def decoder_bytes(device: torch.device) -> int:
    """What NVDEC may use. Call it once the tower is loaded."""
    return int(free_memory(device) * _DECODER_SHARE) if device.type == "cuda" else 0


class DeviceMemory:
    """The pools of rows and of caches, under one budget. A shortage lowers it until the memory is free again."""

    def __init__(self, tower: AnyTower, row_dtype: torch.dtype, limit_bytes: int | None) -> None:
        """There are no caches before `open_budget`."""
        device = tower.precision.device
        self._device, self._given_bytes = device, limit_bytes
        chunk_bytes = min((limit_bytes or free_memory(device)) // _CHUNKS_IN_BUDGET, _MAX_CHUNK_BYTES)

        def pool(width: int, dtype: torch.dtype) -> RowPool:
            chunk_rows = max(chunk_bytes // (width * dtype.itemsize), _LEAST_CHUNK_ROWS)
            return RowPool(ChunkedRows(width, dtype, device, chunk_rows))

        self.rows = pool(tower.family.width, row_dtype)
        # Each patch's latest output, so that a cell's row can be made again when only some of its patches are.
        self.outputs = pool(tower.hidden, tower.precision.cache) if tower.family.by_patch else None
        self._pools = [self.rows, *([self.outputs] if self.outputs else [])]
        self.caches = CachePool(tower.cache_dtype, device)
        self.limit_bytes = self.budget_bytes = self._spare_bytes = 0
        self._cut_at, self._trimmed_at = -math.inf, time.monotonic()
        self._short = False  # since the last `review`

    def open_budget(self) -> None:
        """Call it once the tower has run, and so holds all that it needs."""
        free = free_memory(self._device)
        self.limit_bytes = int(free * _CAMERA_SHARE) if self._given_bytes is None else self._given_bytes
        self.budget_bytes, self._spare_bytes = self.limit_bytes, int(free * _SPARE_SHARE)

    @property
    def held_bytes(self) -> int:
        return sum(pool.held_bytes for pool in self._pools) + self.caches.held_bytes

    def take_cache(self, shape: tuple[int, ...]) -> Cache | None:
        """None while the budget is used up."""
        return self.caches.take(shape, self.budget_bytes - self.held_bytes)

    def trim(self, to_least: bool = False) -> None:
        for pool in self._pools:
            pool.trim(to_least)

    def _return_to_card(self) -> None:
        """torch would keep what was freed, and neither blocks of another size nor other processes could use it."""
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def fit_budget(self) -> None:
        """Evicts caches to make room for rows. Call it between batches."""
        before = self.held_bytes
        while self.held_bytes > self.budget_bytes and self.caches.held_bytes:
            self.caches.evict()
        if self.held_bytes < before:
            self._return_to_card()

    def note_shortage(self) -> None:
        """A batch ran out of memory. One shortage fails many, so the budget is not cut for each."""
        self._short = True
        if time.monotonic() - self._cut_at < _CUT_EVERY_S:
            return
        self._cut_at, self.budget_bytes = time.monotonic(), min(self.budget_bytes, self.held_bytes) * 3 // 4
        log.error("out of device memory: shedding load", cache_bytes=self.budget_bytes)
        self.trim(to_least=True)
        self.fit_budget()
        self._return_to_card()

    def review(self) -> None:
        """Restores the budget as far as memory is free, and gives idle rows back. Call it a few times a second."""
        short, self._short = self._short, False
        if self.budget_bytes < self.limit_bytes and not short:
            affordable = self.held_bytes + free_memory(self._device) - self._spare_bytes
            self.budget_bytes = min(self.limit_bytes, max(self.budget_bytes, affordable))
        if time.monotonic() - self._trimmed_at >= _TRIM_EVERY_S:
            self._trimmed_at, before = time.monotonic(), self.held_bytes
            self.trim()
            if self.held_bytes < before:
                self._return_to_card()
