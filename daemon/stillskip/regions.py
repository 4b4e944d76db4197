"""Parts of a picture that are ignored or hidden."""

import math
from collections.abc import Sequence

import numpy as np

Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the displayed picture."""

WHOLE: Region = (0.0, 0.0, 1.0, 1.0)
PRIVACY_MARGIN = 4  # pixels: it covers what the resize filter has spread past the edge


def region_slices(region: Region, width: int, height: int, margin: int = 0) -> tuple[slice, slice]:
    """Rows and columns that cover the region, rounded outwards."""
    left, top, right, bottom = region
    return (
        slice(max(0, int(top * height) - margin), math.ceil(bottom * height) + margin),
        slice(max(0, int(left * width) - margin), math.ceil(right * width) + margin),
    )


def turned(region: Region, degrees: int) -> Region:
    """Where it lies once the picture is turned so far clockwise."""
    left, top, right, bottom = region
    for _ in range(degrees % 360 // 90):
        # Rounded, so that a turn and its reverse give the numbers that were typed.
        left, top, right, bottom = round(1 - bottom, 12), left, round(1 - top, 12), right
    return left, top, right, bottom


def contains(outer: Region, inner: Region) -> bool:
    """But for rounding, which is far below a pixel."""
    overhangs = outer[0] - inner[0], outer[1] - inner[1], inner[2] - outer[2], inner[3] - outer[3]
    return max(overhangs) < 1e-6


def within(regions: Sequence[Region], outer: Region) -> tuple[Region, ...]:
    """The parts of `regions` that lie in `outer`, as shares of it."""
    origin, size = np.array(outer[:2] * 2), np.tile(np.subtract(outer[2:], outer[:2]), 2)
    parts = (np.clip((region - origin) / size, 0, 1).tolist() for region in regions)
    return tuple((left, top, right, bottom) for left, top, right, bottom in parts if left < right and top < bottom)


def outside(regions: Sequence[Region], width: int, height: int, margin: int) -> np.ndarray:
    """Bool `[height, width]`."""
    mask = np.ones((height, width), bool)
    for region in regions:
        mask[region_slices(region, width, height, margin)] = False
    return mask


def black_out(pixels: np.ndarray, regions: Sequence[Region]) -> None:
    """In place, on `[H, W, 3]`."""
    height, width, _ = pixels.shape
    for region in regions:
        pixels[region_slices(region, width, height, PRIVACY_MARGIN)] = 0
