"""The order in which the tower reads a step's pixels: cell, patch within the cell, frame, row, column, colour."""

from collections.abc import Sequence

import numpy as np

from stillskip.models.family import Family


def cell_shape(family: Family, size: tuple[int, int]) -> tuple[int, int, int]:
    """Cells, patches in a cell, and values in a patch."""
    cells = (size[0] // family.cell) * (size[1] // family.cell)
    return cells, family.merge**2, family.frames_per_step * family.patch**2 * 3


def write_cells(
    frames: Sequence[np.ndarray], family: Family, out: np.ndarray | None = None, only: np.ndarray | None = None
) -> np.ndarray:
    """From a step's uint8 `[H, W, 3]` frames. An odd frame out is repeated. `only` is bool `[h, w]`."""
    merge, patch = family.merge, family.patch
    height, width, _ = frames[0].shape
    rows = height // family.cell
    out = np.empty(cell_shape(family, (width, height)), np.uint8) if out is None else out
    by_frame = out.reshape(rows, -1, merge, merge, family.frames_per_step, patch, patch * 3)
    cells = ... if only is None else only
    for number in range(family.frames_per_step):
        pixels = frames[min(number, len(frames) - 1)].reshape(rows, merge, patch, -1, merge, patch * 3)
        by_frame[:, :, :, :, number][cells] = pixels.transpose(0, 3, 1, 4, 2, 5)[cells]
    return out
