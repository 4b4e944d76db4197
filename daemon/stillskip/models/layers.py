"""The parts that every family's tower is made of, loaded from their specs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from stillskip_kernels.int8 import Kernel, calibrate
from stillskip_kernels.x86 import Target

from stillskip.errors import ConfigError
from stillskip.models.family import BlockSpec, HeadSpec, NormSpec
from stillskip.models.weights import Weights

Op = Callable[[torch.Tensor], torch.Tensor]
_FLOAT16_LIMIT = 64000.0

_ACTIVATIONS: dict[str, Op] = {
    "gelu": F.gelu,
    "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "relu2": lambda x: F.relu(x).square(),
}


@dataclass(frozen=True)
class Precision:
    """The device, and the number formats that a tower computes and caches in."""

    device: torch.device
    dtype: torch.dtype  # of activations
    cache: torch.dtype  # of cached keys and values
    int8: Kernel | None = None
    compiled: Target | None = None  # attention runs in C, built for this

    @property
    def name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype)


class Linear:
    """A linear layer. With `int8`, the first input that it sees calibrates an integer layer, which then takes over."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, precision: Precision, int8: bool = False):
        self.outputs, self.inputs = weight.shape
        self._weight: torch.Tensor = precision.place(weight)
        self._bias = None if bias is None else precision.place(bias)
        self._kernel = precision.int8 if int8 else None
        self._integer: Op | None = None

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if self._kernel and not self._integer:
            self._integer = calibrate(self._kernel, self._weight, self._bias, x)
            self._weight = torch.empty(0)
        return self._integer(x) if self._integer else F.linear(x, self._weight, self._bias)


class Loader:
    """A builder of layers from a checkpoint's tensors, in one precision."""

    def __init__(self, weights: Weights, precision: Precision) -> None:
        self.weights, self.precision = weights, precision

    def norm(self, spec: NormSpec | None) -> Op:
        if spec is None:
            return lambda x: x
        weight = self.precision.place(self.weights[f"{spec.name}.weight"])
        if spec.rms:
            return lambda x: F.rms_norm(x, weight.shape, weight, spec.eps)
        bias = self.precision.place(self.weights[f"{spec.name}.bias"])
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, spec.eps)

    def linear(self, names: Sequence[str], scale: str = "", pad: int | None = None, int8: bool = True) -> Linear:
        """Fuses `names` into one product. `pad` names an axis to fill with zeros to a size that kernels like."""
        weights = [self.weights[f"{name}.weight"] for name in names]
        biases = [self.weights[f"{name}.bias"] for name in names if f"{name}.bias" in self.weights]
        if pad is not None:
            extra = -weights[0].shape[pad] % 64
            weights = [F.pad(w, (0, extra) if pad else (0, 0, 0, extra)) for w in weights]
            biases = biases if pad else [F.pad(b, (0, extra)) for b in biases]
        weight, bias = torch.cat(weights), torch.cat(biases) if biases else None
        if (factors := self.weights.get(scale)) is not None:
            weight, bias = weight * factors[:, None], None if bias is None else bias * factors
        return Linear(weight, bias, self.precision, int8)

    def activation(self, name: str) -> Op:
        if name == "gelu_pytorch_tanh" and self.precision.int8:
            name = "gelu"  # six times as fast on a CPU, and closer than int8 can tell
        if name not in _ACTIVATIONS:
            raise ConfigError(f"unsupported model: its tower uses the activation {name!r}")
        return _ACTIVATIONS[name]


class Block:
    """One transformer layer, but for its attention."""

    def __init__(self, spec: BlockSpec, activation: str, load: Loader, last: bool) -> None:
        # Qwen2.5-VL's last block has values past float16's range. Infinite, they would make the whole row NaN.
        self._clamped = last and load.precision.dtype == torch.float16
        self.windowed, self._gated = spec.windowed, len(spec.up) == 2
        self._norm1, self._norm2 = load.norm(spec.norm1), load.norm(spec.norm2)
        self._qkv, self._out = load.linear(spec.qkv), load.linear([spec.out], spec.scales[0])
        self._up, self._down = load.linear(spec.up, pad=0), load.linear([spec.down], spec.scales[1], pad=1)
        self._activation = load.activation(activation)
        self.linears = [self._qkv, self._out, self._up, self._down]

    def qkv(self, x: torch.Tensor) -> torch.Tensor:
        return self._qkv(self._norm1(x))

    def finish(self, x: torch.Tensor, attended: torch.Tensor) -> None:
        """Adds the attention's and the feed-forward's results to `x`, in place."""
        x += self._out(attended)
        wide = self._up(self._norm2(x))
        if self._gated:
            gate, values = wide.chunk(2, -1)
            wide = self._activation(gate).mul_(values)
        else:
            wide = self._activation(wide)
        x += self._down(self._within_range(wide))
        self._within_range(x)

    def _within_range(self, x: torch.Tensor) -> torch.Tensor:
        return x.clamp_(-_FLOAT16_LIMIT, _FLOAT16_LIMIT) if self._clamped else x


class Head:
    """A projection from a cell's patches to its part of the row."""

    def __init__(self, spec: HeadSpec, load: Loader) -> None:
        self.after = spec.after
        self._patch_norm, self._cell_norm = load.norm(spec.patch_norm), load.norm(spec.cell_norm)
        self.linears = [load.linear([name], int8=False) for name in spec.linears]
        self._activation = load.activation(spec.activation)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        first, *rest = self.linears
        x = first(self._cell_norm(self._patch_norm(x).view(-1, first.inputs)))
        for linear in rest:
            x = linear(self._activation(x))
        return x
