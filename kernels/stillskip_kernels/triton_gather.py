"""Collects the tower's inputs for many cameras in one launch, steered by tables so that a CUDA graph can replay it.

    sources  int64 [tiles, 4]   address of the camera's uint8 [frames, H, W, 3] pixels, H, W, address of its table
    places   int32 [tokens, 3]  the patch's row (negative if it has no pixels) and column, and its line of the table

In torch this is plain indexing, which costs a dozen launches for each camera.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def gather_patches_kernel(
    sources: tl.tensor,
    places: tl.tensor,
    pixels: tl.tensor,
    added: tl.tensor,
    STRIDE: tl.constexpr,
    TILE: tl.constexpr,
    PATCH: tl.constexpr,
    VALUES: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    source = sources + token // TILE * 4
    row = tl.load(places + token * STRIDE)
    column = tl.load(places + token * STRIDE + 1)
    i = tl.arange(0, BLOCK)
    line = (i // (PATCH * PATCH * 3) * tl.load(source + 1) + row * PATCH + i // (PATCH * 3) % PATCH) * tl.load(
        source + 2
    )
    at = tl.load(source).to(tl.pointer_type(tl.uint8)) + (line + column * PATCH) * 3 + i % (PATCH * 3)
    tl.store(pixels + token * VALUES + i, tl.load(at, mask=i < tl.where(row >= 0, VALUES, 0), other=0), mask=i < VALUES)
    if HIDDEN > 0:
        entry = tl.load(places + token * STRIDE + 2)
        at_table = tl.load(source + 3).to(tl.pointer_type(added.dtype.element_ty)) + entry * HIDDEN + i
        values = tl.load(at_table, mask=i < tl.where(entry >= 0, HIDDEN, 0), other=0)
        tl.store(added + token * HIDDEN + i, values, mask=i < HIDDEN)


def gather_patches(
    sources: torch.Tensor, places: torch.Tensor, patch: int, pixels: torch.Tensor, added: torch.Tensor | None
) -> None:
    """Fills `pixels`, `[tokens, frames * patch * patch * 3]`, and `added`, `[tokens, hidden]`. Padding gets zeros."""
    (tokens, values), hidden = pixels.shape, 0 if added is None else added.shape[1]
    block = triton.next_power_of_2(max(values, hidden))
    gather_patches_kernel[(tokens,)](
        sources, places, pixels, added, places.stride(0), tokens // len(sources), patch, values, hidden, block
    )
