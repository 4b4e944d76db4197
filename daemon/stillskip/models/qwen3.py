"""Qwen3-VL and its relatives: deepstack features in every row, and a timestamp before every step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stillskip.models.family import BlockSpec, HeadSpec, NormSpec, Steps
from stillskip.models.qwen2 import VISION_END, VISION_START, Qwen2VL, qwen_block
from stillskip.records import Record

_TOWER_PARTS = ("blocks.", "merger.", "patch_embed.", "pos_embed.", "deepstack_merger_list.")


def step_timestamps(record: Record) -> list[float]:
    return [(times[0] + times[-1]) / 2 for times in record.frame_times]


@dataclass(frozen=True, kw_only=True)
class Qwen3VL(Qwen2VL):
    """The family of Qwen3-VL, its MoE variants and Qwen3.5."""

    name = "qwen3-vl"
    title = "Qwen3-VL (also MoE and Qwen3.5)"
    model_types: ClassVar[tuple[str, ...]] = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")

    patch: int = 16
    hidden: int = 4096
    levels: int = 3
    mean: Sequence[float] = (0.5, 0.5, 0.5)
    std: Sequence[float] = (0.5, 0.5, 0.5)
    video_pixels: tuple[int, int] = (128 * 32 * 32, 768 * 32 * 32)

    @staticmethod
    def deepstack_layers(config: dict[str, Any]) -> list[int]:
        if config["model_type"].startswith("qwen3_5"):
            return []
        return list(config["vision_config"].get("deepstack_visual_indexes", (8, 16, 24)))

    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        # Here the budget covers the whole clip.
        if min(width, height) < self.cell:
            grow = self.cell / min(width, height)
            width, height = int(width * grow), int(height * grow)
        padded = math.ceil(frames / self.frames_per_step) * self.frames_per_step
        return self._fit(width, height, self.video_pixels, max_pixels or self._default_pixels(padded), padded)

    def block(self, vision: dict[str, Any], layer: int) -> BlockSpec:
        return qwen_block(layer, ("linear_fc1",), "linear_fc2")

    def heads(self, config: dict[str, Any], last: int) -> list[HeadSpec]:
        def linears(at: str) -> tuple[str, str]:
            return f"{at}.linear_fc1", f"{at}.linear_fc2"

        heads = [HeadSpec(last, linears("visual.merger"), patch_norm=NormSpec("visual.merger.norm"))]
        for level, layer in enumerate(self.deepstack_layers(config)):
            at = f"visual.deepstack_merger_list.{level}"
            heads.append(HeadSpec(layer, linears(at), cell_norm=NormSpec(f"{at}.norm")))
        return heads

    def tower_options(self, vision: dict[str, Any]) -> dict[str, Any]:
        return {"activation": vision.get("hidden_act", "gelu_pytorch_tanh"), "positions": "visual.pos_embed.weight"}

    def vllm_video_fields(self, record: Record) -> dict[str, np.ndarray]:
        return {"timestamps": np.array(step_timestamps(record), np.float64)}

    def layout(self, record: Record) -> list[str | Steps]:
        parts: list[str | Steps] = []
        for step, second in enumerate(step_timestamps(record)):
            parts += [f"<{second:.1f} seconds>{VISION_START}", Steps(step, step + 1), VISION_END]
        return parts


@dataclass(frozen=True, kw_only=True)
class Cosmos3(Qwen3VL):
    """The family of Cosmos 3's reasoner, which is Qwen3-VL with its tensors at the top level."""

    name = "cosmos3"
    title = "Cosmos 3"
    model_types = ("cosmos3_omni",)

    def tensor_name(self, stored: str) -> str:
        return f"visual.{stored}" if stored.startswith(_TOWER_PARTS) else stored
