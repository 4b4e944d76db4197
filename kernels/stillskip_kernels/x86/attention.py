"""Calls `attention.c`."""

import math
from collections.abc import Sequence

import torch

from stillskip_kernels import attention as reference
from stillskip_kernels.attention import Span
from stillskip_kernels.x86.build import Target, call

_BLOCK, _MAX_DIM = 128, 128


def cached_attention(
    target: Target,
    qkv: torch.Tensor,
    cache: torch.Tensor,
    slots: torch.Tensor,
    spans: Sequence[Span],
    out: torch.Tensor,
) -> None:
    """As the reference, to which it leaves whatever the kernel was not written for."""
    _, heads, size, dim = cache.shape
    types = [(tensor.dtype, tensor.is_cpu and tensor.is_contiguous()) for tensor in (qkv, cache, out)]
    if dim % 8 or dim > _MAX_DIM or types != [(torch.float32, True), (torch.float16, True), (torch.float32, True)]:
        return reference.cached_attention(qkv, cache, slots, spans, out)
    if out.shape != qkv[:, 0].shape or not all(0 <= a <= b <= len(qkv) and 0 <= c < d <= size for a, b, c, d in spans):
        raise ValueError("a span reaches outside the queries or the cache")
    reference.store(qkv, cache, slots)
    # A task is one head of one span. With many threads, shorter spans give each its share.
    threads = torch.get_num_threads()
    run = target.queries * max(1, math.ceil(len(qkv) / target.queries / math.ceil(3 * threads / heads)))
    tasks = [(at, min(at + run, last), low, high) for first, last, low, high in spans for at in range(first, last, run)]
    scratch = torch.empty(threads, size + _BLOCK, dim, dtype=torch.int32)
    call(target, "attention", qkv, cache, heads, size, dim, torch.tensor(tasks), len(tasks), scratch, out)
