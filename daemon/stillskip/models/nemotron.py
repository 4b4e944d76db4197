"""Nemotron Nano VL: a RADIO tower with register tokens, a pixel shuffle and a two-layer projector.

Nano v2 sees each frame as one square tile. The Omni variants take two-frame steps at the picture's aspect.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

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

_RADIO = "vision_model.radio_model.model"
# Older configs name a timm architecture in place of its layers and heads.
_ARCHITECTURES = {"vit_base_patch16_224": (12, 12), "vit_large_patch16_224": (24, 16), "vit_huge_patch16_224": (32, 16)}


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("llm_config") or config["text_config"]


def merge_size(side: int, patch: int, downsample_ratio: float) -> int:
    """Patches per side of a cell, checked against the tokens per frame that the ratio promises."""
    merge = round(1 / downsample_ratio) if downsample_ratio > 0 else 0
    tokens = int((side // patch) ** 2 * downsample_ratio**2)
    if merge < 1 or side % (patch * merge) or (side // (patch * merge)) ** 2 != tokens:
        raise ValueError(
            f"patch size {patch} and downsample ratio {downsample_ratio} do not give "
            f"{tokens} whole cells per {side}-pixel frame"
        )
    return merge


@dataclass(frozen=True, kw_only=True)
class Nemotron(Family):
    """The family of Nemotron Nano VL."""

    name = "nemotron"
    title = "Nemotron Nano VL"
    sglang_problem = "SGLang's Nemotron processor decodes every video item as a file, and takes no embeddings"
    model_types = ("NemotronH_Nano_VL_V2", "nemotron_h_omni", "NemotronH_Nano_Omni_Reasoning_V3")
    placeholder = "<image>"
    markers = MappingProxyType({"<img>": "", "</img>": "", "<image>": "img_context_token_id"})

    patch: int = 16
    merge: int = 2
    hidden: int = 5120
    mean: Sequence[float] = CLIP_MEAN
    std: Sequence[float] = CLIP_STD
    side: int = 512
    aspect_patches: int = 0  # if set, frames keep their aspect within this many patches
    max_tiles: int = 12

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        config, vision = checkpoint.config, checkpoint.config["vision_config"]
        settings = config | vision | checkpoint.json("preprocessor_config.json")
        settings |= checkpoint.json("video_preprocessor_config.json")
        if config.get("ps_version") == "v1" or vision.get("use_swiglu_ffn"):
            raise ValueError("its pixel shuffle or feed-forward variant is not one that stillskip has")
        side, patch = config.get("force_image_size") or 512, settings.get("patch_size", 16)
        frames = vision.get("video_temporal_patch_size") or config.get("video_temporal_patch_size") or 1
        keeps_aspect = settings.get("video_maintain_aspect_ratio", frames > 1)
        return cls(
            patch=patch,
            merge=merge_size(side, patch, config.get("downsample_ratio", 0.5)),
            hidden=text_config(config)["hidden_size"],
            frames_per_step=frames,
            side=side,
            aspect_patches=(settings.get("video_target_num_patches") or 1024) if keeps_aspect else 0,
            max_tiles=settings.get("max_num_tiles", 12),
            **mean_and_std(settings, cls),
        )

    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        if not self.aspect_patches:
            return self.side, self.side
        budget = max_pixels // self.patch**2 if max_pixels else self.aspect_patches
        aspect = width / height
        sides = [max(1, round(math.sqrt(area))) / self.merge for area in (budget * aspect, budget / aspect)]
        cells = [math.ceil(side) for side in sides]
        if math.prod(cells) * self.merge**2 > budget:
            cells = [max(1, math.floor(side)) for side in sides]
        return cells[0] * self.cell, cells[1] * self.cell

    def image_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        if self.aspect_patches:
            raise ConfigError("token counts for still images are not available for Nemotron Omni")
        # The tiling nearest in aspect wins. Among equals, the largest that the image half fills.
        tilings = [(x, y) for x in range(1, self.max_tiles + 1) for y in range(1, self.max_tiles // x + 1)]
        nearest = min(abs(width / height - x / y) for x, y in tilings)
        counts = sorted(x * y for x, y in tilings if abs(width / height - x / y) == nearest)
        tiles = max([counts[0], *(n for n in counts if width * height > 0.5 * n * self.side**2)])
        return (tiles + (tiles > 1)) * (self.side // self.cell) ** 2

    def tower(self, config: dict[str, Any]) -> TowerSpec:
        vision = config["vision_config"]
        if "num_hidden_layers" in vision:
            depth, heads = vision["num_hidden_layers"], vision["num_attention_heads"]
        else:
            depth, heads = _ARCHITECTURES[vision["args"]["model"]]
        eps = vision.get("layer_norm_eps", 1e-6)
        blocks = [
            BlockSpec(
                norm1=NormSpec(f"{at}.norm1", eps),
                qkv=(f"{at}.attn.qkv",),
                out=f"{at}.attn.proj",
                norm2=NormSpec(f"{at}.norm2", eps),
                up=(f"{at}.mlp.fc1",),
                down=f"{at}.mlp.fc2",
                scales=(f"{at}.layer_scale1.lambda1", f"{at}.layer_scale2.lambda1"),
            )
            for at in (f"{_RADIO}.blocks.{layer}" for layer in range(depth))
        ]
        normed = text_config(config).get("num_nextn_predict_layers")
        head = HeadSpec(
            depth - 1,
            ("mlp1.1", "mlp1.3"),
            patch_norm=NormSpec("vision_projector.vision_final_layernorm", eps) if normed else None,
            cell_norm=NormSpec("mlp1.0", 1e-5, rms=True),
            activation="relu2",
        )
        return TowerSpec(
            prefixes=("vision_model.", "vision_projector.", "mlp1."),
            embedding=f"{_RADIO}.patch_generator.{'video_embedder' if self.frames_per_step > 1 else 'embedder'}",
            positions=f"{_RADIO}.patch_generator.pos_embed",
            crop_positions=True,
            registers=f"{_RADIO}.patch_generator.cls_token.token",
            blocks=blocks,
            heads=[head],
            attention_heads=heads,
            activation=vision.get("hidden_act", "gelu"),
        )

    def wrapped_language_model(self, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        return "NemotronHForCausalLM", text_config(config)

    def layout(self, record: Record) -> list[str | Steps]:
        parts: list[str | Steps] = []
        for step, times in enumerate(record.frame_times):
            first = step * self.frames_per_step + 1
            label = " and ".join(f"frame {n} sampled at {t:.2f} seconds" for n, t in enumerate(times, first))
            separator = "\n" if step else ""
            parts += [f"{separator}{label.capitalize()}: <img>", Steps(step, step + 1), "</img>"]
        return parts
