"""Qwen2-VL and Qwen2.5-VL: two-frame steps at the picture's own aspect, with rotary positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from stillskip.errors import ConfigError
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import (
    CLIP_MEAN,
    CLIP_STD,
    BlockSpec,
    Family,
    HeadSpec,
    NormSpec,
    Steps,
    TowerSpec,
    mean_and_std,
)
from stillskip.records import Record

VISION_START, VISION_END = "<|vision_start|>", "<|vision_end|>"
# Checkpoints' budgets are meant for single videos, and keep 1080p whole: 1.8 GB of cache. This takes at most 0.25 GB.
AFFORDABLE_CELLS = 384


def fit(width: int, height: int, cell: int, least: int, most: int, frames: int = 1) -> tuple[int, int]:
    """Whole cells nearest to the given size, scaled until `frames` of them hold `least` to `most` pixels."""
    if max(width, height) > 200 * min(width, height):
        raise ConfigError(f"a {width}x{height} picture is past the model's aspect limit of 200 to 1")
    columns, rows = round(width / cell), round(height / cell)
    area = frames * columns * rows * cell * cell
    if area > most:
        shrink = math.sqrt(frames * height * width / most)
        columns, rows = (max(1, math.floor(side / shrink / cell)) for side in (width, height))
    elif area < least:
        grow = math.sqrt(least / (frames * height * width))
        columns, rows = (math.ceil(side * grow / cell) for side in (width, height))
    return columns * cell, rows * cell


def _budget(settings: dict[str, Any], default: tuple[int, int]) -> tuple[int, int]:
    size = settings.get("size") or {}
    return (
        settings.get("min_pixels") or size.get("shortest_edge") or default[0],
        settings.get("max_pixels") or size.get("longest_edge") or default[1],
    )


@dataclass(frozen=True, kw_only=True)
class Qwen2VL(Family):
    """The family of Qwen2-VL."""

    name = "qwen2-vl"
    title = "Qwen2-VL"
    model_types: ClassVar[tuple[str, ...]] = ("qwen2_vl",)
    placeholder = "<|video_pad|>"
    markers = MappingProxyType(
        {
            VISION_START: "vision_start_token_id",
            VISION_END: "vision_end_token_id",
            "<|video_pad|>": "video_token_id",
            "<|image_pad|>": "image_token_id",
        }
    )
    mrope = True

    patch: int = 14
    merge: int = 2
    hidden: int = 3584
    frames_per_step: int = 2
    mean: Sequence[float] = CLIP_MEAN
    std: Sequence[float] = CLIP_STD
    video_pixels: tuple[int, int] = (128 * 28 * 28, 768 * 28 * 28)
    image_pixels: tuple[int, int] = (56 * 56, 1280 * 28 * 28)
    tokens_per_second: float = 2
    default_cells: int | None = None  # the most in a step, unless a camera has `max_pixels`

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        vision = checkpoint.config["vision_config"]
        both = checkpoint.json("processor_config.json")
        image = checkpoint.json("preprocessor_config.json") or both.get("image_processor", {})
        video = checkpoint.json("video_preprocessor_config.json") or both.get("video_processor") or image
        return cls(
            patch=vision.get("patch_size", cls.patch),
            merge=vision.get("spatial_merge_size", 2),
            hidden=vision.get("out_hidden_size") or vision["hidden_size"],
            frames_per_step=vision.get("temporal_patch_size", 2),
            levels=len(cls.deepstack_layers(checkpoint.config)),
            video_pixels=_budget(video, cls.video_pixels),
            image_pixels=_budget(image, cls.image_pixels),
            tokens_per_second=vision.get("tokens_per_second", 4),
            default_cells=AFFORDABLE_CELLS,
            **mean_and_std(video, cls),
        )

    @staticmethod
    def deepstack_layers(config: dict[str, Any]) -> list[int]:
        return []

    def _fit(
        self, width: int, height: int, budget: tuple[int, int], most: int | None, frames: int = 1
    ) -> tuple[int, int]:
        most = most or budget[1]
        return fit(width, height, self.cell, min(budget[0], most), most, frames)

    def _default_pixels(self, frames: int = 1) -> int:
        most = self.video_pixels[1]
        return min(most, frames * self.default_cells * self.cell**2) if self.default_cells else most

    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        return self._fit(width, height, self.video_pixels, max_pixels or self._default_pixels())

    def image_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        return math.prod(self._fit(width, height, self.image_pixels, max_pixels)) // self.cell**2

    def block(self, vision: dict[str, Any], layer: int) -> BlockSpec:
        return qwen_block(layer, ("fc1",), "fc2")

    def heads(self, config: dict[str, Any], last: int) -> list[HeadSpec]:
        norm = NormSpec("visual.merger.ln_q", rms=self.block(config["vision_config"], 0).norm1.rms)
        return [HeadSpec(last, ("visual.merger.mlp.0", "visual.merger.mlp.2"), patch_norm=norm)]

    def tower_options(self, vision: dict[str, Any]) -> dict[str, Any]:
        return {"activation": vision.get("hidden_act", "quick_gelu")}

    def tower(self, config: dict[str, Any]) -> TowerSpec:
        vision = config["vision_config"]
        depth = vision.get("depth", 32)
        return TowerSpec(
            prefixes=("visual.",),
            embedding="visual.patch_embed.proj",
            blocks=[self.block(vision, layer) for layer in range(depth)],
            heads=self.heads(config, depth - 1),
            attention_heads=vision.get("num_heads", 16),
            rotary_base=(vision.get("rope_parameters") or {}).get("rope_theta", 10000.0),
            **self.tower_options(vision),
        )

    def layout(self, record: Record) -> list[str | Steps]:
        return [VISION_START, Steps(0, record.grid[0]), VISION_END]


def qwen_block(layer: int, up: tuple[str, ...], down: str, rms: bool = False, windowed: bool = False) -> BlockSpec:
    at = f"visual.blocks.{layer}"
    return BlockSpec(
        norm1=NormSpec(f"{at}.norm1", rms=rms),
        qkv=(f"{at}.attn.qkv",),
        out=f"{at}.attn.proj",
        norm2=NormSpec(f"{at}.norm2", rms=rms),
        up=tuple(f"{at}.mlp.{name}" for name in up),
        down=f"{at}.mlp.{down}",
        windowed=windowed,
    )


@dataclass(frozen=True, kw_only=True)
class Qwen25VL(Qwen2VL):
    """The family of Qwen2.5-VL, whose tower attends in windows."""

    name = "qwen2.5-vl"
    title = "Qwen2.5-VL"
    model_types = ("qwen2_5_vl",)

    def block(self, vision: dict[str, Any], layer: int) -> BlockSpec:
        windowed = layer not in vision.get("fullatt_block_indexes", (7, 15, 23, 31))
        return qwen_block(layer, ("gate_proj", "up_proj"), "down_proj", rms=True, windowed=windowed)

    def tower_options(self, vision: dict[str, Any]) -> dict[str, Any]:
        window = vision.get("window_size", 112) // self.cell
        return {"activation": vision.get("hidden_act", "silu"), "window_cells": window}

    def time_stride(self, record: Record) -> float:
        return self.tokens_per_second * record.second_per_grid_t

    def vllm_video_fields(self, record: Record) -> dict[str, np.ndarray]:
        return {"second_per_grid_ts": np.array(record.second_per_grid_t, np.float32)}
