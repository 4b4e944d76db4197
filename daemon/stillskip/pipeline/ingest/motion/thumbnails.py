"""The small picture in which a background is learned, and the filters that work on it.

A *thumbnail* is float32 `[3, 64, 64]` whatever the model, so the background's constants and cost are too. Its planes
are brightness, red less green, and blue less green: leaves and waves vary far more in the first than in the others.
Each value of a plane is a *spot*.
"""

from functools import cache, lru_cache

import numpy as np

SIDE, BLOCKS = 64, 8
DARK = 16.0  # added to brightness before a ratio is taken, so that black has one

Shift = tuple[float, float]
"""How far the scene lies from its usual place, down and to the right, in spots."""

PLANES = np.array([[0.3, 0.5, 0.2], [1, -1, 0], [0, -1, 1]], np.float32)
_BLUR_SPOTS, _SHIFT_STEPS = 0.8, 10  # shifts are undone to a tenth of a spot
_PLACES = np.arange(SIDE, dtype=np.float32)
_BLOCK_MEANS = np.kron(np.eye(BLOCKS), np.full(SIDE // BLOCKS, BLOCKS / SIDE)).astype(np.float32)
_MIDDLES = (np.arange(BLOCKS) + 0.5) * SIDE / BLOCKS - 0.5
_ENLARGE = np.array([np.interp(_PLACES, _MIDDLES, block) for block in np.eye(BLOCKS)], np.float32).T


@lru_cache(maxsize=16)
def _area_matrix(length: int) -> np.ndarray:
    """`[SIDE, length]`: the share of each spot that each of `length` values covers."""
    edges = np.arange(length + 1) * SIDE / length
    return np.diff(np.clip(edges - _PLACES[:, None], 0, 1)).astype(np.float32)


def thumbnail(samples: np.ndarray, rows: int) -> np.ndarray:
    """From RGB samples `[3, side, side, cells]`, of a picture with so many rows of cells."""
    planes: np.ndarray = PLANES
    if samples.shape[1] % 2 == 0:  # the cheapest way to a quarter of the work
        pairs = samples[:, ::2] + samples[:, 1::2]
        samples, planes = pairs[:, :, ::2] + pairs[:, :, 1::2], planes / 4
    side = samples.shape[1]
    by_cell = (planes @ samples.reshape(3, -1)).reshape(3, side, side, rows, -1)
    picture = by_cell.transpose(0, 3, 1, 4, 2).reshape(3, rows * side, -1)
    if picture.shape[1:] == (SIDE, SIDE):
        return picture
    return _area_matrix(picture.shape[1]) @ picture @ _area_matrix(picture.shape[2]).T


@cache
def _blur_matrix(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For a shift of so many `_SHIFT_STEPS`; and its transpose, which multiplies faster as a copy."""
    distances = (np.clip(_PLACES + steps / _SHIFT_STEPS, 0, SIDE - 1)[:, None] - _PLACES) / _BLUR_SPOTS
    weights = np.exp(-np.minimum(distances * distances / 2, 20))  # smaller ones would be slow denormals
    weights /= weights.sum(1, keepdims=True)
    return weights, weights.T.copy()


_HALVE = np.kron(np.eye(SIDE // 2), [0.5, 0.5]).astype(np.float32)
_DOUBLE = _blur_matrix(0)[0] @ _HALVE.T * 2


def blurred(planes: np.ndarray, shift: Shift = (0, 0)) -> np.ndarray:
    """With the shift undone. The blur is the same for every shift, which interpolation's would not be."""
    down, across = (_blur_matrix(round(each * _SHIFT_STEPS)) for each in shift)
    return down[0] @ (planes.reshape(-1, SIDE) @ across[1]).reshape(planes.shape)


def relit(planes: np.ndarray, gain: np.ndarray | float) -> np.ndarray:
    result = planes * gain
    result[0] += DARK * (gain - 1)
    return result


def block_means(plane: np.ndarray) -> np.ndarray:
    return _BLOCK_MEANS @ plane @ _BLOCK_MEANS.T


def enlarged(blocks: np.ndarray) -> np.ndarray:
    """From a value per block to a value per spot, smoothly."""
    return _ENLARGE @ blocks @ _ENLARGE.T


def halved(planes: np.ndarray) -> np.ndarray:
    return _HALVE @ planes @ _HALVE.T


def doubled(planes: np.ndarray) -> np.ndarray:
    """The reverse of `halved`, blurred."""
    return _DOUBLE @ planes @ _DOUBLE.T


def nearby_max(planes: np.ndarray) -> np.ndarray:
    """The largest value within three spots."""
    padded = np.full((len(planes), SIDE + 6, SIDE + 6), -np.inf, np.float32)
    padded[:, 3:-3, 3:-3] = planes
    values = padded.ravel().copy()  # as one long row, which is far quicker than many short ones
    for stride in (1, SIDE + 6):
        for apart in (stride, 2 * stride, 3 * stride):
            values = np.maximum(values[:-apart], values[apart:])
    padded.ravel()[: len(values)] = values
    return padded[:, :SIDE, :SIDE]


class CellMap:
    """Which of the model's cells lie over which spots."""

    def __init__(self, rows: int, columns: int) -> None:
        self.shape, self.count = (rows, columns), rows * columns
        self._edges = [np.linspace(0, SIDE, count + 1, dtype=np.float32)[:, None] for count in (rows, columns)]
        self._beside = [np.abs(np.arange(count)[:, None] - np.arange(count)) <= 1 for count in (rows, columns)]

    def touched(self, spots: np.ndarray, shift: Shift = (0, 0), margin: float = 0) -> np.ndarray:
        """Bool per cell, from bool per spot. `margin` widens every spot."""
        down, across = (
            (_PLACES + (offset + 1 + margin) > edges[:-1]) & (_PLACES + (offset - margin) < edges[1:])
            for edges, offset in zip(self._edges, shift, strict=True)
        )
        return (down @ spots.astype(np.float32) @ across.T).ravel() > 0

    def around(self, cells: np.ndarray) -> np.ndarray:
        """These cells and their neighbours."""
        down, across = self._beside
        return (down @ cells.reshape(self.shape) @ across).ravel()

    def spots(self, cells: np.ndarray, shift: Shift) -> np.ndarray:
        """Bool per spot: that of the cell over its middle."""
        row, column = (
            ((_PLACES + 0.5 + offset) * count / SIDE).astype(np.intp)
            for count, offset in zip(self.shape, shift, strict=True)
        )
        return cells.reshape(self.shape).take(row, 0, mode="clip").take(column, 1, mode="clip")
