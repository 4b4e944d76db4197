"""Cameras' keys and values, in slots of pooled slabs, within a budget."""

import math
from dataclasses import dataclass

import torch

_SLAB_BYTES = 256 * 2**20


@dataclass(eq=False)
class _Slab:
    slots: tuple[torch.Tensor, ...]
    free: list[int]


@dataclass(frozen=True, eq=False)
class Cache:
    tensor: torch.Tensor  # [layers, 2, heads, slots, dim]
    slab: _Slab
    slot: int


class CachePool:
    """Cameras that come and go then neither call the device's allocator nor fragment its memory."""

    def __init__(self, dtype: torch.dtype, device: torch.device, budget_bytes: int) -> None:
        self._dtype, self._device, self.budget_bytes = dtype, device, budget_bytes
        self._slabs: list[_Slab] = []
        self.used_bytes = 0

    def take(self, shape: tuple[int, ...]) -> Cache | None:
        """None once the budget is used up."""
        size = math.prod(shape) * self._dtype.itemsize
        if self.used_bytes + size > self.budget_bytes:
            return None
        alike = [slab for slab in self._slabs if slab.slots[0].shape == shape]
        if (slab := next((slab for slab in alike if slab.free), None)) is None:
            # Each slab of a shape doubles its slots, so a lone camera of an odd size wastes none.
            room = self.budget_bytes - sum(len(slab.slots) * slab.slots[0].nbytes for slab in self._slabs)
            count = max(1, min(sum(len(slab.slots) for slab in alike), _SLAB_BYTES // size, room // size))
            slab = _Slab(self.scratch(shape, count), list(range(count)))
            self._slabs.append(slab)
        self.used_bytes += size
        slot = slab.free.pop()
        return Cache(slab.slots[slot], slab, slot)

    def give_back(self, cache: Cache) -> None:
        self.used_bytes -= cache.tensor.nbytes
        cache.slab.free.append(cache.slot)
        if len(cache.slab.free) == len(cache.slab.slots):
            self._slabs.remove(cache.slab)

    def scratch(self, shape: tuple[int, ...], count: int) -> tuple[torch.Tensor, ...]:
        """Caches outside the pool and its budget, in one allocation."""
        return torch.empty(count, *shape, dtype=self._dtype, device=self._device).unbind()
