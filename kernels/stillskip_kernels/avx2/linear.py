"""Packs weights for `linear.c`, which explains the method, and calls it."""

import torch
import torch.nn.functional as F

from stillskip_kernels.avx2.build import call
from stillskip_kernels.int8 import WEIGHT_LEVELS, rotate

_ROWS, _COLUMNS, _GROUP = 4, 16, 64
_WEIGHT_NORM = 125  # rounding 32 values adds less than 3
_INPUTS_BYTES = _ROWS * (_GROUP + 4)


class Product:
    """`(x * gain + shift) @ weight.T + bias`, with both factors rounded to 8 bits."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> None:
        self._outputs, self._inputs = weight.shape
        self._padding, down = -self._inputs % _GROUP, -self._outputs % _COLUMNS
        self._gain, self._shift = (F.pad(vector, (0, self._padding)) for vector in (gain, shift))
        self._bias = F.pad(bias, (0, down))
        rotated = rotate(F.pad(weight, (0, self._padding, 0, down)), _GROUP)
        # Output, group, quad, which of the two sums, and place in the pair.
        rotated = rotated.view(len(rotated), -1, _GROUP // 4, 2, 2)
        peaks, norms = rotated.abs().flatten(1).amax(1), rotated.square().sum((2, 4)).amax((1, 2)).sqrt()
        steps = torch.maximum(peaks / WEIGHT_LEVELS, norms / _WEIGHT_NORM).clamp_(min=1e-12)
        levels = rotated.div_(steps.view(-1, 1, 1, 1, 1)).round_()
        starts = (levels.sum((2, 4)).int() * -128).to(torch.int16).view(torch.int8)
        quads = torch.cat([starts[:, :, None], levels.to(torch.int8).flatten(3)], 2)
        self._packed = quads.view(-1, _COLUMNS, *quads.shape[1:]).permute(0, 2, 3, 1, 4).contiguous()
        self._steps = steps / _GROUP**0.5  # the kernel's rotation is not normalised

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[1:] != (self._inputs,) or x.dtype != torch.float32 or not x.is_cpu:
            raise ValueError(f"expected float32 rows of {self._inputs} on the CPU, not {x.dtype} {list(x.shape)}")
        rows, (panels, groups) = len(x), self._packed.shape[:2]
        if self._padding or rows % _ROWS:
            x = F.pad(x, (0, self._padding, 0, -rows % _ROWS))
        scratch = torch.empty(len(x) // _ROWS, groups, _INPUTS_BYTES, dtype=torch.uint8)
        y = x.new_empty(len(x), panels * _COLUMNS)
        layer = (groups, panels, self._gain, self._shift, self._packed, self._steps, self._bias)
        call("linear", *layer, x.contiguous(), len(x), scratch, y)
        return y[:rows, : self._outputs].contiguous()
