"""What sources hand to the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the displayed picture."""


@dataclass(frozen=True)
class Stamp:
    """When a sampled frame was taken."""

    epoch: int
    pts: float
    time_ns: int  # by our clock
    camera_ns: int | None = None  # by the camera's, where that is sane


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # uint8 [H, W, 3], at the tower's size
    stamp: Stamp
    source_size: tuple[int, int]  # (width, height) as a player would show it


@dataclass(frozen=True)
class Event:
    type: str  # online, offline or gap
    data: dict[str, Any]


class Sink(Protocol):
    """Where a source delivers. Its methods are called on the source's thread."""

    resample: str

    def frame_size(self, width: int, height: int) -> tuple[int, int]: ...

    def put(self, frame: Frame) -> None: ...

    def announce(self, event: Event) -> None: ...


def region_slices(region: Region, width: int, height: int, margin: int = 0) -> tuple[slice, slice]:
    """Rows and columns that cover the region, rounded outwards."""
    left, top, right, bottom = region
    return (
        slice(max(0, int(top * height) - margin), int(np.ceil(bottom * height)) + margin),
        slice(max(0, int(left * width) - margin), int(np.ceil(right * width)) + margin),
    )


def black_out(pixels: np.ndarray, regions: Sequence[Region]) -> None:
    """In place, on `[..., H, W, 3]`. The margin covers what the resize filter has spread past the edge."""
    for region in regions:
        rows, columns = region_slices(region, pixels.shape[-2], pixels.shape[-3], margin=4)
        pixels[..., rows, columns, :] = 0
