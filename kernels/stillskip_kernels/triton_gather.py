"""Looks up rows in many cameras' tables in one launch, steered by addresses so that a CUDA graph can replay it.

    out[token] = table_of(token's tile)[lines[token]],   or zeros where the line is negative

In torch this is plain indexing, with launches for each camera.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def gather_rows_kernel(
    tables: tl.tensor,
    lines: tl.tensor,
    out: tl.tensor,
    STRIDE: tl.constexpr,
    TILE: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    line = tl.load(lines + token * STRIDE)
    i = tl.arange(0, BLOCK)
    at = tl.load(tables + token // TILE).to(tl.pointer_type(out.dtype.element_ty)) + line * HIDDEN + i
    values = tl.load(at, mask=i < tl.where(line >= 0, HIDDEN, 0), other=0)
    tl.store(out + token * HIDDEN + i, values, mask=i < HIDDEN)


def gather_rows(tables: torch.Tensor, lines: torch.Tensor, out: torch.Tensor) -> None:
    """`tables` is int64 `[tiles]`, `lines` int32 `[tokens]`, and `out` `[tokens, hidden]`."""
    tokens, hidden = out.shape
    block = triton.next_power_of_2(hidden)
    gather_rows_kernel[(tokens,)](tables, lines, out, lines.stride(0), tokens // len(tables), hidden, block)
