"""What a plug-in needs to add a model family."""

from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import BlockSpec, Family, HeadSpec, LearnedRow, NormSpec, Steps, TowerSpec
from stillskip.models.generic import Generic
from stillskip.models.qwen2 import Qwen2VL, Qwen25VL
from stillskip.models.qwen3 import Qwen3VL
from stillskip.models.smolvlm import SmolVLM

__all__ = [
    "BlockSpec",
    "Checkpoint",
    "Family",
    "Generic",
    "HeadSpec",
    "LearnedRow",
    "NormSpec",
    "Qwen2VL",
    "Qwen3VL",
    "Qwen25VL",
    "SmolVLM",
    "Steps",
    "TowerSpec",
]
