"""Our own Llama decoder, for SmolVLM on a CPU, where its products run in int8 on the tower's kernels.

A pass takes several *trees*, each a frame with its questions as branches. So all of them go through the weights
together, and each frame is read once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from stillskip_kernels.int8 import Kernel, Layer, calibrate

from stillskip.llm.backends.decoder import PassLayout, lay_out
from stillskip.models import Checkpoint
from stillskip.models.weights import Weights
from stillskip.runtime import release_memory

KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each `[heads, tokens, size]`
Past = list[KeysAndValues]  # per layer

_EMBEDDINGS, _HEAD_ROWS = "text_model.embed_tokens.weight", 6144
_ROW_TILE, _OUTPUT_TILE = 8, 48  # for other sizes, the kernels would pad and copy at every product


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


def _normalised(x: torch.Tensor, eps: float) -> torch.Tensor:
    """`F.rms_norm`, in a third of its time on a CPU."""
    return x * torch.linalg.vector_norm(x, dim=1, keepdim=True).square_().div_(x.shape[1]).add_(eps).rsqrt_()


class Product:
    """A matrix product with fixed weights.

    It runs in float32 until it has seen a sample, and has been told to settle.
    """

    def __init__(self, weight: torch.Tensor) -> None:
        self._outputs, self._sample = len(weight), torch.empty(0)
        self._weight = F.pad(weight, (0, 0, 0, -len(weight) % _OUTPUT_TILE))
        self._settled: Layer | None = None

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if self._settled:
            return self._settled(x)[:, : self._outputs]
        self._sample = x
        return F.linear(x, self._weight[: self._outputs])

    def settle(self, kernel: Kernel | None, first_row: int) -> None:
        weight, sample = self._weight, self._sample[first_row:]
        both_signs = torch.cat([sample, -sample])  # no centring: words and pictures have different means
        self._settled = calibrate(kernel, weight, None, both_signs) if kernel else partial(F.linear, weight=weight)
        self._weight = self._sample = torch.empty(0)


class _Layer:
    """One decoder layer's weights."""

    def __init__(self, weights: Weights, name: str, config: dict[str, Any]) -> None:
        def product(*parts: str, norm: str = "") -> Product:
            weight = torch.cat([weights[f"{name}.{part}_proj.weight"] for part in parts])
            return Product(weight.mul_(weights[f"{name}.{norm}.weight"]) if norm else weight)

        self._qkv = product("self_attn.q", "self_attn.k", "self_attn.v", norm="input_layernorm")
        self._up = product("mlp.gate", "mlp.up", norm="post_attention_layernorm")
        self._out, self._down = product("self_attn.o"), product("mlp.down")
        self.products = [self._qkv, self._out, self._up, self._down]
        self._heads, self._eps = config["num_attention_heads"], config.get("rms_norm_eps", 1e-6)
        self._turned_heads = self._heads + (config.get("num_key_value_heads") or self._heads)

    def __call__(
        self, x: torch.Tensor, turns: torch.Tensor, layouts: Sequence[PassLayout], pasts: Sequence[KeysAndValues | None]
    ) -> tuple[torch.Tensor, list[KeysAndValues]]:
        """`turns` is the cosine and the signed sine of each row's rotary angles."""
        size = turns.shape[-1]
        qkv = self._qkv(_normalised(x, self._eps)).unflatten(1, (-1, size))
        turned = qkv[:, : self._turned_heads]
        turned = torch.addcmul(turned * turns[0], turned.roll(size // 2, -1), turns[1]).transpose(0, 1)
        values = qkv[:, self._turned_heads :].transpose(0, 1)
        attended, kept = x.new_zeros(len(x), self._heads, size), []
        for layout, past in zip(layouts, pasts, strict=True):
            own = turned[self._heads :, layout.rows], values[:, layout.rows]
            keys, known = (torch.cat(pair, 1) for pair in zip(past, own, strict=True)) if past else own
            queries = turned[None, : self._heads, layout.rows]
            mixed = F.scaled_dot_product_attention(queries, keys[None], known[None], layout.mask, enable_gqa=True)
            attended[layout.rows] = mixed[0].transpose(0, 1)
            kept.append((keys, known))
        x = self._out(attended.flatten(1)).add_(x)
        gate, up = self._up(_normalised(x, self._eps)).chunk(2, 1)
        return self._down(F.silu(gate).mul_(up)).add_(x), kept


class Llama:
    """A Llama decoder that takes several trees in one pass."""

    def __init__(self, checkpoint: Checkpoint, kernel: Kernel | None, opening: Sequence[int], sample: Sample) -> None:
        """`opening` begins most prompts. It is read once, in float32: the first tokens' values are too large for int8.

        `sample` makes the tree that calibrates the products, from this model's `embed`.
        """
        config = checkpoint.config["text_config"]
        self._weights, self._eps = Weights(checkpoint, ("text_model.", "lm_head.")), config.get("rms_norm_eps", 1e-6)
        size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        base = (config.get("rope_parameters") or config).get("rope_theta", 10000.0)
        self._frequencies = base ** -(torch.arange(0, size, 2) / size)
        self._embedding = lru_cache(4096)(lambda token: self._weights.rows(_EMBEDDINGS, token, token + 1)[0])
        self.opening, self._opening_past = list(opening), Past()

        tree = sample(self.embed)
        tree = Tree([], torch.cat([self.embed(opening), tree.trunk]), tree.branches)
        x, turns, layouts = self._prepare([tree])
        self._layers: list[_Layer] = []
        for number in range(config["num_hidden_layers"]):  # one by one, so that only one is ever held in float32
            layer = _Layer(self._weights, f"text_model.layers.{number}", config)
            x, ((keys, values),) = layer(x, turns, layouts, [None])
            self._opening_past.append((keys[:, : len(opening)].clone(), values[:, : len(opening)].clone()))
            for product in layer.products:
                product.settle(kernel, first_row=len(opening))
            self._layers.append(layer)
            release_memory()
        self._head = self._load_head(config, kernel, _normalised(x[len(tree.trunk) : layouts[0].rows.stop], self._eps))

    def _load_head(self, config: dict[str, Any], kernel: Kernel | None, sample: torch.Tensor) -> list[Product]:
        name = "lm_head.weight" if "lm_head.weight" in self._weights else _EMBEDDINGS
        norm, parts = self._weights["text_model.norm.weight"], []
        for first in range(0, config["vocab_size"], _HEAD_ROWS):
            part = Product(self._weights.rows(name, first, min(first + _HEAD_ROWS, config["vocab_size"])).mul_(norm))
            part(sample)
            part.settle(kernel, first_row=0)
            parts.append(part)
            release_memory()
        return parts

    def embed(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.stack([self._embedding(token) for token in ids])

    def opened(self, tokens: int) -> Past:
        """After so many tokens of the opening."""
        return [(keys[:, :tokens], values[:, :tokens]) for keys, values in self._opening_past] if tokens else []

    def _prepare(self, trees: Sequence[Tree]) -> tuple[torch.Tensor, torch.Tensor, list[PassLayout]]:
        layouts = lay_out([(tree.past[0][0].shape[1] if tree.past else 0, tree.lengths) for tree in trees])
        angles = torch.cat([layout.positions for layout in layouts])[:, None, None] * self._frequencies
        turns = torch.stack([torch.cat([angles.cos()] * 2, -1), torch.cat([-angles.sin(), angles.sin()], -1)])
        x = torch.cat([part for tree in trees for part in (tree.trunk, *tree.branches)])
        spare = -len(x) % _ROW_TILE
        return F.pad(x, (0, 0, 0, spare)), F.pad(turns, (0, 0, 0, 0, 0, spare)), layouts

    def run(self, trees: Sequence[Tree]) -> tuple[torch.Tensor, Past]:
        """The next token's log-probabilities at every end, in order; and what the first tree leaves for the next."""
        x, turns, layouts = self._prepare(trees)
        past = Past()
        for number, layer in enumerate(self._layers):
            x, kept = layer(x, turns, layouts, [tree.past[number] if tree.past else None for tree in trees])
            past.append(kept[0])
        ends = _normalised(x[torch.cat([layout.ends for layout in layouts])], self._eps)
        return torch.cat([part(ends) for part in self._head], 1).log_softmax(1), past
