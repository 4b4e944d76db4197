"""A watch's readings over time, kept apart from its threshold so that another can be tried."""

import bisect
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from blake3 import blake3

from stillskip.units import NS

SPANS_KEPT = 200_000
_SAME_STEP_NS = 20_000_000  # the times within a span are estimates

Reading = float | str
"""A score from 0 to 1, one of a watch's choices, or the JSON that fits its schema."""


class JsonAnswer(str):
    """A reading that is JSON. `unsure` has the paths of the yes/no fields that are false, but would clear no alert."""

    unsure: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, value: Any, unsure: Iterable[tuple[str, ...]] = ()) -> Self:
        answer = cls(json.dumps(value, ensure_ascii=False))
        answer.unsure = tuple(unsure)
        return answer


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

    def step_ns(self, number: int) -> int:
        return self.time_ns + (self.until_ns - self.time_ns) * number // max(1, self.steps - 1)

    def part(self, first: int, end: int) -> "Span":
        """Those of its steps."""
        pts = round(self.pts + (self.step_ns(first) - self.time_ns) / NS, 6)
        return replace(self, time_ns=self.step_ns(first), until_ns=self.step_ns(end - 1), pts=pts, steps=end - first)


def newest_readings(spans: Iterable[Span]) -> list[Span]:
    """From the order of writing to that of time. Of a step that was scored again, only the last reading stays."""
    kept: list[Span] = []
    for span in spans:
        first = bisect.bisect_left(kept, span.time_ns, key=lambda each: each.until_ns)
        end = bisect.bisect_right(kept, span.until_ns, key=lambda each: each.time_ns)
        before, after = [], []
        if first < end:
            head, tail = kept[first], kept[end - 1]
            earlier = bisect.bisect_left(range(head.steps), span.time_ns - _SAME_STEP_NS, key=head.step_ns)
            later = bisect.bisect_right(range(tail.steps), span.until_ns + _SAME_STEP_NS, key=tail.step_ns)
            before = [head.part(0, earlier)] if earlier else []
            after = [tail.part(later, tail.steps)] if later < tail.steps else []
        kept[first:end] = [*before, span, *after]
    return kept


def scores_stream(
    question: str,
    zone: str | None = None,
    choices: Sequence[str] = (),
    negate: bool = False,
    all: Sequence[Any] = (),
    schema: dict[str, Any] | None = None,
) -> str:
    """Also the field of the camera's `states` that holds the span that is still growing."""
    conditions = [negate, list(all)] if negate or all else []
    schemas = [] if schema is None else [schema]
    described = json.dumps([question, zone, list(choices), *conditions, *schemas], sort_keys=True)
    return "scores:" + blake3(described.encode()).hexdigest(8)
