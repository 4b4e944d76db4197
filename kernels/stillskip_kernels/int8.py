"""Linear layers in integers, for x86 CPUs.

A vision tower's activations have a few huge channels, which plain int8 rounds everything else away for.
So inputs are centred, rescaled per channel, and mixed by a block Hadamard rotation that spreads what is
left of the outliers. The weights carry the inverse of all three, so only the rounding changes the result.
"""

import math
from collections.abc import Callable
from functools import cache

import torch

# Without VNNI the CPU adds pairs of products in 16 bits, which 7-bit weights cannot overflow.
WEIGHT_LEVELS = 63

Layer = Callable[[torch.Tensor], torch.Tensor]
Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], Layer]
"""Takes `weight`, `bias`, `gain` and `shift`, and gives `(x * gain + shift) @ weight.T + bias` in float32."""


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


class OneDnnProduct:
    """A `Kernel` on oneDNN, which uses VNNI where the CPU has it."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, gain: torch.Tensor, shift: torch.Tensor) -> None:
        outputs, inputs = weight.shape
        self._bias, self._gain, self._shift, self._rotation = bias, gain, shift, math.gcd(inputs, 32)
        rotated = rotate(weight, self._rotation)
        self._steps = rotated.abs().amax(1).clamp_(min=1e-12) / WEIGHT_LEVELS
        levels = rotated.div_(self._steps[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, [256, inputs])
        self._zeros = torch.zeros(outputs, dtype=torch.int64)
        self._middle = torch.tensor(128.5)  # the zero point, and the half that makes truncation round

    def product(self, levels: torch.Tensor) -> torch.Tensor:
        """The integer product alone, of uint8 rows whose zero is 128."""
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, self._packed, self._steps, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x = rotate(torch.addcmul(self._shift, x, self._gain), self._rotation)
        step = torch.maximum(x.amax(1, keepdim=True), x.amin(1, keepdim=True).neg_()).add_(1e-12).div_(127)
        levels = torch.addcmul(self._middle, x, step.reciprocal(), out=x).to(torch.uint8)
        y = self.product(levels)
        return torch.addcmul(self._bias, y, step, out=y)


def calibrate(kernel: Kernel, weight: torch.Tensor, bias: torch.Tensor | None, sample: torch.Tensor) -> Layer:
    """`x @ weight.T + bias`, given `sample`, a batch of typical inputs."""
    mean, spread = sample.mean(0), sample.std(0)
    norms = weight.norm(dim=0)
    scale = ((spread + 0.1 * spread.mean() + 1e-6) / (norms + 1e-3 * norms.mean() + 1e-9)).sqrt()
    return kernel(weight * scale, weight @ mean + (0 if bias is None else bias), 1 / scale, -mean / scale)
