"""The EVS score in Triton. The reference is `evs.cosine_distance`."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def pair_distances_kernel(
    like: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pair = tl.program_id(0)
    a = tl.multiple_of(tl.load(first + pair).to(tl.pointer_type(like.dtype.element_ty)), ALIGNMENT)
    b = tl.multiple_of(tl.load(second + pair).to(tl.pointer_type(like.dtype.element_ty)), ALIGNMENT)
    ab = tl.zeros([BLOCK], tl.float32)
    aa = tl.zeros([BLOCK], tl.float32)
    bb = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(a + column, mask=column < WIDTH, other=0).to(tl.float32)
        y = tl.load(b + column, mask=column < WIDTH, other=0).to(tl.float32)
        ab += x * y
        aa += x * x
        bb += y * y
    # One root of the product: equal rows then score exactly 0 and tie, as the ranking expects.
    norms = tl.sqrt_rn(tl.sum(aa, 0).to(tl.float32) * tl.sum(bb, 0))
    tl.store(out + pair, 1 - tl.div_rn(tl.sum(ab, 0), tl.maximum(norms, 1e-16)))


def pair_distances(
    like: torch.Tensor, first: torch.Tensor, second: torch.Tensor, alignment: int, out: torch.Tensor
) -> None:
    """Of rows `like` that tensor's, at the addresses `first` and `second`, which are multiples of `alignment`."""
    with torch.cuda.device_of(like):
        pair_distances_kernel[(len(out),)](like, first, second, out, like.shape[1], alignment, BLOCK=1024)


def neighbour_distances(rows: torch.Tensor, apart: int, out: torch.Tensor) -> None:
    """`out[n]` is the distance between `rows[n + apart]` and `rows[n]`."""
    rows = rows.contiguous()
    row_bytes = rows.shape[1] * rows.itemsize
    earlier = torch.arange(len(out), device=rows.device) * row_bytes + rows.data_ptr()
    pair_distances(rows, earlier + apart * row_bytes, earlier, math.gcd(rows.data_ptr(), row_bytes, 16), out)
