"""Calls `attention.c`, once a layer for all the cameras in a batch."""

import math
from collections.abc import Sequence

import torch

from stillskip_kernels.attention import Part
from stillskip_kernels.x86.build import AVX2, Target, call

_BLOCK, _MAX_DIM = 128, 128
_SCALE_BYTES = 8  # that go with a key or a value in 8 bits


def can_attend(dim: int) -> bool:
    """Whether the kernels were written for heads of this size."""
    return dim % 8 == 0 and dim <= _MAX_DIM


def cache_format(target: Target, slots: int, dim: int) -> tuple[tuple[int, int], torch.dtype]:
    """The last two sizes of a cache, and its dtype. Only the kernel can read one that is in bytes."""
    if target is AVX2:
        return (slots, dim), torch.float16
    return (slots + -slots % target.rows, dim + _SCALE_BYTES), torch.uint8


class PackedAttention:
    """The reference's attention in C, over caches in the target's `cache_format`."""

    def __init__(self, target: Target, parts: Sequence[Part], slots: torch.Tensor) -> None:
        self._target, self._slots = target, slots.long().contiguous()
        self._layers, _, self._heads, _, width = parts[0].cache.shape
        self._dim = width if target is AVX2 else width - _SCALE_BYTES
        # A task is one head of one span. With many threads, shorter spans give each its share.
        threads = torch.get_num_threads()
        run = target.queries * max(1, math.ceil(len(slots) / target.queries / math.ceil(3 * threads / self._heads)))
        tasks, places = [], self._slots.numpy()
        for part in parts:
            cache, size = part.cache, part.cache.shape[3]
            plane, dtype = cache_format(target, size, self._dim)
            alike = cache.shape == (self._layers, 2, self._heads, *plane) and cache.dtype == dtype
            if not (alike and can_attend(self._dim) and cache.is_contiguous() and cache.is_cpu):
                raise ValueError(f"a cache of {cache.dtype} {list(cache.shape)} is not in this kernel's format")
            own = places[part.start : part.end]
            inside = all(0 <= a <= b <= len(own) and 0 <= c < d <= size for a, b, c, d in part.spans)
            if not (inside and part.start >= 0 and 0 <= own.min() <= own.max() < size):
                raise ValueError("a span or a slot reaches outside the queries or the cache")
            tasks += [
                (part.start + at, part.start + min(at + run, last), low, high, cache.data_ptr(), size)
                for first, last, low, high in part.spans
                for at in range(first, last, run)
            ]
        self._parts, self._tasks = parts, torch.tensor(tasks)  # the tasks hold only the caches' addresses
        self._room = (max(task[-1] for task in tasks) + _BLOCK) * self._dim

    def __call__(self, qkv: torch.Tensor, layer: int) -> torch.Tensor:
        heads, dim = self._heads, self._dim
        fits = qkv.shape == (len(self._slots), 3, heads, dim) and qkv.dtype == torch.float32
        if not fits or not 0 <= layer < self._layers:
            raise ValueError("the queries or the layer lie outside what the caches are for")
        out = qkv.new_empty(len(qkv), heads, dim)
        scratch = torch.empty(torch.get_num_threads(), self._room, dtype=torch.int32)
        tables = self._slots, self._tasks, len(self._tasks)
        call(self._target, "attention", qkv.contiguous(), layer, heads, dim, *tables, scratch, self._room, out)
        return out
