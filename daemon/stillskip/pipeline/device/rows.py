"""Every camera's rows, in one pool. The host holds their places, so an unchanged step costs the device nothing."""

from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np
import torch
from stillskip_kernels.chunks import ChunkedRows

SPARE_ROW = 0  # takes what the tower makes of padding and of register tokens


@dataclass(frozen=True, eq=False)
class Rows:
    """One step's rows: for each cell, the place of its row in the pool.

    A place is in use for as long as any `Rows` names it.
    """

    index: np.ndarray


class RowPool:
    """An allocator of places in `storage`. Those that no `Rows` names any more are found by a sweep."""

    def __init__(self, storage: ChunkedRows) -> None:
        self.storage = storage
        storage.chunks[storage.add_chunk()][SPARE_ROW] = 0
        self._free = np.zeros(0, np.int64)
        self._tables: WeakSet[Rows] = WeakSet()
        self._most_wanted = 0  # rows, since the last `trim`

    @property
    def held_bytes(self) -> int:
        return len(self.storage.chunks) * self.storage.chunk_rows * self.storage.row_bytes

    def table(self, index: np.ndarray) -> Rows:
        """Of places that are in use already."""
        rows = Rows(index)
        self._tables.add(rows)
        return rows

    def _unused(self) -> np.ndarray:
        """Bool `[chunk, line]`."""
        unused = np.zeros((max(self.storage.chunks) + 1, self.storage.chunk_rows), bool)
        unused[list(self.storage.chunks)] = True
        places = unused.reshape(-1)
        places[SPARE_ROW] = False
        for rows in self._tables:
            places[rows.index] = False
        return unused

    def _grow(self) -> None:
        first = self.storage.add_chunk() * self.storage.chunk_rows
        self._free = np.concatenate([self._free, np.arange(first, first + self.storage.chunk_rows)])

    def reserve(self, count: int) -> None:
        """Makes room for `count` new rows. The device works in order, so work already queued is safe from reuse."""
        if count <= len(self._free):
            return
        self._free = np.flatnonzero(self._unused())
        in_use = len(self.storage.chunks) * self.storage.chunk_rows - len(self._free)
        while len(self._free) < count:
            self._grow()
        # Rows to spare only make the sweep rarer, so the batch goes on without them.
        wanted = count + in_use // 8
        if len(self._free) < wanted:
            with suppress(torch.OutOfMemoryError):
                self._grow()
        # The lowest places, so that the last chunks drain, and a CPU never touches their pages.
        self._free, self._most_wanted = self._free[:wanted], max(self._most_wanted, in_use + wanted)

    def renewed(self, rows: Rows | None, cells: np.ndarray) -> Rows:
        """`rows`, with reserved places for `cells`. Without `rows`, those are all the cells."""
        index = np.empty(len(cells), np.int64) if rows is None else rows.index.copy()
        index[cells], self._free = self._free[: len(cells)], self._free[len(cells) :]
        return self.table(index)

    def trim(self, to_least: bool = False) -> None:
        """Gives empty chunks back: those that have not been needed since the last call, or all."""
        kept, self._most_wanted = 0 if to_least else self._most_wanted, 0
        for number in np.flatnonzero(self._unused().all(1))[::-1].tolist():
            if (len(self.storage.chunks) - 1) * self.storage.chunk_rows >= kept:
                del self.storage.chunks[number]
        self._free = self._free[:0]
