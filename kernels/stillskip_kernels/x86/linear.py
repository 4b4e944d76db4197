"""Packs weights for `linear.c`, whose headers explain each layout, and calls it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from stillskip_kernels.int8 import NO_PROLOGUE, WEIGHT_LEVELS, Layer, Operation, Packed, Prologue, rotate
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


@dataclass(frozen=True)
class CompiledKernel:
    """A `Kernel` in C."""

    target: Target

    @property
    def name(self) -> str:
        return self.target.name

    def pack(self, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Packed:
        target, (outputs, inputs) = self.target, weight.shape
        across, down = -inputs % _GROUP, -outputs % target.panel
        rotated = rotate(F.pad(weight, (0, across, 0, down)), _GROUP)
        lines, steps = (_for_16_bit_sums if target is AVX2 else _for_32_bit_sums)(rotated)
        return {
            "shape": torch.tensor(weight.shape),
            "gain": F.pad(gain, (0, across)),
            "shift": F.pad(shift, (0, across)),
            "panels": lines.view(len(lines) // target.panel, target.panel, -1, 4).transpose(1, 2).contiguous(),
            "steps": steps / _GROUP**0.5,  # the kernel's rotation is not normalised
            "bias": F.pad(bias, (0, down)),
        }

    def layer(self, packed: Packed, prologue: Prologue = NO_PROLOGUE) -> Layer:
        return _Product(self.target, packed, prologue)


class _Product:
    """A `Layer` that is one call of the C kernel, if its sizes are whole groups and panels."""

    def __init__(self, target: Target, packed: Packed, prologue: Prologue) -> None:
        self._target, self._prologue = target, prologue
        self._eps = torch.tensor([prologue.eps], dtype=torch.float32)
        self._outputs, inputs = packed["shape"].tolist()
        self._width, self._padding = prologue.width_for(inputs), -inputs % _GROUP
        self._groups, self._columns = len(packed["gain"]) // _GROUP, len(packed["bias"])
        self._tensors = [packed[name] for name in ("gain", "shift", "panels", "steps", "bias")]

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        if x.shape[1:] != (self._width,) or x.dtype != torch.float32 or not x.is_cpu:
            raise ValueError(f"expected float32 rows of {self._width} on the CPU, not {x.dtype} {list(x.shape)}")
        rows, target, operation = len(x), self._target, self._prologue.operation
        if self._padding:
            x, operation = F.pad(self._prologue(x), (0, self._padding)), Operation.NOTHING
        if x.stride(1) != 1:
            x = x.contiguous()
        fits = onto is not None and onto.shape == (rows, self._columns) and onto.dtype == x.dtype
        y = onto if onto is not None and fits and onto.is_contiguous() else x.new_empty(rows, self._columns)
        scratch = torch.empty(rows + target.rows, self._groups, _GROUP + 4, dtype=torch.uint8)
        sizes, inputs = (self._groups, self._columns // target.panel), (operation, self._eps, x, rows, x.stride(0))
        if rows:
            call(target, "linear", *sizes, *self._tensors, *inputs, scratch, y, y is onto)
        if y is onto:
            return y
        return y[:, : self._outputs] if onto is None else onto.add_(y[:, : self._outputs])
