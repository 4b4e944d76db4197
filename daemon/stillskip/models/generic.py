"""The generic family: any model whose vision code in transformers turns a square picture into a square of tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, ClassVar, Self

from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family, LayoutPart, LearnedRow, Steps, mean_and_std
from stillskip.records import Record

_CELL_STEP = 4  # the change detector reads cells in squares of so many pixels
_LEAST_CELL = 16
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
# The names under which transformers' tokenizers keep the tokens before and after a picture.
_MARKER_NAMES = (("boi_token", "eoi_token"), ("start_image_token", "end_image_token"))


@dataclass(frozen=True)
class VideoLayout:
    """The text around a clip's frames, as a model's processor and chat template write it."""

    before: str = "{start}"  # each frame. It may also name the frame's `number`.
    after: str = "{end}\n"
    last: tuple[LayoutPart, ...] = ()
    attends_both_ways: bool = False  # within a frame


_LAYOUTS = {
    "gemma3": VideoLayout("\n\n{start}", "{end}\n\n", attends_both_ways=True),
    "internvl": VideoLayout("Frame{number}: {start}"),
    "llava_onevision": VideoLayout("", "", (LearnedRow("image_newline"), "\n")),
}


def _markers(tokenizer: dict[str, Any]) -> tuple[str, str]:
    named = tokenizer
    for table in map(tokenizer.get, ("extra_special_tokens", "model_specific_special_tokens")):
        named = named | table if isinstance(table, dict) else named
    return next(((named[start], named[end]) for start, end in _MARKER_NAMES if named.get(start)), ("", ""))


@dataclass(frozen=True, kw_only=True)
class Generic(Family):
    """The family of all other models. Frames are stretched to a square, and a changed one is encoded whole."""

    name = "generic"
    title = "others that transformers runs on square pictures, such as Gemma 3, InternVL and LLaVA-OneVision"
    model_types: ClassVar[tuple[str, ...]] = ()
    has_cache = False
    sglang_problem = "SGLang takes pruned embeddings only for Qwen"
    placeholder = "<image>"
    markers = MappingProxyType({"<image>": "image_token_index"})

    patch: int = 28  # a whole cell: its patches are the model's own business
    merge: int = 1
    hidden: int = 0
    across: int = 16  # cells
    side: int = 448  # of the model's picture, which need not be whole cells
    start: str = ""
    end: str = ""
    video: VideoLayout = VideoLayout()

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        model_type = checkpoint.config.get("model_type")
        if "vision_config" not in checkpoint.config:
            raise ValueError(f"its type is {model_type!r}, and it has no vision tower")
        if find_spec("transformers") is None:
            raise ValueError(f"its type is {model_type!r}, which needs transformers: install stillskip[ingest,worker]")
        from stillskip.models.transformers_tower import measure

        side, across, hidden = measure(checkpoint)
        tokenizer = checkpoint.json("tokenizer_config.json")
        if not (tokenizer.get("chat_template") or any(map(checkpoint.file, _TEMPLATE_FILES))):
            raise ValueError("it has no chat template, so it cannot be asked questions")
        start, end = _markers(tokenizer)
        both = checkpoint.json("processor_config.json")
        return cls(
            patch=max(_LEAST_CELL, math.ceil(side / across / _CELL_STEP) * _CELL_STEP),
            hidden=hidden,
            across=across,
            side=side,
            start=start,
            end=end,
            video=_LAYOUTS.get(str(model_type), cls.video),
            **mean_and_std(checkpoint.json("preprocessor_config.json") or both.get("image_processor", {}), cls),
        )

    @property
    def special_tokens(self) -> Mapping[str, str]:
        return {**self.markers, **{token: "" for token in (self.start, self.end) if token}}

    @property
    def vllm_problem(self) -> str | None:
        if self.video.attends_both_ways:
            return "this model reads a frame in both directions, and vLLM reads given embeddings in one"
        return None

    def preprocessing(self, width: int, height: int) -> str:
        resized = "" if width == self.side else f" resized={self.side}x{self.side}"
        return super().preprocessing(width, height) + resized

    def frame_size(self, width: int, height: int, frames: int, max_pixels: int | None) -> tuple[int, int]:
        return self.across * self.cell, self.across * self.cell

    def image_tokens(self, width: int, height: int, max_pixels: int | None) -> int:
        """Without any tiles that its processor may add."""
        return self.across**2

    def tower(self, config: dict[str, Any]) -> None:
        return None

    def layout(self, record: Record) -> Sequence[LayoutPart]:
        parts: list[LayoutPart] = []
        for step in range(record.grid[0]):
            names = {"start": self.start, "end": self.end, "number": step + 1}
            parts += [self.video.before.format_map(names), Steps(step, step + 1), self.video.after.format_map(names)]
        return [*filter(None, parts), *self.video.last]
