"""SmolVLM2: a SigLIP tower on frames stretched to a square, and a pixel shuffle into one projection."""

import math
from dataclasses import dataclass
from datetime import timedelta
from types import MappingProxyType
from typing import Any, Self

from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import BlockSpec, Family, HeadSpec, NormSpec, Steps, TowerSpec, mean_and_std
from stillskip.records import Record

FRAME_START, FRAME_END = "<fake_token_around_image><global-img>", "<fake_token_around_image>"


@dataclass(frozen=True, kw_only=True)
class SmolVLM(Family):
    """The family of SmolVLM2."""

    name = "smolvlm"
    title = "SmolVLM2 (256M, 500M)"
    sglang_problem = "SGLang has no SmolVLM model"
    model_types = ("smolvlm",)
    placeholder = "<image>"
    markers = MappingProxyType({"<fake_token_around_image>": "", "<global-img>": "", "<image>": "image_token_id"})
    resample = "lanczos"
    int8_checked = True
    by_patch = True

    patch: int = 16
    merge: int = 4
    hidden: int = 960
    side: int = 512
    image_edge: int = 2048

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        vision = checkpoint.config["vision_config"]
        settings = checkpoint.json("preprocessor_config.json")
        patch, merge = vision.get("patch_size", 32), checkpoint.config.get("scale_factor", 2)
        side = vision.get("image_size", 224)
        if side % (patch * merge):
            raise ValueError(f"its {side}-pixel frames do not divide into {patch * merge}-pixel cells")
        return cls(
            patch=patch,
            merge=merge,
            hidden=checkpoint.config["text_config"]["hidden_size"],
            side=side,
            image_edge=settings.get("size", {}).get("longest_edge", 4 * side),
            **mean_and_std(settings, cls),
        )

    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        return self.side, self.side

    def image_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        # The longer side is scaled to `image_edge` and cut into tiles, and one more tile shows the whole.
        short = int(self.image_edge / (width / height) if width >= height else self.image_edge * (width / height))
        tiles = math.ceil(self.image_edge / self.side) * math.ceil(max(1, short + short % 2) / self.side)
        return (tiles + (tiles > 1)) * (self.side // self.cell) ** 2

    def tower(self, config: dict[str, Any]) -> TowerSpec:
        vision = config["vision_config"]
        eps, depth = vision.get("layer_norm_eps", 1e-6), vision.get("num_hidden_layers", 12)
        blocks = [
            BlockSpec(
                norm1=NormSpec(f"{at}.layer_norm1", eps),
                qkv=tuple(f"{at}.self_attn.{part}_proj" for part in "qkv"),
                out=f"{at}.self_attn.out_proj",
                norm2=NormSpec(f"{at}.layer_norm2", eps),
                up=(f"{at}.mlp.fc1",),
                down=f"{at}.mlp.fc2",
            )
            for at in (f"vision_model.encoder.layers.{layer}" for layer in range(depth))
        ]
        norm = NormSpec("vision_model.post_layernorm", eps)
        return TowerSpec(
            prefixes=("vision_model.", "connector."),
            embedding="vision_model.embeddings.patch_embedding",
            positions="vision_model.embeddings.position_embedding.weight",
            blocks=blocks,
            heads=[HeadSpec(depth - 1, ("connector.modality_projection.proj",), patch_norm=norm)],
            attention_heads=vision.get("num_attention_heads", 16),
            activation=vision.get("hidden_act", "gelu_pytorch_tanh"),
        )

    def layout(self, record: Record) -> list[str | Steps]:
        from num2words import num2words

        seconds = [int(times[0]) for times in record.frame_times]
        if len(seconds) == 1:
            return [FRAME_START, Steps(0, 1), FRAME_END]
        parts: list[str | Steps] = [
            f"You are provided the following series of {num2words(len(seconds))} frames "
            f"from a {timedelta(seconds=seconds[-1])} [H:MM:SS] video.\n"
        ]
        for step, second in enumerate(seconds):
            parts += [
                f"\nFrame from {second // 60:02d}:{second % 60:02d}:{FRAME_START}",
                Steps(step, step + 1),
                FRAME_END,
            ]
        return [*parts, "\n\n"]
