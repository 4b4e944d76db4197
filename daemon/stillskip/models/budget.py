"""Token arithmetic from sizes alone: no torch, no pixels, no weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stillskip import limits
from stillskip.errors import ConfigError
from stillskip.models.family import Family
from stillskip.models.registry import family_named
from stillskip.records import repairs


@dataclass(frozen=True)
class Mllama:
    """Llama 3.2 Vision, for counting only: its rows feed cross-attention, where EVS does not apply."""

    tile: int = 560
    tiles: int = 4
    patch: int = 14

    def __post_init__(self) -> None:
        if self.tile < self.patch or self.tile % self.patch:
            raise ConfigError(f"tile must be a positive multiple of {self.patch}, such as 560 or 448, got {self.tile}")

    @property
    def side(self) -> int:
        return self.tile // self.patch

    @property
    def per_image(self) -> int:
        return self.tiles * (self.side**2 + 1)

    def explain(self) -> str:
        return (
            f"Every image is padded to {self.tiles} tiles, each with a class token: {self.tiles} tiles x "
            f"({self.side} x {self.side} + 1) = {self.per_image} per image. That is TensorRT-LLM's "
            "max_encoder_input_len; the batch size plays no part in it."
        )


def _check(width: int, height: int, frames: int = 1) -> None:
    if min(width, height) < 1 or width * height > limits.FRAME_PIXELS:
        raise ConfigError(f"size must be at least 1x1 and at most {limits.FRAME_PIXELS} pixels, got {width}x{height}")
    if not 1 <= frames <= 10**6:
        raise ConfigError(f"frames must be in [1, 1000000], got {frames}")


def video_grid(
    family: Family, width: int, height: int, frames: int, max_pixels: int | None = None
) -> tuple[int, int, int]:
    """`(T, h, w)` in tokens."""
    _check(width, height, frames)
    width, height = family.frame_size(width, height, frames, max_pixels)
    return math.ceil(frames / family.frames_per_step), height // family.cell, width // family.cell


def retained(grid: tuple[int, int, int], ratio: float) -> int:
    """The EVS count. It repeats `compute_retained_tokens_count`, which lives beside torch."""
    if not 0 <= ratio < 1:
        raise ConfigError(f"ratio must be in [0, 1), got {ratio}")
    steps, rows, columns = grid
    return max(rows * columns, int(rows * columns * steps * (1 - ratio)))


def token_lengths(
    family: Family | Mllama | str,
    images: Sequence[tuple[int, int]] = (),
    videos: Sequence[tuple[int, int, int]] = (),
    ratio: float = 0.0,
    max_pixels: int | None = None,
) -> dict[str, list[int]]:
    """Vision tokens for each image `(width, height)` and video `(width, height, frames)`. Images are not pruned."""
    if isinstance(family, str):
        family = Mllama() if family == "mllama" else family_named(family)
    for size in (*images, *videos):
        _check(*size)
    if isinstance(family, Mllama):
        return {"image": [family.per_image for _ in images], "video": [family.per_image * v[2] for v in videos]}
    return {
        "image": [family.image_tokens(*size, max_pixels) for size in images],
        "video": [retained(video_grid(family, *video, max_pixels), ratio) for video in videos],
    }


def clip_cost(
    family: Family,
    size: tuple[int, int],
    frames: int,
    ratio: float,
    fps: float,
    max_pixels: int | None,
    itemsize: int = 2,
    max_error: float = repairs.DEFAULT_MAX_ERROR,
) -> dict[str, Any]:
    """What one clip and one camera-hour cost in ratio mode.

    Bytes are those of the retained rows, which is all that a quiet camera sends. The `max_` figures add repairs for a
    picture that changes whole at every step.
    """
    grid = video_grid(family, *size, frames, max_pixels)
    tokens, per_hour = retained(grid, ratio), 3600 * fps / frames
    row_bytes = tokens * family.width * itemsize
    repair_bytes = repairs.max_bytes(math.prod(grid) - tokens, family.width, itemsize, max_error)
    return {
        "family": family.name,
        "frame_size": [grid[2] * family.cell, grid[1] * family.cell],
        "grid": list(grid),
        "total": math.prod(grid),
        "retained": tokens,
        "width": family.width,
        "bytes_per_record": row_bytes,
        "most_repair_bytes_per_record": repair_bytes,
        "tokens_per_camera_hour": round(tokens * per_hour),
        "bytes_per_camera_hour": round(row_bytes * per_hour),
        "most_bytes_per_camera_hour": round((row_bytes + repair_bytes) * per_hour),
    }


def check_clip_size(family: Family, width: int, height: int, steps: int, itemsize: int) -> str | None:
    """Why unpruned clips at the tower size `width` x `height` would be too large, if they would."""
    tokens = steps * (width // family.cell) * (height // family.cell)
    if tokens <= limits.CLIP_TOKENS and tokens * family.width * itemsize <= limits.RECORD_BYTES:
        return None
    return (
        f"a clip of {tokens} tokens is over the limit of {limits.CLIP_TOKENS} tokens or {limits.RECORD_BYTES} bytes; "
        "lower steps or max_pixels"
    )
