"""Memory in which an ingest process hands pictures to the device.

It is a file without a name, so it goes with the last process that holds it. Only the pages in use take memory.
"""

import math
import mmap
import os
from bisect import insort
from dataclasses import dataclass

import numpy as np

_SIZE = 16 * 2**30
_KEPT = 16 * 2**20  # freed pages below here are kept: they are cheaper to use again than to ask for


@dataclass(frozen=True, slots=True)
class SharedBlock:
    offset: int
    shape: tuple[int, ...]  # of uint8

    @property
    def size(self) -> int:
        """In whole pages."""
        return math.ceil(math.prod(self.shape) / mmap.PAGESIZE) * mmap.PAGESIZE


def create() -> int:
    descriptor = os.memfd_create("stillskip-pictures")
    os.ftruncate(descriptor, _SIZE)
    return descriptor


class SharedMemory:
    """Both sides read and write through `array`. One thread of the ingest process allocates and frees."""

    def __init__(self, descriptor: int) -> None:
        """Takes the descriptor over."""
        self._map = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self._used: list[tuple[int, int]] = []  # starts and ends, in order
        self.used_bytes = 0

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
            raise MemoryError("the shared memory for pictures is full")
        insort(self._used, (offset, offset + size))
        self.used_bytes += size
        return SharedBlock(offset, shape)

    def free(self, block: SharedBlock) -> None:
        self._used.remove((block.offset, block.offset + block.size))
        if block.offset >= _KEPT:
            self._map.madvise(mmap.MADV_REMOVE, block.offset, block.size)
        self.used_bytes -= block.size
