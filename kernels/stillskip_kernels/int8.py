"""Linear layers in integers, for x86 CPUs.

A vision tower's activations have a few huge channels, which plain int8 rounds everything else away for.
So inputs are centred, rescaled per channel, and mixed by a block Hadamard rotation that spreads what is
left of the outliers. The weights carry the inverse of all three, so only the rounding changes the result.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Protocol

import torch
import torch.nn.functional as F

# Without VNNI the CPU adds pairs of products in 16 bits, which 7-bit weights cannot overflow.
WEIGHT_LEVELS = 63

Packed = dict[str, torch.Tensor]
"""A layer's rounded weights, as one kernel wants them. They are plain tensors, and so can be kept in a file.

Whatever else it holds, "shape" is the layer's outputs and inputs.
"""


class Operation(IntEnum):
    """What a `Prologue` does. The numbers are those of `x86/prologue.h`."""

    NOTHING = 0
    LAYER_NORM = 1  # without a gain or a bias, which belong in the weights
    RMS_NORM = 2
    GELU = 3  # by tanh, which is closer to the other kind than int8 can tell
    GATED_SILU = 4  # of rows that are gates and then their values


@dataclass(frozen=True)
class Prologue:
    """What comes before a product. A kernel may do it while it rounds, which saves a pass over memory."""

    operation: Operation = Operation.NOTHING
    eps: float = 0.0

    def width_for(self, inputs: int) -> int:
        return 2 * inputs if self.operation is Operation.GATED_SILU else inputs

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        match self.operation:
            case Operation.LAYER_NORM:
                return F.layer_norm(x, x.shape[1:], eps=self.eps)
            case Operation.RMS_NORM:  # `F.rms_norm` takes three times as long on a CPU
                squares = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_()
                return x * squares.div_(x.shape[1]).add_(self.eps).rsqrt_()
            case Operation.GELU:  # and torch's tanh six times
                return F.gelu(x)
            case Operation.GATED_SILU:
                gates, values = x.chunk(2, 1)
                return F.silu(gates).mul_(values)
        return x


NO_PROLOGUE = Prologue()


class Layer(Protocol):
    """A linear layer with its prologue, in float32 rows."""

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        """With `onto`, the result is added to that in place."""


class Kernel(Protocol):
    """A way to compute `(prologue(x) * gain + shift) @ weight.T + bias`, with both factors rounded to 8 bits."""

    @property
    def name(self) -> str: ...

    def pack(self, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Packed: ...

    def layer(self, packed: Packed, prologue: Prologue = NO_PROLOGUE) -> Layer: ...


def available() -> bool:
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.onednn, "qlinear_prepack")
    )


@cache
def _hadamard(size: int) -> torch.Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))


def rotate(x: torch.Tensor, size: int) -> torch.Tensor:
    return (x.reshape(-1, size) @ _hadamard(size)).view(x.shape)


def _rotation_for(inputs: int) -> int:
    return math.gcd(inputs, 32)


class OneDnnKernel:
    """A `Kernel` on oneDNN, which uses VNNI where the CPU has it."""

    name = "onednn"

    def pack(self, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> Packed:
        rotated = rotate(weight, _rotation_for(weight.shape[1]))
        steps = rotated.abs().amax(1).clamp_(min=1e-12) / WEIGHT_LEVELS
        levels = rotated.div_(steps[:, None]).round_().to(torch.int8)
        shape = torch.tensor(weight.shape)
        return {"shape": shape, "levels": levels, "steps": steps, "bias": bias, "gain": gain, "shift": shift}

    def layer(self, packed: Packed, prologue: Prologue = NO_PROLOGUE) -> "OneDnnProduct":
        return OneDnnProduct(packed, prologue)


class OneDnnProduct:
    """A `Layer` on oneDNN, which takes a copy of the weights in an order of its own."""

    def __init__(self, packed: Packed, prologue: Prologue) -> None:
        outputs, inputs = packed["levels"].shape
        self._steps, self._bias, self._gain, self._shift = (packed[name] for name in ("steps", "bias", "gain", "shift"))
        self._prologue, self._rotation = prologue, _rotation_for(inputs)
        self._packed = torch.ops.onednn.qlinear_prepack(packed["levels"], [256, inputs])
        self._zeros = torch.zeros(outputs, dtype=torch.int64)
        self._middle = torch.tensor(128.5)  # the zero point, and the half that makes truncation round

    def product(self, levels: torch.Tensor) -> torch.Tensor:
        """The integer product alone, of uint8 rows whose zero is 128."""
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, self._packed, self._steps, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        x = rotate(torch.addcmul(self._shift, self._prologue(x), self._gain), self._rotation)
        step = torch.maximum(x.amax(1, keepdim=True), x.amin(1, keepdim=True).neg_()).add_(1e-12).div_(127)
        levels = torch.addcmul(self._middle, x, step.reciprocal(), out=x).to(torch.uint8)
        y = self.product(levels)
        torch.addcmul(self._bias, y, step, out=y)
        return y if onto is None else onto.add_(y)


def calibrate(kernel: Kernel, weight: torch.Tensor, bias: torch.Tensor | None, sample: torch.Tensor) -> Packed:
    """For `x @ weight.T + bias`, given `sample`, a batch of typical inputs as they are after the prologue."""
    mean, spread = sample.mean(0), sample.std(0)
    norms = weight.norm(dim=0)
    scale = ((spread + 0.1 * spread.mean() + 1e-6) / (norms + 1e-3 * norms.mean() + 1e-9)).sqrt()
    return kernel.pack(weight * scale, weight @ mean + (0 if bias is None else bias), 1 / scale, -mean / scale)
