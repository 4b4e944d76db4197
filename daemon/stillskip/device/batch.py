"""Runs the tower once for the chosen cells of several cameras, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from stillskip_kernels import x86
from stillskip_kernels.attention import Span, cached_attention, rotate

from stillskip.models.tower import (
    COLUMNS,
    PATCH_COLUMN,
    PATCH_ROW,
    SLOT,
    TABLE_ROW,
    WINDOW_END,
    WINDOW_START,
    Grid,
    Tower,
)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """An upload from pinned memory does not wait for the work already queued on the device."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass
class Job:
    """Cells of one step to recompute. `cache` holds the camera's keys and values, and is updated."""

    grid: Grid
    pixels: torch.Tensor  # uint8 [frames, H, W, 3]
    cells: np.ndarray
    cache: torch.Tensor

    def __post_init__(self) -> None:
        self.cells = self.cells[np.argsort(self.grid.patches[self.cells, 0, SLOT])]
        # Register tokens sum up the whole picture, so they are recomputed with any cell.
        chosen = np.concatenate([self.cells, np.arange(self.grid.cells, len(self.grid.patches))])
        self.patches = self.grid.patches[chosen].reshape(-1, COLUMNS)

    def spans(self, windowed: bool) -> list[Span]:
        if not windowed:
            return [(0, len(self.patches), 0, self.grid.keys)]
        _, firsts, counts = np.unique(self.patches[:, WINDOW_START], return_index=True, return_counts=True)
        windows = self.patches[firsts][:, [WINDOW_START, WINDOW_END]].tolist()
        return [(int(a), int(a + n), low, high) for a, n, (low, high) in zip(firsts, counts, windows, strict=True)]


def _gather(tower: Tower, job: Job, patches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The job's pixels and added vectors. `patches` is `job.patches` on the device."""
    frames, height = job.pixels.shape[:2]
    side = tower.family.patch
    by_patch = job.pixels.view(frames, height // side, side, -1, side * 3).permute(1, 3, 0, 2, 4)
    pixels = by_patch[patches[:, PATCH_ROW], patches[:, PATCH_COLUMN]].flatten(1)
    return pixels, None if job.grid.added is None else job.grid.added[patches[:, TABLE_ROW]]


def split_rows(rows: torch.Tensor, jobs: Sequence[Job], starts: Sequence[int], per_cell: int) -> list[torch.Tensor]:
    return [
        rows[start // per_cell : start // per_cell + len(job.cells)] for job, start in zip(jobs, starts, strict=False)
    ]


class TorchRunner:
    # One dense frame of the default model. More would only delay quiet cameras: the products are at full rate.
    batch_patches = 1024

    def __init__(self, tower: Tower) -> None:
        self._tower = tower
        target = tower.precision.compiled
        self._attention = partial(x86.cached_attention, target) if target else cached_attention

    def __call__(self, jobs: Sequence[Job]) -> list[torch.Tensor]:
        """Per job, the rows of `job.cells`."""
        tower = self._tower
        starts = np.cumsum([0, *(len(job.patches) for job in jobs)]).tolist()
        patches = to_device(np.concatenate([job.patches for job in jobs]), tower.precision.device)
        pixels, tables = zip(
            *(_gather(tower, job, patches[starts[n] : starts[n + 1]]) for n, job in enumerate(jobs)), strict=True
        )
        added = None if tables[0] is None else torch.cat(tables)
        slots, angles = patches[:, SLOT].long(), tower.angles(patches)
        spans = {windowed: [job.spans(windowed) for job in jobs] for windowed in {b.windowed for b in tower.blocks}}

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            if angles is not None:
                qkv[:, :2] = rotate(qkv[:, :2], *angles[:, None, None].chunk(2, -1))
            out = qkv.new_empty(qkv[:, 0].shape)
            for n, job in enumerate(jobs):
                own = slice(starts[n], starts[n + 1])
                self._attention(qkv[own], job.cache[layer], slots[own], spans[windowed][n], out[own])
            return out

        return split_rows(tower(torch.cat(pixels), patches, added, attend), jobs, starts, tower.per_cell)
