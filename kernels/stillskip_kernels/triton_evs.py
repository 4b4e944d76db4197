"""The EVS score in Triton. The reference is `evs.cosine_distance`."""

import torch
import triton
import triton.language as tl


@triton.jit
def pair_distances_kernel(
    rows: tl.tensor, first: tl.tensor, second: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    pair = tl.program_id(0)
    a = rows + tl.load(first + pair) * WIDTH
    b = rows + tl.load(second + pair) * WIDTH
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


def pair_distances(rows: torch.Tensor, first: torch.Tensor, second: torch.Tensor, out: torch.Tensor) -> None:
    with torch.cuda.device_of(rows):
        pair_distances_kernel[(len(out),)](rows.contiguous(), first, second, out, WIDTH=rows.shape[1], BLOCK=1024)
