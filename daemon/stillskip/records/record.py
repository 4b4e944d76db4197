"""A published clip, as consumers see it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from stillskip import limits
from stillskip.errors import RecordError
from stillskip.records.meta import Meta
from stillskip.records.repairs import Repairs

if TYPE_CHECKING:
    import torch

DTYPES: dict[str, np.dtype] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype("<f2"),
    "float32": np.dtype("<f4"),
}


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A copy of `array` as a torch tensor, bfloat16 included."""
    import torch

    if array.dtype == DTYPES["bfloat16"]:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def as_array(rows: np.ndarray | torch.Tensor) -> np.ndarray:
    """`rows` as a contiguous array on the host, from any device and layout, bfloat16 included."""
    if isinstance(rows, np.ndarray):
        return np.ascontiguousarray(rows)
    import torch

    host = rows.detach().cpu().contiguous()
    return host.view(torch.int16).numpy().view(DTYPES["bfloat16"]) if host.dtype == torch.bfloat16 else host.numpy()


@dataclass(frozen=True, eq=False)
class Record:
    """One clip's retained embeddings, and what describes them.

    `meta` is the record's whole map (docs/records.md), and `rows` is `[tokens, width]`.
    """

    id: str
    hash: str
    meta: Meta = field(repr=False)
    rows: np.ndarray = field(repr=False)
    repairs: Repairs | None = field(default=None, repr=False)

    @property
    def camera(self) -> str:
        return self.meta["camera"]

    @property
    def epoch(self) -> int:
        return self.meta["epoch"]

    @property
    def seq(self) -> int:
        return self.meta["seq"]

    @property
    def model(self) -> str:
        return self.meta["model"]

    @property
    def tokens(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        """Of its rows and repairs."""
        return self.rows.nbytes + (self.repairs.nbytes if self.repairs else 0)

    @property
    def total(self) -> int:
        return self.meta["total"]

    @property
    def grid(self) -> tuple[int, int, int]:
        steps, rows, columns = self.meta["grid"]
        return steps, rows, columns

    @property
    def counts(self) -> list[int]:
        return self.meta["counts"]

    @property
    def pts(self) -> list[float]:
        return self.meta["pts"]

    @property
    def time_ns(self) -> list[int]:
        return self.meta["time_ns"]

    @property
    def frame_times(self) -> list[list[float]]:
        """Per step, the time of each of its frames in seconds from the start of the clip."""
        return self.meta["frame_times"]

    @property
    def second_per_grid_t(self) -> float:
        return self.meta["second_per_grid_t"]

    @property
    def still(self) -> bool:
        """Nothing changed: every step looks like the last step of the entry `same_as`."""
        return self.tokens == 0

    @property
    def same_as(self) -> str | None:
        return self.meta.get("same_as")

    @cached_property
    def index(self) -> np.ndarray:
        return np.array(self.meta["index"], dtype=np.int64)

    @cached_property
    def positions(self) -> np.ndarray:
        """`[tokens, 3]`: the step, row and column of each retained token."""
        return np.stack(np.unravel_index(self.index, self.grid), axis=1)

    def nearest_step(self, time_ns: int) -> int:
        return min(range(len(self.time_ns)), key=lambda step: abs(self.time_ns[step] - time_ns))

    def to_torch(self, device: str | torch.device = "cpu") -> torch.Tensor:
        return as_tensor(self.rows).to(device)

    def _filled(self, steps: int | slice, pruned: bool) -> np.ndarray:
        """Those steps, each cell with its latest row: a retained one, or unless `pruned` a repair."""
        if self.still:
            raise RecordError(f"{self.id} is a still record and has no rows; Reader.resolve() fetches {self.same_as}")
        rows = self.rows[_latest(self.index, self.grid)[steps]]
        if self.repairs and not pruned:
            index = np.concatenate([self.index, self.repairs.index])
            repair = _latest(index, self.grid)[steps] - self.tokens
            rows[repair >= 0] = self.repairs.rows(repair[repair >= 0], like=self.rows)
        return rows

    def refill(self, pruned: bool = False) -> np.ndarray:
        """The dense `[T, h, w, width]` grid, each cell within `meta["max_error"]` of what the camera showed.

        With `pruned`, from the retained rows alone, as EVS leaves it: a cell may then show something that has gone.
        """
        if self.total * self.rows[:1].nbytes > limits.REFILL_BYTES:
            raise RecordError(f"{self.id} would refill to over {limits.REFILL_BYTES} bytes; use frame()")
        return self._filled(slice(None), pruned)

    def frame(self, step: int, pruned: bool = False) -> np.ndarray:
        """One step of `refill()`: `[h, w, width]`."""
        return self._filled(step, pruned)


def _latest(index: np.ndarray, grid: tuple[int, int, int]) -> np.ndarray:
    """`[T, h, w]`: the position in `index` of each cell's latest entry up to that step."""
    entries, positions = np.zeros((2, math.prod(grid)), np.int64)
    entries[index], positions[index] = index, np.arange(len(index))
    return positions[np.maximum.accumulate(entries.reshape(grid))]
