"""Our own Llama decoder, for SmolVLM on a CPU, where its products run in int8 on the tower's kernels.

A pass takes several *trees*, each a frame with its questions as branches. So all of them go through the weights
together, and each frame is read once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from stillskip_kernels.int8 import NO_PROLOGUE, Kernel, Layer, Operation, Packed, Prologue, calibrate

from stillskip.llm.backends.decoder import PassLayout, lay_out
from stillskip.models import Checkpoint
from stillskip.models.prepared import Packs, prepared
from stillskip.models.weights import Weights
from stillskip.runtime import release_memory

KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each `[heads, tokens, size]`
Past = list[KeysAndValues]  # per layer

_EMBEDDINGS, _HEAD_ROWS = "text_model.embed_tokens.weight", 6144
# A layer's products: the projections that each joins, and the normalisation before it.
_PRODUCTS = {
    "qkv": (("self_attn.q", "self_attn.k", "self_attn.v"), "input_layernorm"),
    "out": (("self_attn.o",), ""),
    "up": (("mlp.gate", "mlp.up"), "post_attention_layernorm"),
    "down": (("mlp.down",), ""),
}


@dataclass(frozen=True)
class Tree:
    """A trunk that follows `past`, and branches that each follow the trunk. All are embeddings `[tokens, width]`."""

    past: Past
    trunk: torch.Tensor
    branches: Sequence[torch.Tensor] = ()

    @property
    def lengths(self) -> list[int]:
        return [len(self.trunk), *map(len, self.branches)]


Sample = Callable[[Callable[[Sequence[int]], torch.Tensor]], Tree]


def is_plain_llama(config: dict[str, Any]) -> bool:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    extras = config.get("attention_bias") or config.get("mlp_bias") or config.get("hidden_act", "silu") != "silu"
    return config.get("model_type") == "llama" and rope.get("rope_type", "default") == "default" and not extras


class _FloatProduct:
    """A `Layer` in float32. It keeps its latest input, as a sample to calibrate on."""

    def __init__(self, weight: torch.Tensor, prologue: Prologue) -> None:
        self._weight, self._prologue, self._sample = weight, prologue, torch.empty(0)

    def __call__(self, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
        self._sample = self._prologue(x)
        y = F.linear(self._sample, self._weight)
        return y if onto is None else onto.add_(y)

    def pack(self, kernel: Kernel, first_row: int) -> Packed:
        sample = self._sample[first_row:]
        # No centring: words and pictures have different means.
        return calibrate(kernel, self._weight, None, torch.cat([sample, -sample]))


class _Layer:
    """One decoder layer. `product` makes each of its products, from that one's name in `_PRODUCTS`."""

    def __init__(self, config: dict[str, Any], product: Callable[[str], Layer]) -> None:
        self._qkv, self._out, self._up, self._down = map(product, _PRODUCTS)
        self._heads = config["num_attention_heads"]
        self._turned_heads = self._heads + (config.get("num_key_value_heads") or self._heads)

    def __call__(
        self, x: torch.Tensor, turns: torch.Tensor, layouts: Sequence[PassLayout], pasts: Sequence[KeysAndValues | None]
    ) -> list[KeysAndValues]:
        """Adds to `x` in place. `turns` is the cosine and the signed sine of each row's rotary angles."""
        size = turns.shape[-1]
        qkv = self._qkv(x).unflatten(1, (-1, size))
        turned = qkv[:, : self._turned_heads]
        turned = torch.addcmul(turned * turns[0], turned.roll(size // 2, -1), turns[1]).transpose(0, 1)
        values = qkv[:, self._turned_heads :].transpose(0, 1)
        attended, kept = x.new_empty(len(x), self._heads, size), []
        for layout, past in zip(layouts, pasts, strict=True):
            own = turned[self._heads :, layout.rows], values[:, layout.rows]
            keys, known = (torch.cat(pair, 1) for pair in zip(past, own, strict=True)) if past else own
            queries = turned[None, : self._heads, layout.rows]
            mixed = F.scaled_dot_product_attention(queries, keys[None], known[None], layout.mask, enable_gqa=True)
            attended[layout.rows] = mixed[0].transpose(0, 1)
            kept.append((keys, known))
        self._out(attended.flatten(1), onto=x)
        self._down(self._up(x), onto=x)
        return kept


class Llama:
    """A Llama decoder that takes several trees in one pass."""

    def __init__(self, checkpoint: Checkpoint, kernel: Kernel | None, opening: Sequence[int], sample: Sample) -> None:
        """`opening` begins most prompts. It is read once, in float32: the first tokens' values are too large for int8.

        `sample` makes the tree that calibrates the products, from this model's `embed`.
        """
        self._config = config = checkpoint.config["text_config"]
        self._weights = Weights(checkpoint, ("text_model.", "lm_head."))
        self._norm = Prologue(Operation.RMS_NORM, config.get("rms_norm_eps", 1e-6))
        self._prologues = {
            "qkv": self._norm,
            "out": NO_PROLOGUE,
            "up": self._norm,
            "down": Prologue(Operation.GATED_SILU),
        }
        size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        base = (config.get("rope_parameters") or config).get("rope_theta", 10000.0)
        self._frequencies = base ** -(torch.arange(0, size, 2) / size)
        self._embedding = lru_cache(4096)(lambda token: self._weights.rows(_EMBEDDINGS, token, token + 1)[0])
        self.opening, self._numbers = list(opening), range(config["num_hidden_layers"])
        self._head_starts = range(0, config["vocab_size"], _HEAD_ROWS)
        self._layers: list[_Layer]
        self._head: list[Layer]
        if kernel:
            calibrated = partial(self._calibrate, kernel, sample)
            settings = kernel.name, self.opening
            self._use_packs(kernel, prepared("llm", checkpoint, settings, calibrated, Path(__file__).parent))
        else:
            self._layers = [_Layer(config, self._float_products(number).__getitem__) for number in self._numbers]
            self._head = [self._float_head(first) for first in self._head_starts]
            self._opening_past = self.run([Tree([], self.embed(opening))])[1]

    def _float_products(self, number: int) -> dict[str, _FloatProduct]:
        """A normalisation's gain goes into the weights that follow it."""
        at, products = f"text_model.layers.{number}", {}
        for name, (parts, norm) in _PRODUCTS.items():
            weight = torch.cat([self._weights[f"{at}.{part}_proj.weight"] for part in parts])
            weight = weight.mul_(self._weights[f"{at}.{norm}.weight"]) if norm else weight
            products[name] = _FloatProduct(weight, self._prologues[name])
        return products

    def _float_head(self, first: int) -> _FloatProduct:
        name = "lm_head.weight" if "lm_head.weight" in self._weights else _EMBEDDINGS
        weight = self._weights.rows(name, first, min(first + _HEAD_ROWS, self._config["vocab_size"]))
        return _FloatProduct(weight.mul_(self._weights["text_model.norm.weight"]), self._norm)

    def _calibrate(self, kernel: Kernel, sample: Sample) -> Packs:
        """Layer by layer, so that only one is ever held in float32."""
        tree, opened, packs = sample(self.embed), len(self.opening), Packs()
        tree = Tree([], torch.cat([self.embed(self.opening), tree.trunk]), tree.branches)
        x, turns, layouts = self._prepare([tree])
        for number in self._numbers:
            products = self._float_products(number)
            ((keys, values),) = _Layer(self._config, products.__getitem__)(x, turns, layouts, [None])
            packs[f"{number}.opening"] = {"keys": keys[:, :opened].clone(), "values": values[:, :opened].clone()}
            packs |= {f"{number}.{name}": product.pack(kernel, opened) for name, product in products.items()}
            release_memory()
        for first in self._head_starts:
            part = self._float_head(first)
            part(x[len(tree.trunk) :])
            packs[f"head.{first}"] = part.pack(kernel, first_row=0)
            release_memory()
        return packs

    def _use_packs(self, kernel: Kernel, packs: Packs) -> None:
        def product(number: int, name: str) -> Layer:
            return kernel.layer(packs[f"{number}.{name}"], self._prologues[name])

        self._layers = [_Layer(self._config, partial(product, number)) for number in self._numbers]
        self._head = [kernel.layer(packs[f"head.{first}"], self._norm) for first in self._head_starts]
        openings = [packs[f"{number}.opening"] for number in self._numbers]
        self._opening_past = [(each["keys"], each["values"]) for each in openings]

    def embed(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.stack([self._embedding(token) for token in ids])

    def opened(self, tokens: int) -> Past:
        """After so many tokens of the opening."""
        return [(keys[:, :tokens], values[:, :tokens]) for keys, values in self._opening_past] if tokens else []

    def _prepare(self, trees: Sequence[Tree]) -> tuple[torch.Tensor, torch.Tensor, list[PassLayout]]:
        layouts = lay_out([(tree.past[0][0].shape[1] if tree.past else 0, tree.lengths) for tree in trees])
        angles = torch.cat([layout.positions for layout in layouts])[:, None, None] * self._frequencies
        turns = torch.stack([torch.cat([angles.cos()] * 2, -1), torch.cat([-angles.sin(), angles.sin()], -1)])
        return torch.cat([part for tree in trees for part in (tree.trunk, *tree.branches)]), turns, layouts

    def run(self, trees: Sequence[Tree]) -> tuple[torch.Tensor, Past]:
        """The next token's log-probabilities at every end, in order; and what the first tree leaves for the next."""
        x, turns, layouts = self._prepare(trees)
        past = Past()
        for number, layer in enumerate(self._layers):
            kept = layer(x, turns, layouts, [tree.past[number] if tree.past else None for tree in trees])
            past.append(kept[0])
        ends = x[torch.cat([layout.ends for layout in layouts])]
        return torch.cat([part(ends) for part in self._head], 1).log_softmax(1), past
