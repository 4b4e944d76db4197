"""What a camera's logic needs to know of rows on the device.

That logic is written as generators. Each yields an operation and is sent the answer, and the loop puts the
operations of all cameras to the device together.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np


@dataclass(frozen=True, slots=True)
class Compare:
    """The cosine distances between pairs of places in the pool. One with a row that is not finite is NaN."""

    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True, slots=True)
class Fetch:
    """The rows themselves: those at `index` as they are, and those at `in_int8` in 8 bits."""

    index: np.ndarray
    in_int8: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True, slots=True)
class Fetched:
    """The answer to `Fetch`. Both are uint8 `[rows, bytes in a row]`."""

    rows: np.ndarray
    in_int8: np.ndarray


Op = Compare | Fetch
Answer = np.ndarray | Fetched
Result = TypeVar("Result")
Asking = Generator[Op, Answer | None, Result]
"""The answer is None if the device had no memory for it."""
