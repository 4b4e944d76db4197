"""Memory in which one process hands arrays to another: pictures to the device, and rows to the supervisor.

It is a file without a name, so it goes with the last process that holds it. Only the pages in use take memory.
"""

import math
import mmap
import os
import time
from bisect import insort
from dataclasses import dataclass

import numpy as np

PICTURE_BYTES = 16 * 2**30  # of addresses, for one ingest process
_KEPT_S = 30.0  # freed pages are cheaper to use again than to ask for, so they stay until they were idle this long


@dataclass(frozen=True, slots=True)
class SharedBlock:
    """The place of one array in shared memory."""

    offset: int
    shape: tuple[int, ...]  # of uint8

    @property
    def size(self) -> int:
        """In whole pages."""
        return math.ceil(math.prod(self.shape) / mmap.PAGESIZE) * mmap.PAGESIZE


def create(name: str, size: int) -> int:
    descriptor = os.memfd_create(f"stillskip-{name}")
    os.ftruncate(descriptor, size)
    return descriptor


class SharedMemory:
    """A mapping of such a file. Both sides use `array`, and one thread of the sender allocates and frees."""

    def __init__(self, descriptor: int) -> None:
        """Takes the descriptor over."""
        self._map = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self._used: list[tuple[int, int]] = []  # starts and ends, in order
        self.used_bytes = 0
        self._kept_end = self._recent_end = 0  # of the pages that the last trim left, and of those allocated since
        self._trimmed_at = time.monotonic()

    def array(self, block: SharedBlock) -> np.ndarray:
        return np.ndarray(block.shape, np.uint8, self._map, block.offset)

    def allocate(self, shape: tuple[int, ...]) -> SharedBlock:
        """At the lowest place that fits, so that the same few pages serve again and again."""
        size, offset = SharedBlock(0, shape).size, 0
        for start, end in self._used:
            if start - offset >= size:
                break
            offset = end
        if offset + size > len(self._map):
            raise MemoryError("the shared memory is full")
        insort(self._used, (offset, offset + size))
        self.used_bytes += size
        self._recent_end = max(self._recent_end, offset + size)
        return SharedBlock(offset, shape)

    def free(self, block: SharedBlock) -> None:
        self._used.remove((block.offset, block.offset + block.size))
        self.used_bytes -= block.size
        self.trim()

    def trim(self) -> None:
        """Now and then, gives back the free pages beyond those that were allocated since the last time."""
        if time.monotonic() - self._trimmed_at < _KEPT_S:
            return
        free_from = self._recent_end
        for start, end in self._used:
            if start > free_from:
                self._map.madvise(mmap.MADV_REMOVE, free_from, start - free_from)
            free_from = max(free_from, end)
        if self._kept_end > free_from:
            self._map.madvise(mmap.MADV_REMOVE, free_from, self._kept_end - free_from)
        self._kept_end, self._recent_end, self._trimmed_at = free_from, 0, time.monotonic()
