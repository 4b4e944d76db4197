"""Attention of chosen patches over a camera's cached keys and values.

The chosen patches first overwrite their own cache slots, then attend to a range of slots:
the whole picture, or their window. This is the reference for `triton_attention` and `x86`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

# In bfloat16 on a CPU, plain products head by head beat the fused kernel from about this many queries.
_PER_HEAD_FROM = 192

Span = tuple[int, int, int, int]
"""Queries `[first, last)` attend to cache slots `[low, high)`."""


@dataclass(frozen=True)
class Part:
    """One camera's patches `[start, end)` in a batch. Its spans count from `start`, and cover them all."""

    start: int
    end: int
    cache: torch.Tensor  # [layers, 2, heads, slots, dim]
    spans: Sequence[Span]


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """Rotary positions. `x` is `[tokens, ..., dim]`; `cos` and `sin` broadcast to its halves."""
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def cached_attention(
    qkv: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor, spans: Sequence[Span], out: torch.Tensor
) -> None:
    """`qkv` is `[tokens, 3, heads, dim]`, `cache` `[2, heads, slots, dim]`, `out` `[tokens, heads, dim]`."""
    cache.index_copy_(2, slots, qkv[:, 1:].permute(1, 2, 0, 3).to(cache.dtype))
    # A bfloat16 cache means that the machine multiplies it natively. Other types only save memory.
    dtype = torch.bfloat16 if cache.dtype == torch.bfloat16 else qkv.dtype
    queries = qkv[:, 0].transpose(0, 1).to(dtype)
    for first, last, low, high in spans:
        q = queries[:, first:last]
        if last - first < _PER_HEAD_FROM or qkv.is_cuda or dtype != torch.bfloat16:
            k, v = cache[:, None, :, low:high].to(dtype)
            out[first:last] = F.scaled_dot_product_attention(q[None], k, v)[0].transpose(0, 1)
            continue
        for head, rows in enumerate(q * q.shape[-1] ** -0.5):
            k, v = cache[:, head, low:high].to(dtype)
            weights = rows @ k.T
            out[first:last, head] = torch.softmax(weights, -1, out=weights) @ v


class PackedAttention:
    """Attention for a batch of several cameras.

    `slots` is int64 `[tokens]`: each patch's own, in its camera's cache.
    """

    def __init__(self, parts: Sequence[Part], slots: torch.Tensor) -> None:
        self._parts, self._slots = parts, slots

    def __call__(self, qkv: torch.Tensor, layer: int) -> torch.Tensor:
        out = qkv.new_empty(qkv[:, 0].shape)
        for part in self._parts:
            own = slice(part.start, part.end)
            cached_attention(qkv[own], part.cache[layer], self._slots[own], part.spans, out[own])
        return out
