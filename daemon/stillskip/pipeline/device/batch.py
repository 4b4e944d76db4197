"""A batch of cells from several cameras, and the runners that take it through the tower in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
from stillskip_kernels import x86
from stillskip_kernels.attention import PackedAttention, Part, Span, rotate

from stillskip.models.tower import COLUMNS, PATCH_ROW, SLOT, TABLE_ROW, WINDOW_END, WINDOW_START, AnyTower, Grid, Tower


@dataclass
class CellJob:
    """The cells of one step to recompute. `cache` holds the camera's keys and values, and is updated."""

    grid: Grid
    picture: np.ndarray  # uint8 [cells, patches in a cell, values in a patch]
    cells: np.ndarray
    cache: torch.Tensor
    only: np.ndarray | None = None  # bool [cells, patches in a cell], if not all of the cells' patches

    def __post_init__(self) -> None:
        self.cells = self.cells[np.argsort(self.grid.patches[self.cells, 0, SLOT])]
        # Register tokens sum up the whole picture, so they are recomputed with any cell.
        chosen = np.concatenate([self.cells, np.arange(self.grid.cells, len(self.grid.patches))])
        self.patches = self.grid.patches[chosen].reshape(-1, COLUMNS)
        if self.only is not None:
            self.patches = self.patches[self.only[self.cells].ravel()]
        # Where those that have pixels lie in the picture. They come first.
        self.numbers = self.patches[self.patches[:, PATCH_ROW] >= 0, TABLE_ROW]

    def spans(self, windowed: bool) -> list[Span]:
        if not windowed:
            return [(0, len(self.patches), 0, self.grid.keys)]
        _, firsts, counts = np.unique(self.patches[:, WINDOW_START], return_index=True, return_counts=True)
        windows = self.patches[firsts][:, [WINDOW_START, WINDOW_END]].tolist()
        return [(int(a), int(a + n), low, high) for a, n, (low, high) in zip(firsts, counts, windows, strict=True)]


@dataclass(frozen=True)
class BatchLayout:
    """Where each job's patches lie in a batch. What lies between them is padding."""

    jobs: Sequence[CellJob]
    starts: list[int]
    patches: int
    tables: np.ndarray  # int64: whatever else the runner needs on the device


class Runner(Protocol):
    """A way to take batches through the tower."""

    batch_patches: int

    def cost(self, patches: int) -> int:
        """The room that a job of so many patches takes up in a batch, with its registers and its padding."""

    def lay_out(self, jobs: Sequence[CellJob]) -> BatchLayout: ...

    def __call__(
        self, layout: BatchLayout, pixels: torch.Tensor, patches: torch.Tensor, tables: torch.Tensor
    ) -> torch.Tensor:
        """What the tower gives for the whole batch, valid until the next call."""


def _end_to_end(jobs: Sequence[CellJob]) -> BatchLayout:
    *starts, patches = np.cumsum([0, *(len(job.patches) for job in jobs)]).tolist()
    return BatchLayout(jobs, starts, patches, np.zeros(0, np.int64))


class WholeStepRunner:
    """A `Runner` for a tower without a cache, which needs nothing but pixels."""

    def __init__(self, tower: AnyTower) -> None:
        self._tower = tower
        self.batch_patches = 4096 if tower.precision.device.type == "cuda" else 256

    def cost(self, patches: int) -> int:
        return patches

    def lay_out(self, jobs: Sequence[CellJob]) -> BatchLayout:
        return _end_to_end(jobs)

    def __call__(
        self, layout: BatchLayout, pixels: torch.Tensor, patches: torch.Tensor, tables: torch.Tensor
    ) -> torch.Tensor:
        return self._tower(pixels)


class TorchRunner:
    """A `Runner` that calls attention once for each camera, unless there is a C kernel for it."""

    def __init__(self, tower: Tower) -> None:
        self._tower = tower
        # On a CPU, one dense frame of the default model: the products are at full rate, and more would only delay
        # quiet cameras.
        self.batch_patches = 4096 if tower.precision.device.type == "cuda" else 1024
        target = tower.precision.compiled
        self._attention = partial(x86.PackedAttention, target) if target else PackedAttention

    def cost(self, patches: int) -> int:
        return patches + self._tower.register_patches

    def lay_out(self, jobs: Sequence[CellJob]) -> BatchLayout:
        return _end_to_end(jobs)

    def __call__(
        self, layout: BatchLayout, pixels: torch.Tensor, patches: torch.Tensor, tables: torch.Tensor
    ) -> torch.Tensor:
        tower, placed = self._tower, list(zip(layout.jobs, layout.starts, strict=True))
        added = []
        for _, group in groupby(placed, key=lambda pair: id(pair[0].grid)):  # cameras of one size share a look-up
            alike = list(group)
            (first, start), (last, last_start) = alike[0], alike[-1]
            if first.grid.added is not None:
                added.append(
                    first.grid.added.index_select(0, patches[start : last_start + len(last.patches), TABLE_ROW])
                )
        slots, angles = patches[:, SLOT].long(), tower.angles(patches)
        attentions = {
            windowed: self._attention(
                [Part(start, start + len(job.patches), job.cache, job.spans(windowed)) for job, start in placed], slots
            )
            for windowed in {block.windowed for block in tower.blocks}
        }

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            if angles is not None:
                qkv[:, :2] = rotate(qkv[:, :2], *angles[:, None, None].chunk(2, -1))
            return attentions[windowed](qkv, layer)

        return tower(pixels, patches, torch.cat(added) if added else None, attend)
