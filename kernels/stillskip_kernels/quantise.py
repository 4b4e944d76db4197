"""Rows in 8 bits, with a scale for each block of values, so that one large value cannot flatten the whole row."""

import torch


def quantise_rows(rows: torch.Tensor, block: int, out: torch.Tensor) -> None:
    """Each line of the uint8 `out` gets a float32 `scale = max(abs(block)) / 127` per block, then int8 `value / scale`.

    It does not wait for a GPU.
    """
    blocks = rows.unflatten(1, (-1, block))
    scales = blocks.abs().amax(2, keepdim=True).float().div_(127).clamp_(min=torch.finfo(torch.float32).tiny)
    scale_bytes = scales.view(torch.uint8).flatten(1)
    out[:, : scale_bytes.shape[1]].copy_(scale_bytes)
    out[:, scale_bytes.shape[1] :].view(torch.int8).copy_(torch.div(blocks, scales).round_().flatten(1))
