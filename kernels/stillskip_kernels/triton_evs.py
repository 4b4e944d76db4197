"""The EVS score in Triton. The reference is `evs.cosine_distance_reference`."""

import torch
import triton
import triton.language as tl


@triton.jit
def cosine_distance_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    ab = tl.zeros([BLOCK], tl.float32)
    aa = tl.zeros([BLOCK], tl.float32)
    bb = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(a + row * WIDTH + column, mask=column < WIDTH, other=0).to(tl.float32)
        y = tl.load(b + row * WIDTH + column, mask=column < WIDTH, other=0).to(tl.float32)
        ab += x * y
        aa += x * x
        bb += y * y
    # One root of the product: equal rows then score exactly 0 and tie, as the ranking expects.
    norms = tl.sqrt_rn(tl.sum(aa, 0).to(tl.float32) * tl.sum(bb, 0))
    tl.store(out + row, 1 - tl.div_rn(tl.sum(ab, 0), tl.maximum(norms, 1e-16)))


def cosine_distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = torch.empty(len(a), dtype=torch.float32, device=a.device)
    with torch.cuda.device_of(a):
        cosine_distance_kernel[(len(a),)](a.contiguous(), b.contiguous(), out, WIDTH=a.shape[1], BLOCK=1024)
    return out
