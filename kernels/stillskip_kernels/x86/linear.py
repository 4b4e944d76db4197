"""Packs weights for `linear.c`, whose headers explain each layout, and calls it."""

import torch
import torch.nn.functional as F

from stillskip_kernels.int8 import WEIGHT_LEVELS, rotate
from stillskip_kernels.x86.build import AVX2, Target, call

_GROUP = 64
_WEIGHT_NORM = 125  # rounding 32 values adds less than 3


def _for_16_bit_sums(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Per output, its lines of four bytes, and the value of a level. Each group leads with where its sums begin."""
    # Output, group, quad, which of the two sums, and place in the pair.
    weight = weight.view(len(weight), -1, _GROUP // 4, 2, 2)
    peaks, norms = weight.abs().flatten(1).amax(1), weight.square().sum((2, 4)).amax((1, 2)).sqrt()
    steps = torch.maximum(peaks / WEIGHT_LEVELS, norms / _WEIGHT_NORM).clamp_(min=1e-12)
    levels = weight.div_(steps.view(-1, 1, 1, 1, 1)).round_()
    starts = (levels.sum((2, 4)).int() * -128).to(torch.int16).view(torch.int8)
    return torch.cat([starts[:, :, None], levels.to(torch.int8).flatten(3)], 2), steps


def _for_32_bit_sums(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Likewise, with one beginning for the whole row."""
    steps = (weight.abs().amax(1) / 127).clamp_(min=1e-12)
    levels = weight.div_(steps[:, None]).round_()
    starts = (levels.sum(1, keepdim=True).int() * -128).view(torch.int8)
    return torch.cat([starts, levels.to(torch.int8)], 1), steps


class Product:
    """A linear layer in C. `(x * gain + shift) @ weight.T + bias`, with both factors rounded to 8 bits."""

    def __init__(
        self, target: Target, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor
    ) -> None:
        self._target = target
        self._outputs, self._inputs = weight.shape
        self._padding, down = -self._inputs % _GROUP, -self._outputs % target.panel
        self._gain, self._shift = (F.pad(vector, (0, self._padding)) for vector in (gain, shift))
        self._bias = F.pad(bias, (0, down))
        rotated = rotate(F.pad(weight, (0, self._padding, 0, down)), _GROUP)
        lines, steps = (_for_16_bit_sums if target is AVX2 else _for_32_bit_sums)(rotated)
        self._packed = lines.view(len(lines) // target.panel, target.panel, -1, 4).transpose(1, 2).contiguous()
        self._steps = steps / _GROUP**0.5  # the kernel's rotation is not normalised

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[1:] != (self._inputs,) or x.dtype != torch.float32 or not x.is_cpu:
            raise ValueError(f"expected float32 rows of {self._inputs} on the CPU, not {x.dtype} {list(x.shape)}")
        rows, groups, target = len(x), len(self._gain) // _GROUP, self._target
        if self._padding or rows % target.rows:
            x = F.pad(x, (0, self._padding, 0, -rows % target.rows))
        scratch = torch.empty(len(x), groups, _GROUP + 4, dtype=torch.uint8)
        y = x.new_empty(len(x), len(self._bias))
        layer = (groups, len(self._packed), self._gain, self._shift, self._packed, self._steps, self._bias)
        call(target, "linear", *layer, x.contiguous(), len(x), scratch, y)
        return y[:rows, : self._outputs].contiguous()
