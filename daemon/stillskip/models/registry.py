"""Chooses a family by name or from a checkpoint's config."""

import pkgutil

from stillskip.errors import ConfigError
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family

_CLASSES = [
    "stillskip.models.smolvlm:SmolVLM",
    "stillskip.models.qwen2:Qwen2VL",
    "stillskip.models.qwen2:Qwen25VL",
    "stillskip.models.qwen3:Qwen3VL",
    "stillskip.models.nemotron:Nemotron",
]
FAMILIES: dict[str, Family] = {kind.name: kind() for kind in map(pkgutil.resolve_name, _CLASSES)}


def family_named(name: str) -> Family:
    """A family with its usual geometry, for arithmetic that has no checkpoint at hand."""
    if name not in FAMILIES:
        raise ConfigError(f"unknown family {name!r}; choose from {', '.join(FAMILIES)}, or mllama for counts")
    return FAMILIES[name]


def family_of(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.config.get("model_type")
    reason = f"its type is {model_type!r}"
    for usual in FAMILIES.values():
        if model_type in usual.model_types:
            try:
                family = usual.load(checkpoint)
                family.tower(checkpoint.config)
                return family
            except KeyError as missing:
                reason = f"its config lacks {missing}"
            except (ValueError, TypeError, AttributeError) as error:
                reason = str(error)
    supported = ", ".join(family.title for family in FAMILIES.values())
    raise ConfigError(f"unsupported model {checkpoint.name}: {reason}. Supported: {supported}")
