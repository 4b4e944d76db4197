"""A frame, made small enough to keep with a mark, and whether it shows anything that others do not. Pure logic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import msgpack
import numpy as np

from stillskip.records import Record, distances

_DIMENSIONS = 128
ALIKE = 0.15  # a `distance`; docs/performance.md says how it was chosen


@cache
def _projection(width: int) -> np.ndarray:
    """Stored scenes depend on these values, and numpy keeps `RandomState`'s for good."""
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (width, _DIMENSIONS))


@dataclass(frozen=True, eq=False)
class Scene:
    """A frame's rows, made short."""

    revision: str
    cells: np.ndarray  # int8 [cells, dimensions]

    @classmethod
    def of(cls, record: Record, step: int) -> "Scene":
        rows = record.frame(step).astype(np.float32).reshape(-1, record.rows.shape[1])
        short = rows @ _projection(rows.shape[1])
        scaled = short * 127 / np.maximum(np.abs(short).max(1, keepdims=True), 1e-12)
        return cls(record.meta["revision"], scaled.round().astype(np.int8))

    def dump(self) -> bytes:
        return bytes(msgpack.packb([self.revision, self.cells.tobytes()]))

    @classmethod
    def parse(cls, data: bytes) -> "Scene":
        revision, cells = msgpack.unpackb(data)
        return cls(revision, np.frombuffer(cells, np.int8).reshape(-1, _DIMENSIONS))

    def distance(self, others: Sequence["Scene"]) -> float:
        """Of the cell that is furthest from that cell in all the others. So whatever is new counts, however small."""
        comparable = [each for each in others if (each.revision, each.cells.shape) == (self.revision, self.cells.shape)]
        if not comparable:
            return 2
        return float(np.min([distances(self.cells, each.cells) for each in comparable], 0).max())
