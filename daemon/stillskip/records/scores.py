"""A watch's readings over time, kept apart from its threshold so that another can be tried."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from blake3 import blake3

SPANS_KEPT = 200_000

Reading = float | str
"""A score from 0 to 1, or one of a watch's choices."""


@dataclass(frozen=True)
class Span:
    """Consecutive steps with one reading."""

    time_ns: int
    until_ns: int  # of its last step
    pts: float
    steps: int
    reading: Reading
    scorer: str  # spans of one scorer are comparable

    @classmethod
    def parse(cls, note: dict[str, Any]) -> "Span | None":
        kinds = (int, int, int | float, int, int | float | str, str)
        values = [note.get(field.name) for field in fields(cls)]
        return cls(*values) if all(map(isinstance, values, kinds)) else None  # type: ignore[arg-type]

    def dump(self) -> str:
        return json.dumps(vars(self))


def scores_stream(question: str, zone: str | None = None, choices: Sequence[str] = ()) -> str:
    """Also the field of the camera's `states` that holds the span that is still growing."""
    return "scores:" + blake3(json.dumps([question, zone, list(choices)]).encode()).hexdigest(8)
