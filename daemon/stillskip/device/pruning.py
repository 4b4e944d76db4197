"""Adaptive pruning: a token is kept if it differs enough from the last one *kept* for its cell."""

from collections.abc import Sequence

import torch
from stillskip_kernels.evs import cosine_distance

# The detector tells change from noise better than a cosine can, so a cell that it has not
# reported needs to have moved this much further.
UNREPORTED_FACTOR = 5


class Kept:
    """The last kept row of every cell, and which cells the detector has reported since."""

    def __init__(self, rows: torch.Tensor) -> None:
        self.rows = rows
        self.reported = torch.zeros(len(rows), dtype=torch.bool, device=rows.device)

    def advance(self, rows: torch.Tensor, news: torch.Tensor, threshold: float) -> torch.Tensor:
        """Which of the next step's rows to keep."""
        reported = self.reported | news
        distance = cosine_distance(rows, self.rows)
        keep = (distance > threshold * UNREPORTED_FACTOR) | (reported & (distance > threshold))
        self.rows, self.reported = torch.where(keep[:, None], rows, self.rows), reported & ~keep
        return keep


def adaptive_mask(
    rows: Sequence[torch.Tensor], news: Sequence[torch.Tensor], threshold: float, budget: int
) -> torch.Tensor:
    """The flat mask for a clip. If more than `budget` tokens qualify, the threshold rises until they fit."""

    def mask(level: float) -> torch.Tensor:
        kept = Kept(rows[0])
        later = [kept.advance(step, told, level) for step, told in zip(rows[1:], news[1:], strict=True)]
        return torch.cat([torch.ones_like(news[0]), *later])

    best = mask(threshold)
    if best.sum() <= budget:
        return best
    low, high = threshold, 2.01  # no two rows are further apart than 2
    best = mask(high)
    for _ in range(10):
        middle = (low * high) ** 0.5
        if (trial := mask(middle)).sum() <= budget:
            high, best = middle, trial
        else:
            low = middle
    return best
