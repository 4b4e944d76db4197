"""Attention for many cameras in one launch, each patch attending to its own camera's cache.

Patches come in tiles of `TILE`, and a tile belongs to one camera. Two tables steer the kernels, so that
a launch has the same shape whoever takes part and a CUDA graph can replay it:

    tiles    int64 [tiles, 3]    address of the camera's cache, slots in it, slots that hold keys
    patches  int32 [tokens, 3+]  own slot (-1 for padding), first and end slot of the patch's window

A cache is `[layers, 2, heads, slots, dim]`. The reference is `attention.cached_attention`.
"""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit(do_not_specialize=["layer"])
def store_keys_kernel(
    qkv: tl.tensor,
    tiles: tl.tensor,
    patches: tl.tensor,
    angles: tl.tensor,
    layer: int,
    COLUMNS: tl.constexpr,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    ROTARY: tl.constexpr,
) -> None:
    """Rotates queries in place, and writes rotated keys and values to their cache slots."""
    tile = tl.program_id(0)
    head = tl.program_id(1)
    token = (tile * TILE + tl.arange(0, TILE)).to(tl.int64)[:, None]
    d = tl.arange(0, BLOCK)[None, :]
    kind = qkv.dtype.element_ty
    cache = tl.load(tiles + tile * 3).to(tl.pointer_type(kind))
    size = tl.load(tiles + tile * 3 + 1)
    slot = tl.load(patches + token * COLUMNS)
    half = d < DIM // 2
    real = half & (slot >= 0)
    if ROTARY:
        cos = tl.load(angles + token * DIM + d, mask=half, other=0)
        sin = tl.load(angles + token * DIM + DIM // 2 + d, mask=half, other=0)
    for part in tl.static_range(0 if ROTARY else 1, 3):
        source = qkv + ((token * 3 + part) * HEADS + head) * DIM + d
        low = tl.load(source, mask=real, other=0).to(tl.float32)
        high = tl.load(source + DIM // 2, mask=real, other=0).to(tl.float32)
        if ROTARY and part < 2:
            low, high = low * cos - high * sin, high * cos + low * sin
        target = source
        if part > 0:
            target = cache + (((layer * 2 + part - 1) * HEADS + head) * size + slot) * DIM + d
        tl.store(target, low.to(kind), mask=real)
        tl.store(target + DIM // 2, high.to(kind), mask=real)


@triton.jit(do_not_specialize=["layer"])
def cached_attention_kernel(
    qkv: tl.tensor,
    tiles: tl.tensor,
    patches: tl.tensor,
    out: tl.tensor,
    layer: int,
    COLUMNS: tl.constexpr,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
    WINDOWED: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    head = tl.program_id(1)
    token = (tile * TILE + tl.arange(0, TILE)).to(tl.int64)
    d = tl.arange(0, BLOCK)[None, :]
    kind = qkv.dtype.element_ty
    # The alignment hint lets the loop use wide, pipelined loads.
    cache = tl.multiple_of(tl.load(tiles + tile * 3).to(tl.pointer_type(kind)), 16)
    size = tl.load(tiles + tile * 3 + 1)
    start = 0
    end = tl.load(tiles + tile * 3 + 2).to(tl.int32)
    if WINDOWED:
        real = tl.load(patches + token * COLUMNS) >= 0
        low = tl.load(patches + token * COLUMNS + 1)
        high = tl.load(patches + token * COLUMNS + 2)
        start = tl.min(tl.where(real, low, end), 0)
        end = tl.max(tl.where(real, high, 0), 0)
    keys = cache + (layer * 2 * HEADS + head) * size * DIM
    values = keys + HEADS * size * DIM
    q = tl.load(qkv + (token[:, None] * 3 * HEADS + head) * DIM + d, mask=d < DIM, other=0)
    peak = tl.full([TILE], -1e30, tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, BLOCK], tl.float32)
    for first in range(start, end, TILE):
        slot = first + tl.arange(0, TILE)
        held = (slot[:, None] < end) & (d < DIM)
        k = tl.load(keys + slot[:, None] * DIM + d, mask=held, other=0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (1.4426950408889634 / DIM**0.5)
        seen = slot[None, :] < end
        if WINDOWED:
            seen = (slot[None, :] >= low[:, None]) & (slot[None, :] < high[:, None])
        scores = tl.where(seen, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        shrink = tl.exp2(peak - higher)
        v = tl.load(values + slot[:, None] * DIM + d, mask=held, other=0)
        mixed = tl.dot(weights.to(kind), v, mixed * shrink[:, None], input_precision="ieee")
        total = total * shrink + tl.sum(weights, 1)
        peak = higher
    mixed /= tl.maximum(total, 1e-30)[:, None]
    tl.store(out + (token[:, None] * HEADS + head) * DIM + d, mixed.to(kind), mask=d < DIM)


def cached_attention(
    qkv: torch.Tensor,
    tiles: torch.Tensor,
    patches: torch.Tensor,
    angles: torch.Tensor | None,
    layer: int,
    windowed: bool,
) -> torch.Tensor:
    """`qkv` is `[tokens, 3, heads, dim]`; `angles` is float32 `[tokens, dim]`, cosines then sines."""
    tokens, _, heads, dim = qkv.shape
    out = qkv.new_empty(tokens, heads, dim)
    grid, shape = (len(tiles), heads), (patches.shape[1], heads, dim)
    block = max(16, triton.next_power_of_2(dim))
    store_keys_kernel[grid](qkv, tiles, patches, angles, layer, *shape, block // 2, TILE, angles is not None)
    stages = 1 if qkv.dtype == torch.float32 else 3  # float32 tiles would not fit in shared memory
    cached_attention_kernel[grid](qkv, tiles, patches, out, layer, *shape, block, TILE, windowed, num_stages=stages)
    return out
