"""Runs the tower on a GPU: many cameras packed into one batch, padded to a size that a CUDA graph replays."""

from collections.abc import Sequence

import numpy as np
import torch
from stillskip_kernels.triton_attention import TILE, cached_attention

from stillskip.engine.batch import Inputs, Job, split_rows, to_device
from stillskip.models.tower import IS_PIXELS, SLOT, Tower


def bucket(tiles: int) -> int:
    """The next of 1, 2, ... 8, 10, 12, 14, 16, 20, 24, ...: padding wastes less than a fifth."""
    step = 1 << max(0, (tiles - 1).bit_length() - 3)
    return -(-tiles // step) * step


class _Bucket:
    """Fixed buffers for one batch size, and the graph that reads them."""

    def __init__(self, tower: Tower, tiles: int, pool: tuple[int, int] | None) -> None:
        self._tower = tower
        device = tower.precision.device
        self.inputs = Inputs(tower, tiles * TILE)
        self.tiles = torch.zeros(tiles, 3, dtype=torch.int64, device=device)
        self.patches = torch.full((tiles * TILE, IS_PIXELS + 1), -1, dtype=torch.int32, device=device)
        self._graph = None
        if pool is not None:
            self._forward()  # all padding, so no cache is touched: this compiles the kernels
            self._graph = torch.cuda.CUDAGraph()
            # Decoder threads use CUDA too, and must not break the capture.
            with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                self._rows = self._forward()

    def _forward(self) -> torch.Tensor:
        angles = self._tower.angles(self.patches)

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            return cached_attention(qkv, self.tiles, self.patches, angles, layer, windowed)

        return self._tower(self.inputs.pixels, self.patches, self.inputs.added, attend)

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
        tiles, patches = np.zeros(chosen.tiles.shape, np.int64), np.zeros(chosen.patches.shape, np.int32)
        patches[:, SLOT] = -1
        for job, start, end in zip(jobs, starts, starts[1:], strict=False):
            tiles[start // TILE : end // TILE] = job.cache.data_ptr(), job.grid.slots, job.grid.keys
            patches[start : start + len(job.patches)] = job.patches
        chosen.tiles.copy_(to_device(tiles, chosen.tiles.device))
        chosen.patches.copy_(to_device(patches, chosen.tiles.device))
        chosen.inputs.fill(jobs, starts)
        return split_rows(chosen.run(), jobs, starts, self._tower.per_cell)
