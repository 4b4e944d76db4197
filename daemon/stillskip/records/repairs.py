"""Repair rows: the rows that pruning dropped, and without which a step would not show what the camera showed."""

import math
from dataclasses import dataclass

import numpy as np

from stillskip.errors import ConfigError

INDEX_DTYPE = np.dtype("<u4")
_BLOCK = 64  # values that share a scale
DEFAULT_MAX_ERROR = 0.15  # a cosine distance; docs/performance.md says how it was chosen
ANY_ERROR = 2.0  # no two rows are further apart
INT8_FROM = 0.01  # a smaller `max_error` leaves no room for rounding, so its repairs keep the record's dtype
# The most that 8 bits turn a row, in radians. Each of a block's other 63 values is off by at most 1/254 of its largest,
# and rounding to the record's dtype may double that.
INT8_ANGLE = 2 * math.asin(math.sqrt(_BLOCK - 1) / 254)


def block_size(width: int) -> int:
    """How many values share a scale. That is 64 for every supported model."""
    return math.gcd(width, _BLOCK)


def int8_row(width: int) -> np.dtype:
    """The layout of one row in 8 bits."""
    block = block_size(width)
    return np.dtype([("scales", "<f4", (width // block, 1)), ("values", "i1", (width // block, block))])


def max_bytes(dropped: int, width: int, itemsize: int, max_error: float) -> int:
    """What repairs add to a record if each of its `dropped` tokens needs one."""
    if not 0 <= max_error <= ANY_ERROR:
        raise ConfigError(f"max_error must be in [0, 2], got {max_error}")
    row_bytes = int8_row(width).itemsize if max_error >= INT8_FROM else width * itemsize
    return 0 if max_error == ANY_ERROR else dropped * (row_bytes + INDEX_DTYPE.itemsize)


@dataclass(frozen=True, eq=False)
class Repairs:
    """A record's repair rows, as they are stored."""

    index: np.ndarray  # ascending, and counted as the record's own is
    in_int8: bool  # or else in the record's dtype
    data: np.ndarray  # uint8 [repairs, bytes in a row]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + INDEX_DTYPE.itemsize * len(self.index)

    def rows(self, chosen: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The `chosen` ones, in the dtype of the record's rows, `like`."""
        data, width = self.data[chosen], like.shape[1]
        if not self.in_int8:
            return data.view(like.dtype)
        packed = data.view(int8_row(width))
        return (packed["values"] * packed["scales"]).reshape(-1, width).astype(like.dtype)
