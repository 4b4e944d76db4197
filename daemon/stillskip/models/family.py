"""What a model family tells the rest of stillskip: geometry, preprocessing, tower and prompt layout."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from stillskip.models.checkpoint import Checkpoint
from stillskip.records import Record

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class NormSpec:
    """A normalisation layer, as the name of its tensors."""

    name: str
    eps: float = 1e-6
    rms: bool = False


@dataclass(frozen=True)
class BlockSpec:
    """One transformer layer, as names of tensors. Several names in one place are fused into one product."""

    norm1: NormSpec
    qkv: tuple[str, ...]
    out: str
    norm2: NormSpec
    up: tuple[str, ...]  # two names are a gate and its values
    down: str
    windowed: bool = False
    scales: tuple[str, str] = ("", "")  # per-channel factors after `out` and `down`, if the checkpoint has them


@dataclass(frozen=True)
class HeadSpec:
    """A projection head. Turns a cell's patches, as they are after layer `after`, into part of its row."""

    after: int
    linears: tuple[str, ...]
    patch_norm: NormSpec | None = None
    cell_norm: NormSpec | None = None
    activation: str = "gelu"


@dataclass(frozen=True)
class TowerSpec:
    """A vision tower, as the names of its tensors and its options."""

    prefixes: tuple[str, ...]  # every tensor of the tower starts with one of these
    embedding: str
    blocks: list[BlockSpec]
    heads: list[HeadSpec]
    attention_heads: int
    activation: str
    positions: str = ""  # a learned square table
    crop_positions: bool = False  # scale the table to the longer side and crop it, in place of stretching it
    rotary_base: float = 0
    window_cells: int = 0
    registers: str = ""  # learned tokens that attend along with the patches


@dataclass(frozen=True)
class Steps:
    """A placeholder in a prompt for the retained rows of steps `[first, end)` of a clip."""

    first: int
    end: int


@dataclass(frozen=True)
class LearnedRow:
    """A place in a prompt for an embedding that is neither a token's nor a picture's, as the name of its tensor."""

    tensor: str


LayoutPart = str | Steps | LearnedRow


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """A family of vision-language models. It describes them, and holds no weights."""

    name: ClassVar[str]
    title: ClassVar[str]  # the models that it covers, for people
    model_types: ClassVar[tuple[str, ...]]  # with none, it is tried for any type that no other family has
    placeholder: ClassVar[str]
    markers: ClassVar[Mapping[str, str]]  # the special tokens of the layout, and the config key of each one's id
    resample: ClassVar[str] = "bicubic"
    int8_checked: ClassVar[bool] = False  # int8 holds the fidelity bars with this family's real weights
    # A cell is so large that its patches are recomputed one by one. It needs one head, and no register tokens.
    by_patch: ClassVar[bool] = False
    has_cache: ClassVar[bool] = True  # without one, a step in which anything changed is encoded whole
    mrope: ClassVar[bool] = False
    sglang_problem: ClassVar[str | None] = None  # why SGLang cannot take its embeddings
    patch: int
    merge: int
    hidden: int  # of the language model
    frames_per_step: int = 1
    levels: int = 0  # deepstack levels
    mean: Sequence[float] = (0.5, 0.5, 0.5)
    std: Sequence[float] = (0.5, 0.5, 0.5)

    @property
    def cell(self) -> int:
        return self.patch * self.merge

    @property
    def width(self) -> int:
        return self.hidden * (1 + self.levels)

    def preprocessing(self, width: int, height: int) -> str:
        """What is done to a picture before the tower, as one string for a record's `meta` and hash."""
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"rgb {width}x{height} {self.resample} mean={mean} std={std}"

    @classmethod
    @abstractmethod
    def load(cls, checkpoint: Checkpoint) -> Self: ...

    @abstractmethod
    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        """The (width, height) at which the tower sees a clip of `frames` frames."""

    @abstractmethod
    def image_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        """What the family's own processor would spend on a still image."""

    @abstractmethod
    def tower(self, config: dict[str, Any]) -> TowerSpec | None:
        """None if the model's own vision code in transformers is to run it, on whole steps."""

    @abstractmethod
    def layout(self, record: Record) -> Sequence[LayoutPart]:
        """A clip as it stands in a prompt."""

    def tensor_name(self, stored: str) -> str:
        """What `tower` calls a tensor of the checkpoint."""
        return stored

    @property
    def vllm_problem(self) -> str | None:
        """Why vLLM cannot take its embeddings."""
        return None

    @property
    def special_tokens(self) -> Mapping[str, str]:
        """`markers`, for a family in which they differ by checkpoint."""
        return self.markers

    def time_stride(self, record: Record) -> float:
        """mRoPE time positions per step."""
        return 1

    def vllm_video_fields(self, record: Record) -> dict[str, np.ndarray]:
        """What vLLM needs beside a clip's `video_embeds` and their grid."""
        return {}

    def wrapped_language_model(self, config: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
        """If transformers cannot load the whole model: the class and config of the `language_model` inside."""
        return None


def mean_and_std(settings: dict[str, Any], kind: type[Family]) -> dict[str, Any]:
    return {
        "mean": tuple(settings.get("image_mean") or settings.get("norm_mean") or kind.mean),
        "std": tuple(settings.get("image_std") or settings.get("norm_std") or kind.std),
    }
