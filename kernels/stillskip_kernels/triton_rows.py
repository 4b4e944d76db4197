"""Copies rows between one tensor and any addresses, in one launch. The reference is `chunks.ChunkedRows`."""

import torch
import triton
import triton.language as tl

_BLOCK = 1024


@triton.jit
def copy_rows_kernel(
    addresses: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
    SCATTER: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    far = tl.multiple_of(tl.load(addresses + row).to(tl.pointer_type(rows.dtype.element_ty)), ALIGNMENT)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < WIDTH
        if SCATTER:
            tl.store(far + column, tl.load(rows + row * WIDTH + column, mask=inside), mask=inside)
        else:
            tl.store(rows + row * WIDTH + column, tl.load(far + column, mask=inside), mask=inside)


def copy_rows(addresses: torch.Tensor, rows: torch.Tensor, alignment: int, scatter: bool) -> None:
    """To the `addresses` if `scatter`, and else from them. Each is a multiple of `alignment`. `rows` is contiguous."""
    copy_rows_kernel[(len(rows),)](addresses, rows, rows.shape[1], alignment, _BLOCK, scatter)
