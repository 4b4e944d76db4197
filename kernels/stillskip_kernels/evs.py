"""Efficient Video Sampling (arXiv 2510.14624), with the engines' token count and tie order."""

import operator
from collections.abc import Sequence

import torch

from stillskip_kernels.dispatch import use_triton

VideoSize = Sequence[int] | torch.Tensor
_VALUES_AT_ONCE = 2**22


def _token_grid(video_size: VideoSize, merge: int) -> tuple[int, int, int]:
    try:
        steps, height, width = (operator.index(side) for side in video_size)
    except (TypeError, ValueError):
        raise ValueError(f"video_size must be three integers (T, H, W), got {video_size!r}") from None
    if min(steps, height, width) < 1:
        raise ValueError(f"the video is empty: video_size is {(steps, height, width)}")
    if isinstance(merge, bool) or not hasattr(merge, "__index__") or merge < 1:
        raise ValueError(f"spatial_merge_size must be a positive integer, got {merge!r}")
    if height % merge or width % merge:
        raise ValueError(f"spatial_merge_size {merge} does not divide H={height} and W={width}")
    return steps, height // int(merge), width // int(merge)


def compute_retained_tokens_count(video_size: VideoSize, spatial_merge_size: int, q: float) -> int:
    """`max(P, int(P * T * (1 - q)))` for P tokens per step. `video_size` is (T, H, W) before merging."""
    steps, rows, columns = _token_grid(video_size, spatial_merge_size)
    if not 0 <= q < 1:
        raise ValueError(f"the pruning ratio q must be in [0, 1), got {q!r}")
    per_step = rows * columns
    return max(per_step, int(per_step * steps * (1 - float(q))))


def cosine_distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The EVS score: one minus the cosine of matching rows of two `[n, width]` tensors, in float32."""
    distance = 1 - torch.nn.functional.cosine_similarity(a.float(), b.float(), dim=-1)
    # Reuse makes many rows equal. They must tie at exactly 0, not be ranked by rounding.
    return distance.masked_fill_((a == b).all(-1) & (distance < 0.5), 0)


def pair_distances(
    rows: torch.Tensor, first: torch.Tensor, others: torch.Tensor, second: torch.Tensor, out: torch.Tensor
) -> None:
    """`out[n] = cosine_distance(rows[first[n]], others[second[n]])`, a few at a time."""
    pairs = max(1, _VALUES_AT_ONCE // rows.shape[1])
    for start in range(0, len(out), pairs):
        part = slice(start, start + pairs)
        out[part] = cosine_distance(rows.index_select(0, first[part]), others.index_select(0, second[part]))


def step_distances(rows: torch.Tensor, per_step: int) -> torch.Tensor:
    """The score of every row after the first step's. It does not wait for a GPU."""
    scores = torch.empty(len(rows) - per_step, dtype=torch.float32, device=rows.device)
    if use_triton(rows.device) and len(scores):
        from stillskip_kernels.triton_evs import neighbour_distances

        neighbour_distances(rows, per_step, scores)
    else:
        places = torch.arange(len(scores), device=rows.device)
        pair_distances(rows, places + per_step, rows, places, scores)
    return scores


def top_mask(scores: torch.Tensor, count: int) -> torch.Tensor:
    """True at the `count` highest scores. Ties go to the lower index, which top-k would not promise."""
    order = torch.sort(scores, descending=True, stable=True).indices
    return torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, order[:count], True)


def compute_retention_mask(
    video_embeds: torch.Tensor, video_size: VideoSize, spatial_merge_size: int, q: float, flatten_output: bool = True
) -> torch.Tensor:
    """Which tokens EVS keeps: the first step, then those least like the same cell one step earlier.

    `video_embeds` is `[T*h*w, width]`, `[T, h*w, width]` or `[T, h, w, width]`, with h and w after merging.
    The mask is `[T*h*w]`, or `[T, h, w]` without `flatten_output`.
    """
    steps, rows, columns = _token_grid(video_size, spatial_merge_size)
    keep = compute_retained_tokens_count(video_size, spatial_merge_size, q)
    per_step = rows * columns
    shapes = [(steps * per_step,), (steps, per_step), (steps, rows, columns)]
    if tuple(video_embeds.shape[:-1]) not in shapes or not video_embeds.numel():
        raise ValueError(
            f"video_embeds has shape {tuple(video_embeds.shape)}, but video_size and spatial_merge_size "
            f"give {steps} x {rows} x {columns} = {steps * per_step} rows"
        )
    flat = video_embeds.reshape(steps * per_step, -1)
    if not torch.isfinite(flat).all():
        raise ValueError("video_embeds has non-finite values (NaN or infinity)")
    later = top_mask(step_distances(flat.detach(), per_step), keep - per_step)
    mask = torch.cat([later.new_ones(per_step), later])
    return mask if flatten_output else mask.view(steps, rows, columns)
