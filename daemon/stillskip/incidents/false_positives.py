"""Scenes that a person has marked wrong for a watch, and whether a frame is one of them again. Pure logic.

A frame is like a scene only if *every* cell is. So whatever is new in it, however small, still raises an alert.
"""

import base64
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgpack
import numpy as np

from stillskip.records import Record, distances

_DIMENSIONS = 128
_ALIKE = 0.15  # a cosine distance; docs/performance.md says how it was chosen
_SURER = 1.5  # log-odds by which a score may be above the wrong one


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

    def distance(self, other: "Scene") -> float:
        """Of the cell that differs most."""
        if (self.revision, self.cells.shape) != (other.revision, other.cells.shape):
            return 2
        return float(distances(self.cells, other.cells).max())


def _log_odds(score: float) -> float:
    return math.log(max(score, 1e-4) / max(1 - score, 1e-4))


@dataclass(frozen=True)
class FalsePositive:
    """A scene that a person marked wrong for a question, with the score that it had."""

    question: str
    zone: str | None
    score: float
    scene: Scene

    @classmethod
    def parse(cls, body: dict[str, Any]) -> "FalsePositive":
        return cls(body["question"], body["zone"], body["score"], Scene.parse(base64.b64decode(body["scene"])))

    def explains(self, scene: Scene, score: float) -> bool:
        return _log_odds(score) <= _log_odds(self.score) + _SURER and scene.distance(self.scene) <= _ALIKE
