"""Runs the tower on a GPU: many cameras packed into one batch, padded to a size that a CUDA graph replays."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from stillskip_kernels.triton_attention import TILE, cached_attention
from stillskip_kernels.triton_gather import gather_rows

from stillskip.models.tower import COLUMNS, TABLE_ROW, Tower
from stillskip.pipeline.device.batch import BatchLayout, CellJob


def bucket(tiles: int) -> int:
    """The next of 1, 2, ... 8, 10, 12, 14, 16, 20, 24, ...: padding wastes less than a fifth."""
    step = 1 << max(0, (tiles - 1).bit_length() - 3)
    return math.ceil(tiles / step) * step


class _Bucket:
    """Fixed buffers for one batch size, and the graph that reads them."""

    def __init__(self, tower: Tower, tiles: int, pool: tuple[int, int] | None) -> None:
        self._tower = tower
        device = tower.precision.device
        self._tables = torch.zeros(4 * tiles, dtype=torch.int64, device=device)
        self._caches, self._positions = self._tables[: 3 * tiles].view(-1, 3), self._tables[3 * tiles :]
        self._patches = torch.full((tiles * TILE, COLUMNS), -1, dtype=torch.int32, device=device)
        self._pixels = torch.zeros(tiles * TILE, tower.patch_values, dtype=torch.uint8, device=device)
        self._graph = None
        if pool is not None:
            self._forward()  # all padding, so no cache is touched: this compiles the kernels
            self._graph = torch.cuda.CUDAGraph()
            # Another thread may free pinned memory meanwhile, which must not break the capture.
            with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                self._rows = self._forward()

    def _forward(self) -> torch.Tensor:
        tower, patches = self._tower, self._patches
        added = None
        if tower.spec.positions:
            added = patches.new_empty(len(patches), tower.hidden, dtype=tower.precision.dtype)
            gather_rows(self._positions, patches[:, TABLE_ROW], added)
        angles = tower.angles(patches)

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            return cached_attention(qkv, self._caches, patches, angles, layer, windowed)

        return tower(self._pixels, patches, added, attend)

    def run(self, pixels: torch.Tensor, patches: torch.Tensor, tables: torch.Tensor) -> torch.Tensor:
        for fixed, given in ((self._pixels, pixels), (self._patches, patches), (self._tables, tables)):
            fixed.copy_(given)
        if self._graph is None:
            return self._forward()
        self._graph.replay()
        return self._rows


class GraphRunner:
    """A `Runner` whose calls to the device are the same few, however many cameras are in a batch.

    Every graph is captured at the start. A capture in service would stall the device and take unbudgeted memory.
    """

    batch_patches = 16384

    def __init__(self, tower: Tower) -> None:
        self._tower = tower
        pool = torch.cuda.graph_pool_handle() if tower.precision.device.type == "cuda" else None
        # Largest first, so that the smaller ones fit in its memory.
        sizes = sorted({bucket(tiles + 1) for tiles in range(self.batch_patches // TILE)}, reverse=True)
        self._buckets = {tiles: _Bucket(tower, tiles, pool) for tiles in sizes}

    def cost(self, patches: int) -> int:
        return math.ceil((patches + self._tower.register_patches) / TILE) * TILE

    def lay_out(self, jobs: Sequence[CellJob]) -> BatchLayout:
        """A tile belongs to one camera. The tables give it the addresses of that camera's cache and positions."""
        counts = [math.ceil(len(job.patches) / TILE) for job in jobs]
        added = [0 if job.grid.added is None else job.grid.added.data_ptr() for job in jobs]
        owners = [
            (job.cache.data_ptr(), job.grid.slots, job.grid.keys, at) for job, at in zip(jobs, added, strict=True)
        ]
        tiles = np.zeros((bucket(sum(counts)), 4), np.int64)
        tiles[: sum(counts)] = np.repeat(np.array(owners, np.int64), counts, axis=0)
        starts = (np.cumsum([0, *counts[:-1]]) * TILE).tolist()
        return BatchLayout(jobs, starts, len(tiles) * TILE, np.concatenate([tiles[:, :3].ravel(), tiles[:, 3]]))

    def __call__(
        self, layout: BatchLayout, pixels: torch.Tensor, patches: torch.Tensor, tables: torch.Tensor
    ) -> torch.Tensor:
        tiles = layout.patches // TILE
        # Only one huge picture can be larger than every graph, and its kernels outlast their launches anyway.
        buffers = self._buckets.get(tiles) or _Bucket(self._tower, tiles, pool=None)
        return buffers.run(pixels, patches, tables)
