"""Runs the tower on a GPU: many cameras packed into one batch, padded to a size that a CUDA graph replays."""

from collections.abc import Sequence

import numpy as np
import torch
from stillskip_kernels.triton_attention import TILE, cached_attention
from stillskip_kernels.triton_gather import gather_patches

from stillskip.device.batch import Job, split_rows, to_device
from stillskip.models.tower import COLUMNS, PATCH_ROW, Tower


def bucket(tiles: int) -> int:
    """The next of 1, 2, ... 8, 10, 12, 14, 16, 20, 24, ...: padding wastes less than a fifth."""
    step = 1 << max(0, (tiles - 1).bit_length() - 3)
    return -(-tiles // step) * step


class _Bucket:
    """Fixed buffers for one batch size, and the graph that reads them."""

    def __init__(self, tower: Tower, tiles: int, pool: tuple[int, int] | None) -> None:
        self._tower = tower
        device = tower.precision.device
        self.tables = torch.zeros(7 * tiles, dtype=torch.int64, device=device)  # both in one upload
        self._caches, self._sources = self.tables[: 3 * tiles].view(-1, 3), self.tables[3 * tiles :].view(-1, 4)
        self.patches = torch.full((tiles * TILE, COLUMNS), -1, dtype=torch.int32, device=device)
        self._graph = None
        if pool is not None:
            self._forward()  # all padding, so no cache is touched: this compiles the kernels
            self._graph = torch.cuda.CUDAGraph()
            # Decoder threads use CUDA too, and must not break the capture.
            with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                self._rows = self._forward()

    def _forward(self) -> torch.Tensor:
        tower, patches = self._tower, self.patches
        pixels = patches.new_empty(len(patches), tower.patch_values, dtype=torch.uint8)
        added = (
            patches.new_empty(len(patches), tower.hidden, dtype=tower.precision.dtype) if tower.spec.positions else None
        )
        gather_patches(self._sources, patches[:, PATCH_ROW:], tower.family.patch, pixels, added)
        angles = tower.angles(patches)

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            return cached_attention(qkv, self._caches, patches, angles, layer, windowed)

        return tower(pixels, patches, added, attend)

    def run(self) -> torch.Tensor:
        if self._graph is None:
            return self._forward()
        self._graph.replay()
        return self._rows


class GraphRunner:
    """Like `TorchRunner`, but the rows that it returns are only valid until the next call."""

    batch_patches = 16384

    def __init__(self, tower: Tower) -> None:
        self._tower = tower
        self._pool = torch.cuda.graph_pool_handle() if tower.precision.device.type == "cuda" else None
        self._buckets: dict[int, _Bucket] = {}

    def _bucket(self, tiles: int) -> _Bucket:
        size = bucket(tiles)
        if size not in self._buckets:
            self._buckets[size] = _Bucket(self._tower, size, self._pool)
        return self._buckets[size]

    def capture(self) -> None:
        """Captures every usual size, largest first so that the smaller ones fit in its memory."""
        for tiles in range(self.batch_patches // TILE, 0, -1):
            self._bucket(tiles)

    def __call__(self, jobs: Sequence[Job]) -> list[torch.Tensor]:
        starts = np.cumsum([0, *(-(-len(job.patches) // TILE) * TILE for job in jobs)]).tolist()
        chosen = self._bucket(starts[-1] // TILE)
        patches = np.full(chosen.patches.shape, -1, np.int32)
        caches, sources = (np.zeros((len(patches) // TILE, columns), np.int64) for columns in (3, 4))
        for job, start, end in zip(jobs, starts, starts[1:], strict=False):
            grid, tiles = job.grid, slice(start // TILE, end // TILE)
            caches[tiles] = job.cache.data_ptr(), grid.slots, grid.keys
            sources[tiles] = (
                job.pixels.data_ptr(),
                *job.pixels.shape[1:3],
                0 if grid.added is None else grid.added.data_ptr(),
            )
            patches[start : start + len(job.patches)] = job.patches
        for target, table in (
            (chosen.tables, np.concatenate([caches.ravel(), sources.ravel()])),
            (chosen.patches, patches),
        ):
            target.copy_(to_device(table, target.device))
        return split_rows(chosen.run(), jobs, starts, self._tower.per_cell)
