"""Calls `attention.c`, once a layer for all the cameras in a batch."""

import math
from collections.abc import Sequence

import torch

from stillskip_kernels import attention as reference
from stillskip_kernels.attention import Part
from stillskip_kernels.x86.build import Target, call

_BLOCK, _MAX_DIM = 128, 128


class PackedAttention:
    """The reference's attention in C. It leaves to the reference whatever the kernel was not written for."""

    def __init__(self, target: Target, parts: Sequence[Part], slots: torch.Tensor) -> None:
        self._target, self._slots, self._reference = target, slots.contiguous(), reference.PackedAttention(parts, slots)
        self._layers, _, self._heads, _, self._dim = parts[0].cache.shape
        self._usable = self._dim % 8 == 0 and self._dim <= _MAX_DIM and slots.dtype == torch.int64
        # A task is one head of one span. With many threads, shorter spans give each its share.
        threads = torch.get_num_threads()
        run = target.queries * max(1, math.ceil(len(slots) / target.queries / math.ceil(3 * threads / self._heads)))
        tasks, places = [], slots.numpy()
        for part in parts:
            cache, size = part.cache, part.cache.shape[3]
            self._usable &= cache.dtype == torch.float16 and cache.is_contiguous() and cache.is_cpu
            own = places[part.start : part.end]
            inside = all(0 <= a <= b <= len(own) and 0 <= c < d <= size for a, b, c, d in part.spans)
            alike = cache.shape == (self._layers, 2, self._heads, size, self._dim)
            if not (inside and alike and part.start >= 0 and 0 <= own.min() <= own.max() < size):
                raise ValueError("a span or a slot reaches outside the queries or the cache")
            tasks += [
                (part.start + at, part.start + min(at + run, last), low, high, cache.data_ptr(), size)
                for first, last, low, high in part.spans
                for at in range(first, last, run)
            ]
        self._tasks = torch.tensor(tasks)
        self._room = (max(task[-1] for task in tasks) + _BLOCK) * self._dim

    def __call__(self, qkv: torch.Tensor, layer: int) -> torch.Tensor:
        heads, dim = self._heads, self._dim
        if not (self._usable and qkv.dtype == torch.float32 and qkv.is_contiguous()):
            return self._reference(qkv, layer)
        if qkv.shape != (len(self._slots), 3, heads, dim) or not 0 <= layer < self._layers:
            raise ValueError("the queries or the layer lie outside what the caches are for")
        out, scratch = (
            qkv.new_empty(len(qkv), heads, dim),
            torch.empty(torch.get_num_threads(), self._room, dtype=torch.int32),
        )
        tables = self._slots, self._tasks, len(self._tasks)
        call(self._target, "attention", qkv, layer, heads, dim, *tables, scratch, self._room, out)
        return out
