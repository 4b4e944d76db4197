"""Every camera's rows in one tensor. The host holds their indices, so an unchanged step costs the device nothing."""

from dataclasses import dataclass
from weakref import WeakSet

import numpy as np
import torch

SPARE_ROW = 0  # takes what the tower makes of padding and of register tokens


@dataclass(frozen=True, eq=False)
class Rows:
    """For each cell, the place of its row in the pool. A place is in use for as long as any `Rows` names it."""

    index: np.ndarray


class RowPool:
    def __init__(self, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self.tensor = torch.zeros(1, width, dtype=dtype, device=device)
        self._free = np.zeros(0, np.int64)
        self._tables: WeakSet[Rows] = WeakSet()

    def table(self, index: np.ndarray) -> Rows:
        """Of places that are in use already."""
        rows = Rows(index)
        self._tables.add(rows)
        return rows

    def reserve(self, count: int) -> None:
        """Makes room for `count` new rows. The device works in order, so work already queued is safe from reuse."""
        if count <= len(self._free):
            return
        unused = np.ones(len(self.tensor), bool)
        unused[SPARE_ROW] = False
        for rows in self._tables:
            unused[rows.index] = False
        self._free = np.flatnonzero(unused)
        # With a third to spare, this sweep is rare.
        size, wanted = len(unused), (len(unused) - len(self._free) + count) * 3 // 2
        if wanted > size:
            grown = self.tensor.new_empty(max(wanted, size * 5 // 4), self.tensor.shape[1])
            grown[:size] = self.tensor
            self.tensor, self._free = grown, np.concatenate([self._free, np.arange(size, len(grown))])

    def renewed(self, rows: Rows | None, cells: np.ndarray) -> Rows:
        """`rows`, with reserved places for `cells`. Without `rows`, those are all the cells."""
        index = np.empty(len(cells), np.int64) if rows is None else rows.index.copy()
        index[cells], self._free = self._free[: len(cells)], self._free[len(cells) :]
        return self.table(index)
