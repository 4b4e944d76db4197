"""A table of rows that grows and shrinks without copying, because it lies in chunks of one size.

With Triton, a kernel is given each row's address, so one launch serves any number of chunks. In plain torch there is a
call for each run of rows that lie in the same chunk.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from stillskip_kernels.dispatch import use_triton
from stillskip_kernels.evs import pair_distances


@dataclass(frozen=True)
class Selection:
    """Some rows of the table."""

    places: np.ndarray  # int64: their numbers in it
    located: torch.Tensor  # `ChunkedRows.locate(places)`, on the device


class ChunkedRows:
    """Rows by number. Chunk `n` holds those from `n * chunk_rows`."""

    def __init__(self, width: int, dtype: torch.dtype, device: torch.device, chunk_rows: int) -> None:
        self.width, self.dtype, self.device, self.chunk_rows = width, dtype, device, chunk_rows
        self.row_bytes = width * dtype.itemsize
        self.chunks: dict[int, torch.Tensor] = {}
        self._addresses = np.zeros(0, np.int64)  # by chunk
        self._by_address, self._alignment = use_triton(device), math.gcd(self.row_bytes, 16)

    def add_chunk(self) -> int:
        """Under the lowest number that is free, which it returns."""
        number = next(number for number in range(len(self.chunks) + 1) if number not in self.chunks)
        self.chunks[number] = torch.empty(self.chunk_rows, self.width, dtype=self.dtype, device=self.device)
        self._addresses = np.pad(self._addresses, (0, max(0, number + 1 - len(self._addresses))))
        self._addresses[number] = self.chunks[number].data_ptr()
        return number

    def locate(self, places: np.ndarray) -> np.ndarray:
        """What the device needs to find these rows: their addresses, or their lines in their chunks."""
        chunks, lines = np.divmod(places, self.chunk_rows)
        return self._addresses[chunks] + lines * self.row_bytes if self._by_address else lines

    def _runs(self, *selections: Selection) -> Iterator[tuple[slice, list[torch.Tensor]]]:
        """The stretches in which each selection keeps to one chunk, and those chunks."""
        numbers = np.array([selection.places // self.chunk_rows for selection in selections])
        starts = np.flatnonzero(np.diff(numbers, prepend=-1).any(0)).tolist()
        for start, end in zip(starts, [*starts[1:], numbers.shape[1]], strict=True):
            yield slice(start, end), [self.chunks[number] for number in numbers[:, start].tolist()]

    def write(self, targets: Selection, rows: torch.Tensor) -> None:
        rows = rows.to(self.dtype).contiguous()
        if self._by_address:
            from stillskip_kernels.triton_rows import copy_rows

            return copy_rows(targets.located, rows, self._alignment, scatter=True)
        for run, (chunk,) in self._runs(targets):
            chunk.index_copy_(0, targets.located[run], rows[run])

    def read(self, sources: Selection, out: torch.Tensor) -> None:
        if self._by_address:
            from stillskip_kernels.triton_rows import copy_rows

            return copy_rows(sources.located, out, self._alignment, scatter=False)
        for run, (chunk,) in self._runs(sources):
            torch.index_select(chunk, 0, sources.located[run], out=out[run])

    def distances(self, first: Selection, second: Selection, out: torch.Tensor) -> None:
        """The EVS score of each pair of rows."""
        if self._by_address:
            from stillskip_kernels import triton_evs

            like = next(iter(self.chunks.values()))
            return triton_evs.pair_distances(like, first.located, second.located, self._alignment, out)
        for run, (first_chunk, second_chunk) in self._runs(first, second):
            pair_distances(first_chunk, first.located[run], second_chunk, second.located[run], out[run])
