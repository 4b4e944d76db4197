"""One vision transformer for every family, run on a chosen set of patches.

Patches are held cell by cell, in raster order within a cell. Every family's merger reads them in that
order, so a cell's row is a function of its own patches alone once the layers have run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from stillskip_kernels import x86
from stillskip_kernels.int8 import Packed

from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family
from stillskip.models.layers import Block, FloatLinear, Head, Loader, Precision
from stillskip.models.weights import Weights

Attend = Callable[[torch.Tensor, int, bool], torch.Tensor]
"""Takes `[tokens, 3, heads, dim]`, the layer, and whether it is windowed. Returns `[tokens, heads, dim]`."""

# What is known of each patch. A register token has no row or column, and holds -1 there.
COLUMNS = 6
SLOT, WINDOW_START, WINDOW_END, PATCH_ROW, PATCH_COLUMN, TABLE_ROW = range(COLUMNS)
_CPU_ROWS = 512  # the feed-forward's wide rows then stay in the processor's cache


@dataclass(frozen=True)
class Grid:
    """Constants for one frame size. Register tokens follow the real cells, padded to whole cells."""

    rows: int
    columns: int
    patches: np.ndarray  # int32 [cells and register cells, patches per cell, COLUMNS]
    added: torch.Tensor | None  # [patches, hidden], by TABLE_ROW: learned positions, then the registers
    keys: int  # cache slots that may be attended to

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def slots(self) -> int:
        return self.patches.shape[0] * self.patches.shape[1]


class AnyTower(Protocol):
    """What the device needs to know of a tower, be it ours or transformers'."""

    family: Family
    precision: Precision
    hidden: int
    per_cell: int  # patches
    patch_values: int

    @property
    def cache_dtype(self) -> torch.dtype: ...

    def cache_shape(self, grid: Grid) -> tuple[int, ...]: ...

    def grid(self, rows: int, columns: int) -> Grid: ...

    def flops_per_cell(self, grid: Grid) -> int: ...

    def __call__(self, pixels: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor: ...


class Tower:
    """A family's vision transformer, loaded on a device."""

    def __init__(
        self, checkpoint: Checkpoint, family: Family, precision: Precision, packs: dict[str, Packed] | None = None
    ) -> None:
        """In int8, the layers that `packs` lacks are calibrated by the first call, and added to it."""
        self.family, self.precision = family, precision
        spec = family.tower(checkpoint.config)
        assert spec is not None, "that family's tower is a TransformersTower"
        self.spec, weights = spec, Weights(checkpoint, spec.prefixes, family.tensor_name)
        load = Loader(weights, precision, {} if packs is None else packs)
        self._embedding = FloatLinear((self._patch_weight(weights), weights.get(f"{spec.embedding}.bias")), precision)
        self.blocks = [Block(block, spec.activation, load, last=block is spec.blocks[-1]) for block in spec.blocks]
        self.heads = [Head(head, load, exact=not family.int8_checked) for head in spec.heads]
        self.hidden, self.patch_values = self._embedding.outputs, self._embedding.inputs
        self.dim = self.hidden // spec.attention_heads
        self.per_cell = family.merge**2
        if not x86.can_attend(self.dim):
            self.precision = replace(precision, compiled=None)
        self._positions = weights[spec.positions].view(-1, self.hidden) if spec.positions else None
        self._registers = weights[spec.registers].view(-1, self.hidden) if spec.registers else None
        mean, std = (
            torch.tensor(v, device=precision.device).repeat(self.patch_values // 3) for v in (family.mean, family.std)
        )
        self._gain, self._shift = 1 / (255 * std), -mean / std
        exponents = torch.arange(0, self.dim // 2, 2, device=precision.device) / (self.dim // 2)
        self._frequencies = 1 / spec.rotary_base**exponents if spec.rotary_base else None

    def _patch_weight(self, weights: Weights) -> torch.Tensor:
        """The patch projection, reordered to read pixels as they lie: frame, row, column, colour."""
        weight, side = weights[f"{self.spec.embedding}.weight"], self.family.patch
        if weight.dim() == 5:
            weight = weight.transpose(1, 2)
        return weight.reshape(len(weight), -1, 3, side, side).permute(0, 1, 3, 4, 2).flatten(1)

    @property
    def register_patches(self) -> int:
        """Register tokens, padded to whole cells. They are recomputed with any patch."""
        registers = 0 if self._registers is None else len(self._registers)
        return math.ceil(registers / self.per_cell) * self.per_cell

    def grid(self, rows: int, columns: int) -> Grid:
        merge, per_cell, cells = self.family.merge, self.per_cell, rows * columns
        registers = 0 if self._registers is None else len(self._registers)
        row, column = np.divmod(np.arange(cells), columns)
        # Slots are ordered window by window, which makes each window one range of the cache.
        side = self.spec.window_cells or max(rows, columns)
        window = row // side * columns + column // side
        rank = np.argsort(np.argsort(window, kind="stable"))
        patches = np.full((cells + self.register_patches // per_cell, per_cell, COLUMNS), -1, np.int32)
        patches[..., SLOT] = np.r_[rank, cells : len(patches)][:, None] * per_cell + np.arange(per_cell)
        real = patches[:cells]
        real[..., WINDOW_START] = np.searchsorted(np.sort(window), window, "left")[:, None] * per_cell
        real[..., WINDOW_END] = np.searchsorted(np.sort(window), window, "right")[:, None] * per_cell
        real[..., PATCH_ROW] = row[:, None] * merge + np.arange(per_cell) // merge
        real[..., PATCH_COLUMN] = column[:, None] * merge + np.arange(per_cell) % merge
        patches[..., TABLE_ROW] = np.arange(len(patches) * per_cell).reshape(-1, per_cell)
        added = None
        if self._positions is not None:
            table = self._position_table(self._positions, rows * merge, columns * merge)
            added = torch.zeros(len(patches), per_cell, self.hidden)
            added[:cells] = table[real[..., PATCH_ROW].tolist(), real[..., PATCH_COLUMN].tolist()]
            if self._registers is not None:
                added[cells:].view(-1, self.hidden)[:registers] = self._registers
            added = self.precision.place(added.flatten(0, 1))
        return Grid(rows, columns, patches, added, cells * per_cell + registers)

    def _position_table(self, learned: torch.Tensor, height: int, width: int) -> torch.Tensor:
        side, crop = math.isqrt(len(learned)), self.spec.crop_positions
        table = learned.T.reshape(1, -1, side, side)
        size = (max(height, width),) * 2 if crop else (height, width)
        return F.interpolate(table, size, mode="bilinear", align_corners=not crop)[0].permute(1, 2, 0)

    def _cache_format(self, slots: int) -> tuple[tuple[int, int], torch.dtype]:
        target = self.precision.compiled
        return x86.cache_format(target, slots, self.dim) if target else ((slots, self.dim), self.precision.cache)

    @property
    def cache_dtype(self) -> torch.dtype:
        return self._cache_format(0)[1]

    def cache_shape(self, grid: Grid) -> tuple[int, ...]:
        return len(self.blocks), 2, self.spec.attention_heads, *self._cache_format(grid.slots)[0]

    def angles(self, patches: torch.Tensor) -> torch.Tensor | None:
        """Rotary cosines then sines, `[tokens, dim]`."""
        if self._frequencies is None:
            return None
        turns = (patches[:, PATCH_ROW : PATCH_COLUMN + 1, None] * self._frequencies).flatten(1)
        return torch.cat([turns.cos(), turns.sin()], 1)

    def __call__(
        self, pixels: torch.Tensor, patches: torch.Tensor, added: torch.Tensor | None, attend: Attend
    ) -> torch.Tensor:
        """Takes patches: uint8 `pixels`, and their lines of `Grid.patches` and `Grid.added`.

        If the family works `by_patch`, they may be any, and it gives each one's output for `rows_from`. Otherwise they
        are whole cells, and it gives their rows.
        """
        x = self._embedding(torch.addcmul(self._shift, pixels, self._gain).to(self.precision.dtype))
        if self._registers is not None:
            x *= patches[:, PATCH_ROW, None] >= 0
        if added is not None:
            x += added
        parts: dict[int, torch.Tensor] = {}
        for layer, block in enumerate(self.blocks):
            qkv = block.qkv(x).view(len(x), 3, -1, self.dim)
            attended = attend(qkv, layer, block.windowed).flatten(1)
            for start in range(0, len(x), run := len(x) if x.is_cuda else _CPU_ROWS):
                block.finish(x[start : start + run], attended[start : start + run])
            for number, head in enumerate(self.heads):
                if head.after == layer:
                    parts[number] = head.normalise(x) if self.family.by_patch else head(head.normalise(x))
        return torch.cat([parts[n] for n in range(len(parts))], 1)

    def rows_from(self, outputs: torch.Tensor) -> torch.Tensor:
        """Of a family that works `by_patch`, from the outputs of whole cells."""
        (head,) = self.heads
        return head(outputs.to(self.precision.dtype))

    def flops_per_cell(self, grid: Grid) -> int:
        window = self.spec.window_cells**2 * self.per_cell
        keys = sum(min(window, grid.keys) if block.windowed else grid.keys for block in self.blocks)
        layers = [self._embedding, *(linear for block in self.blocks for linear in block.linears)]
        per_patch = sum(layer.inputs * layer.outputs for layer in layers) + 2 * keys * self.hidden
        heads = sum(linear.inputs * linear.outputs for head in self.heads for linear in head.linears)
        return 2 * (per_patch * self.per_cell + heads)
