"""Cameras' keys and values, in slots of pooled slabs."""

import itertools
import math
from dataclasses import dataclass

import torch

_SLAB_BYTES = 256 * 2**20


@dataclass(eq=False)
class _Slab:
    """One allocation, with room for several caches of one shape."""

    slots: tuple[torch.Tensor, ...]  # none once it has been given up
    free: list[int]
    reused_at: int = 0  # in the pool's count


@dataclass(frozen=True, eq=False)
class Cache:
    """One camera's slot. The pool may take it back between batches."""

    slab: _Slab
    slot: int

    @property
    def evicted(self) -> bool:
        return not self.slab.slots

    @property
    def tensor(self) -> torch.Tensor:
        """`[layers, 2, heads, slots, dim]`"""
        return self.slab.slots[self.slot]


class CachePool:
    """An allocator of caches. Cameras that come and go neither call the device's own nor fragment its memory."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device = dtype, device
        self._slabs: list[_Slab] = []
        self._reuses = itertools.count(1)
        self.held_bytes = 0  # in slabs
        self.used_bytes = 0  # of those, by cameras

    def take(self, shape: tuple[int, ...], room_bytes: int) -> Cache | None:
        """None if no slot is free, and a new slab would take more than `room_bytes`."""
        size = math.prod(shape) * self._dtype.itemsize
        alike = [slab for slab in self._slabs if slab.slots[0].shape == shape]
        if (slab := next((slab for slab in alike if slab.free), None)) is None:
            if size > room_bytes:
                return None
            # Each slab of a shape doubles its slots, so a lone camera of an odd size wastes none.
            count = max(1, min(sum(len(slab.slots) for slab in alike), _SLAB_BYTES // size, room_bytes // size))
            slab = _Slab(self.scratch((count, *shape)).unbind(), list(range(count)))
            self._slabs.append(slab)
            self.held_bytes += count * size
        self.used_bytes += size
        return Cache(slab, slab.free.pop())

    def note_reuse(self, cache: Cache) -> None:
        """It has spared the tower some work."""
        cache.slab.reused_at = next(self._reuses)

    def give_back(self, cache: Cache) -> None:
        if cache.evicted:
            return
        self.used_bytes -= cache.tensor.nbytes
        cache.slab.free.append(cache.slot)
        if len(cache.slab.free) == len(cache.slab.slots):
            self._give_up(cache.slab)

    def evict(self) -> None:
        """The slab that has been of no use for longest. A camera whose every step changes whole loses nothing by it."""
        self._give_up(min(self._slabs, key=lambda slab: slab.reused_at))

    def _give_up(self, slab: _Slab) -> None:
        size = slab.slots[0].nbytes
        self.held_bytes -= len(slab.slots) * size
        self.used_bytes -= (len(slab.slots) - len(slab.free)) * size
        self._slabs.remove(slab)
        slab.slots = ()

    def scratch(self, shape: tuple[int, ...]) -> torch.Tensor:
        """A cache outside the pool."""
        return torch.empty(shape, dtype=self._dtype, device=self._device)
