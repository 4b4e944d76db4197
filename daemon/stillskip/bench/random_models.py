"""Checkpoints with random weights, built by transformers' own classes and saved in the real folder layout.

At full size they time a family's tower without a download. Tiny, they test everything but answers.
"""

import json
import string
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from stillskip.errors import ConfigError

_SPECIAL = [
    *("<|im_start|>", "<|im_end|>", "<image>", "<fake_token_around_image>", "<global-img>", "<img>", "</img>"),
    *("<|vision_start|>", "<|vision_end|>", "<|video_pad|>", "<|image_pad|>"),
]
_WORDS = ["yes", "no"]
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for c in m.content %}{% if c.type == 'text' %}{{ c.text }}{% elif c.type == 'video' %}"
    "<|vision_start|><|video_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_VOCABULARY = {token: n for n, token in enumerate([*_SPECIAL, "<unk>", *_WORDS, *string.printable])}
_MARKER_NAMES = {"gemma3": ("boi_token", "eoi_token"), "internvl": ("start_image_token", "end_image_token")}
# The picture's side, the hidden size, the layers and the feed-forward's width: at full size, and tiny.
_GENERIC_TOWERS = {
    "gemma3": ((896, 1152, 27, 4304), (224, 32, 2, 48)),
    "internvl": ((448, 1024, 24, 4096), (112, 32, 2, 48)),
    "llava_onevision": ((384, 1152, 26, 4304), (104, 32, 2, 48)),
}


def _tokenizer(model_type: str) -> Any:
    inner = Tokenizer(models.WordLevel(_VOCABULARY, unk_token="<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(r"yes|no|[\s\S]"), "isolated")
    inner.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    inner.add_special_tokens(_SPECIAL)
    markers = dict(zip(_MARKER_NAMES.get(model_type, ()), ("<img>", "</img>"), strict=False))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|im_end|>", chat_template=_TEMPLATE, extra_special_tokens=markers
    )


def _generic_config(model_type: str, tiny: bool, text: dict[str, Any]) -> Any:
    """Tiny or not, LLaVA-OneVision's picture is no whole number of patches, and its pooling rounds up."""
    side, hidden, layers, feed_forward = _GENERIC_TOWERS[model_type][tiny]
    vision = {"image_size": side, "patch_size": 14, "hidden_size": hidden, "num_hidden_layers": layers}
    vision |= {"intermediate_size": feed_forward, "num_attention_heads": 2 if tiny else 16}
    ids = {token: _VOCABULARY[token] for token in _SPECIAL}
    if model_type == "gemma3":
        text |= {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"], "num_hidden_layers": 2}
        tokens = {
            "boi_token_index": ids["<img>"],
            "eoi_token_index": ids["</img>"],
            "image_token_index": ids["<image>"],
        }
        return transformers.Gemma3Config(
            vision_config=vision, text_config=text, mm_tokens_per_image=(side // 56) ** 2, **tokens
        )
    text["model_type"] = "qwen2"
    if model_type == "internvl":
        return transformers.InternVLConfig(vision_config=vision, text_config=text, image_token_id=ids["<image>"])
    return transformers.LlavaOnevisionConfig(
        vision_config=vision | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=text,
        image_token_index=ids["<image>"],
        video_token_index=ids["<|video_pad|>"],
    )


def _config(model_type: str, tiny: bool, side: int) -> Any:
    hidden = 64 if tiny else {"smolvlm": 960, "qwen3_vl": 4096, "nemotron_h_omni": 5120}.get(model_type, 3584)
    text: dict[str, Any] = {
        "hidden_size": hidden,
        "intermediate_size": 96,
        "num_hidden_layers": 4 if tiny else 1,
        "head_dim": 32,
    }
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": len(_VOCABULARY)}
    text |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 1}
    if model_type in _GENERIC_TOWERS:
        return _generic_config(model_type, tiny, text)
    config_type, model_type = model_type, model_type.replace("cosmos3_omni", "qwen3_vl")
    if model_type == "smolvlm":
        vision = {
            "hidden_size": 768,
            "num_attention_heads": 12,
            "num_hidden_layers": 12,
            "image_size": side,
            "patch_size": 16,
        }
        vision |= (
            {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 48}
            if tiny
            else {}
        )
        return transformers.SmolVLMConfig(
            vision_config=vision,
            text_config=text | {"model_type": "llama"},
            scale_factor=4,
            image_token_id=_VOCABULARY["<image>"],
            pad_token_id=1,
        )
    if model_type == "nemotron_h_omni":
        vision = (
            {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "max_img_size": 640} if tiny else {}
        )
        text |= {"layers_block_type": ["attention", "mlp"], "num_hidden_layers": 2}
        return transformers.AutoConfig.for_model(
            model_type,
            vision_config=vision | {"model_type": "radio", "video_temporal_patch_size": 2},
            text_config=text | {"model_type": "nemotron_h"},
            vision_hidden_size=vision.get("hidden_size", 1280),
            projector_hidden_size=48 if tiny else 20480,
            image_token_id=_VOCABULARY["<image>"],
        )
    qwen: dict[str, Any] = {"depth": 3, "num_heads": 2, "intermediate_size": 52, "hidden_size": 48} if tiny else {}
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [6, 5, 5], "partial_rotary_factor": 1.0}
    rope |= {"mrope_interleaved": True} if model_type.startswith("qwen3") else {}  # as the checkpoints tell vLLM
    if model_type == "qwen2_vl":
        qwen |= {"hidden_size": hidden, "embed_dim": 48 if tiny else 1280}
    elif model_type == "qwen2_5_vl":
        qwen |= {"fullatt_block_indexes": [1]} if tiny else {"hidden_size": 1280}
    elif tiny:
        qwen |= {"num_position_embeddings": 144} | ({"deepstack_visual_indexes": [0, 1]} if "vl" in model_type else {})
    if model_type.startswith("qwen2"):
        text["num_attention_heads"] = hidden // 32
    if model_type.endswith("moe"):
        text |= {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    if model_type.startswith("qwen3_5"):
        text |= {
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        }
    ids = {
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
        "video": "<|video_pad|>",
        "image": "<|image_pad|>",
    }
    return transformers.AutoConfig.for_model(
        config_type,
        vision_config=qwen | ({} if model_type == "qwen2_vl" else {"out_hidden_size": hidden}),
        text_config=text | {"rope_parameters": rope},
        **{f"{name}_token_id": _VOCABULARY[token] for name, token in ids.items()},
    )


MODEL_TYPES = {
    "smolvlm": "smolvlm",
    "qwen2-vl": "qwen2_vl",
    "qwen2.5-vl": "qwen2_5_vl",
    "qwen3-vl": "qwen3_vl",
    "cosmos3": "cosmos3_omni",
    "nemotron": "nemotron_h_omni",
}


def write_random_checkpoint(
    folder: Path, model_type: str, tiny: bool, device: str = "cpu", shard_size: str = "50GB", side: int = 512
) -> Path:
    """The language model is small either way. `side` is that of SmolVLM's pictures."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if model_type not in transformers.CONFIG_MAPPING:
        raise ConfigError(f"transformers {transformers.__version__} has no {model_type}")
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = transformers.AutoModelForImageTextToText.from_config(_config(model_type, tiny, side))
        # Fresh norms are all ones and biases all zeros, which would hide a tensor that is never loaded.
        for parameter in model.parameters() if tiny else ():
            parameter += torch.randn_like(parameter) * (
                0.1 if parameter.dim() == 1 else 0.5 / parameter[0].numel() ** 0.5
            )
    model.to(torch.float32 if tiny else torch.bfloat16).save_pretrained(folder, max_shard_size=shard_size)
    _tokenizer(model_type).save_pretrained(folder)
    # The class's default budget is for a whole clip, and far below the checkpoints'.
    if model_type.startswith(("qwen3", "cosmos3")):
        most = 2**20 if tiny else 25_165_824
        (folder / "video_preprocessor_config.json").write_text(
            json.dumps({"size": {"shortest_edge": 4096, "longest_edge": most}})
        )
    return folder
