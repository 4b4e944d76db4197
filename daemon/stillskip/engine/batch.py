"""Runs the tower once for the chosen cells of several cameras, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from stillskip_kernels.attention import Span, cached_attention, rotate

from stillskip.models.tower import SLOT, WINDOW_END, WINDOW_START, Grid, Tower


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
        self._all = np.r_[self.cells, self.grid.cells : len(self.grid.patches)]
        self.patches = self.grid.patches[self._all].reshape(-1, self.grid.patches.shape[-1])

    @cached_property
    def _indices(self) -> torch.Tensor:
        return to_device(np.stack([self._all, *np.divmod(self._all, self.grid.columns)]), self.pixels.device)

    @property
    def index(self) -> torch.Tensor:
        """`cells`, on the device."""
        return self._indices[0, : len(self.cells)]

    def gather(self, tower: Tower, pixels: torch.Tensor, added: torch.Tensor | None) -> None:
        """Writes the tower's inputs for this job at the start of the two buffers."""
        chosen = tower.by_cell(self.pixels)[tuple(self._indices[1:, : len(self.cells)])]
        pixels[: len(self.cells) * tower.per_cell].view(chosen.shape).copy_(chosen)
        if added is not None and self.grid.added is not None:
            target = added[: len(self.patches)].view(-1, *self.grid.added.shape[1:])
            torch.index_select(self.grid.added, 0, self._indices[0], out=target)

    def spans(self, windowed: bool) -> list[Span]:
        if not windowed:
            return [(0, len(self.patches), 0, self.grid.keys)]
        _, firsts, counts = np.unique(self.patches[:, WINDOW_START], return_index=True, return_counts=True)
        windows = self.patches[firsts][:, [WINDOW_START, WINDOW_END]].tolist()
        return [(int(a), int(a + n), low, high) for a, n, (low, high) in zip(firsts, counts, windows, strict=True)]


class Inputs:
    """Buffers for `tokens` patches."""

    def __init__(self, tower: Tower, tokens: int) -> None:
        self._tower = tower
        device, dtype = tower.precision.device, tower.precision.dtype
        self.pixels = torch.zeros(tokens, tower.patch_values, dtype=torch.uint8, device=device)
        self.added = torch.zeros(tokens, tower.hidden, dtype=dtype, device=device) if tower.spec.positions else None

    def fill(self, jobs: Sequence[Job], starts: Sequence[int]) -> None:
        for job, start in zip(jobs, starts, strict=False):
            job.gather(self._tower, self.pixels[start:], None if self.added is None else self.added[start:])


def split_rows(rows: torch.Tensor, jobs: Sequence[Job], starts: Sequence[int], per_cell: int) -> list[torch.Tensor]:
    return [rows[start // per_cell :][: len(job.cells)] for job, start in zip(jobs, starts, strict=False)]


class TorchRunner:
    # One dense frame of the default model. More would only delay quiet cameras: the products are at full rate.
    batch_patches = 1024

    def __init__(self, tower: Tower) -> None:
        self._tower = tower

    def __call__(self, jobs: Sequence[Job]) -> list[torch.Tensor]:
        """Per job, the rows of `job.cells`."""
        tower = self._tower
        starts = np.cumsum([0, *(len(job.patches) for job in jobs)]).tolist()
        inputs = Inputs(tower, starts[-1])
        inputs.fill(jobs, starts)
        patches = to_device(np.concatenate([job.patches for job in jobs]), tower.precision.device)
        slots, angles = patches[:, SLOT].long(), tower.angles(patches)
        spans = {windowed: [job.spans(windowed) for job in jobs] for windowed in {b.windowed for b in tower.blocks}}

        def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
            if angles is not None:
                qkv[:, :2] = rotate(qkv[:, :2], *angles[:, None, None].chunk(2, -1))
            out = qkv.new_empty(qkv[:, 0].shape)
            for n, job in enumerate(jobs):
                own = slice(starts[n], starts[n + 1])
                cached_attention(qkv[own], job.cache[layer], slots[own], spans[windowed][n], out[own])
            return out

        return split_rows(tower(inputs.pixels, patches, inputs.added, attend), jobs, starts, tower.per_cell)
