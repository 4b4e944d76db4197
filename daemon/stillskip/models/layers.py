"""The parts that every family's tower is made of, loaded from their specs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from stillskip_kernels.int8 import NO_PROLOGUE, Kernel, Operation, Packed, Prologue, calibrate
from stillskip_kernels.x86 import Target

from stillskip.errors import ConfigError
from stillskip.models.family import BlockSpec, HeadSpec, NormSpec
from stillskip.models.weights import Weights

Op = Callable[[torch.Tensor], torch.Tensor]
Matrices = tuple[torch.Tensor, torch.Tensor | None]  # a weight and a bias
_FLOAT16_LIMIT = 64000.0

_ACTIVATIONS: dict[str, Op] = {
    "gelu": F.gelu,
    "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "relu2": lambda x: F.relu(x).square(),
}
# Those that an int8 kernel does itself, by name and by whether they are gated.
_FUSED = {
    ("gelu", False): Operation.GELU,
    ("gelu_pytorch_tanh", False): Operation.GELU,
    ("silu", True): Operation.GATED_SILU,
}


@dataclass(frozen=True)
class Precision:
    """The device, and the number formats that a tower computes and caches in."""

    device: torch.device
    dtype: torch.dtype  # of activations
    cache: torch.dtype  # of cached keys and values, unless the C kernel has a format of its own
    int8: Kernel | None = None
    compiled: Target | None = None  # attention runs in C, built for this

    @property
    def name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype)


def _unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


class FloatLinear:
    """A linear layer, with the normalisation that comes `before` it."""

    def __init__(self, matrices: Matrices, precision: Precision, before: Op = _unchanged) -> None:
        weight, bias = matrices
        self.outputs, self.inputs = weight.shape
        self._weight, self._bias = precision.place(weight), None if bias is None else precision.place(bias)
        self._before = before

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        y = F.linear(self._before(x), self._weight, self._bias)
        return y if onto is None else onto.add_(y)


class IntegerLinear:
    """A linear layer in int8. If `packs` lacks its name, the first input calibrates it, and puts it there."""

    def __init__(
        self, name: str, read: Callable[[], Matrices], kernel: Kernel, prologue: Prologue, packs: dict[str, Packed]
    ) -> None:
        self._name, self._kernel, self._prologue, self._packs = name, kernel, prologue, packs
        self._matrices = None if name in packs else read()
        self.outputs, self.inputs = map(int, self._matrices[0].shape if self._matrices else packs[name]["shape"])
        self._layer = None if self._matrices else kernel.layer(packs[name], prologue)

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        if self._layer is None:
            assert self._matrices is not None
            self._packs[self._name] = calibrate(self._kernel, *self._matrices, self._prologue(x))
            self._matrices, self._layer = None, self._kernel.layer(self._packs[self._name], self._prologue)
        return self._layer(x, onto)


Linear = FloatLinear | IntegerLinear


class Loader:
    """A builder of layers from a checkpoint's tensors, in one precision. `packs` are as for `IntegerLinear`."""

    def __init__(self, weights: Weights, precision: Precision, packs: dict[str, Packed]) -> None:
        self.weights, self.precision, self._packs = weights, precision, packs

    def norm(self, spec: NormSpec | None) -> Op:
        if spec is None:
            return _unchanged
        weight = self.precision.place(self.weights[f"{spec.name}.weight"])
        if spec.rms:
            return lambda x: F.rms_norm(x, weight.shape, weight, spec.eps)
        bias = self.precision.place(self.weights[f"{spec.name}.bias"])
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, spec.eps)

    def _matrices(self, names: Sequence[str], scale: str, pad: int | None) -> Matrices:
        weights = [self.weights[f"{name}.weight"] for name in names]
        biases = [self.weights[f"{name}.bias"] for name in names if f"{name}.bias" in self.weights]
        if pad is not None:
            extra = -weights[0].shape[pad] % 64
            weights = [F.pad(w, (0, extra) if pad else (0, 0, 0, extra)) for w in weights]
            biases = biases if pad else [F.pad(b, (0, extra)) for b in biases]
        weight, bias = torch.cat(weights), torch.cat(biases) if biases else None
        if (factors := self.weights.get(scale)) is not None:
            weight, bias = weight * factors[:, None], None if bias is None else bias * factors
        return weight, bias

    def _with_gain_and_bias(self, norm: NormSpec, read: Callable[[], Matrices]) -> Matrices:
        weight, bias = read()
        if not norm.rms:
            bias = F.linear(self.weights[f"{norm.name}.bias"], weight, bias)
        return weight * self.weights[f"{norm.name}.weight"], bias

    def linear(
        self,
        names: Sequence[str],
        scale: str = "",
        pad: int | None = None,
        norm: NormSpec | None = None,
        prologue: Prologue = NO_PROLOGUE,
        exact: bool = False,
    ) -> Linear:
        """Fuses `names` into one product. `pad` names an axis to fill with zeros to a size that kernels like.

        It comes after a `norm`, or in int8 after a `prologue`. An `exact` one is never in int8.
        """
        read: Callable[[], Matrices] = partial(self._matrices, names, scale, pad)
        if exact or not self.precision.int8:
            return FloatLinear(read(), self.precision, self.norm(norm))
        if norm:
            prologue = Prologue(Operation.RMS_NORM if norm.rms else Operation.LAYER_NORM, norm.eps)
            read = partial(self._with_gain_and_bias, norm, read)
        return IntegerLinear(names[0], read, self.precision.int8, prologue, self._packs)

    def activation(self, name: str, gated: bool = False) -> Op:
        """A `gated` one takes rows of gates and then their values."""
        if name not in _ACTIVATIONS:
            raise ConfigError(f"unsupported model: its tower uses the activation {name!r}")
        activation = _ACTIVATIONS[name]

        def gate(x: torch.Tensor) -> torch.Tensor:
            gates, values = x.chunk(2, -1)
            return activation(gates).mul_(values)

        return gate if gated else activation


class Block:
    """One transformer layer, but for its attention."""

    def __init__(self, spec: BlockSpec, activation: str, load: Loader, last: bool) -> None:
        # Qwen2.5-VL's last block has values past float16's range. Infinite, they would make the whole row NaN.
        self._clamped = last and load.precision.dtype == torch.float16
        self.windowed, gated = spec.windowed, len(spec.up) == 2
        fused = _FUSED.get((activation, gated)) if load.precision.int8 else None
        self._activation = _unchanged if fused else load.activation(activation, gated)
        self.qkv, self._out = load.linear(spec.qkv, norm=spec.norm1), load.linear([spec.out], spec.scales[0])
        self._up = load.linear(spec.up, pad=0, norm=spec.norm2)
        self._down = load.linear([spec.down], spec.scales[1], pad=1, prologue=Prologue(fused or Operation.NOTHING))
        self.linears = [self.qkv, self._out, self._up, self._down]

    def finish(self, x: torch.Tensor, attended: torch.Tensor) -> None:
        """Adds the attention's and the feed-forward's results to `x`, in place."""
        self._out(attended, onto=x)
        self._down(self._within_range(self._activation(self._up(x))), onto=x)
        self._within_range(x)

    def _within_range(self, x: torch.Tensor) -> torch.Tensor:
        return x.clamp_(-_FLOAT16_LIMIT, _FLOAT16_LIMIT) if self._clamped else x


class Head:
    """A projection from a cell's patches to its part of the row. With `exact`, it is never in int8."""

    def __init__(self, spec: HeadSpec, load: Loader, exact: bool) -> None:
        self.after = spec.after
        self.normalise, self._cell_norm = load.norm(spec.patch_norm), load.norm(spec.cell_norm)
        self.linears = [load.linear([name], exact=exact) for name in spec.linears]
        self._activation = load.activation(spec.activation)

    def __call__(self, normalised: torch.Tensor) -> torch.Tensor:
        """Takes whole cells of patches, from `normalise`."""
        first, *rest = self.linears
        x = first(self._cell_norm(normalised.view(-1, first.inputs)))
        for linear in rest:
            x = linear(self._activation(x))
        return x
