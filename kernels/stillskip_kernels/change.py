"""How much each cell of a step differs from earlier pixels.

A step is reduced to *samples*, the means of 4x4 pixels, laid out `[cells, channels, side, side]`.
The frames of a two-frame step count as further channels. Against earlier samples `e`, a cell scores

    max over channels and 2x2 windows of  mean |s - e * gain|,   gain = (mean(s) + 1) / (mean(e) + 1)

so that an object of 8x8 pixels counts at its full contrast, while a change of the whole cell's
brightness scores nothing. That shows in the cell's means, which the caller weighs against exposure.
"""

import torch
import torch.nn.functional as F

from stillskip_kernels.dispatch import use_triton

SAMPLE = 4


def change_scores_reference(
    pixels: torch.Tensor, watched: torch.Tensor, encoded: torch.Tensor, previous: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    frames, height, width, _ = pixels.shape
    cells, channels, side, _ = encoded.shape
    sums = pixels.view(-1, SAMPLE, width * 3).sum(1, dtype=torch.int16).view(-1, SAMPLE, 3)
    sums = sums[:, 0] + sums[:, 1] + sums[:, 2] + sums[:, 3]
    grid = sums.view(frames, height // SAMPLE // side, side, -1, side, 3).permute(1, 3, 0, 5, 2, 4)
    samples = grid.reshape(cells, channels, side, side) * (watched[:, None] / SAMPLE**2)
    means = samples.mean((2, 3), keepdim=True)

    def score(earlier: torch.Tensor) -> torch.Tensor:
        gain = (means + 1) / (earlier.mean((2, 3), keepdim=True) + 1)
        difference = torch.addcmul(samples, earlier, gain, value=-1).abs_()
        return F.avg_pool2d(difference, 2, stride=1).amax((1, 2, 3))[:, None]

    return samples, torch.cat([score(encoded), score(previous), means.flatten(1)], 1)


def change_scores(
    pixels: torch.Tensor, watched: torch.Tensor, encoded: torch.Tensor, previous: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the step's samples, and per cell `[score against encoded, against previous, *means]`.

    `pixels` is uint8 `[frames, H, W, 3]`. `watched` is `[cells, side, side]`, 0 where change is ignored.
    """
    if use_triton(pixels.device):
        from stillskip_kernels import triton_change

        return triton_change.change_scores(pixels, watched, encoded, previous)
    return change_scores_reference(pixels, watched, encoded, previous)
