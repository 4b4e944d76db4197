"""A watch's answers, summed up by the hour from its stored readings. Pure logic."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from stillskip.config import Watch
from stillskip.records import Span
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import alerts_of
from stillskip.watch.json_answers import Fields, fields_of

_USUAL_STEP_NS = NS // 2
_VALUES_LISTED = 32  # of a field: free text has no end of them


@dataclass(frozen=True)
class Hour:
    """One hour of a watch's answers. `fields` has each one's totals, as `_Totals.summary` gives them."""

    since_ns: int
    time: str
    watched_s: float
    fields: dict[str, dict[str, Any]]

    def in_words(self) -> str:
        return "; ".join(
            [f"watched {self.watched_s:g} s", *(f"{name} {json.dumps(own)}" for name, own in self.fields.items())]
        )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _labels(value: Any) -> list[str]:
    """A list stands for each of its items."""
    items = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(each if isinstance(each, str) else json.dumps(each) for each in items))


class _Totals:
    """Those of one field in one hour."""

    def __init__(self) -> None:
        self._numbers: defaultdict[float, float] = defaultdict(float)  # seconds, by value
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._times: Counter[str] = Counter()
        self._rises, self._is_yes_or_no = 0, False

    def add_time(self, value: Any, seconds: float) -> None:
        self._is_yes_or_no |= isinstance(value, bool)
        if _is_number(value):
            self._numbers[value] += seconds
        for label in () if _is_number(value) else _labels(value):
            self._seconds[label] += seconds

    def add_change(self, before: Any, after: Any) -> None:
        if _is_number(after):
            self._rises += max(0, after - (before if _is_number(before) else 0))
        else:
            self._times.update(set(_labels(after)) - set(_labels(before)))

    def summary(self) -> dict[str, Any]:
        if numbers := self._numbers:
            mean = sum(value * seconds for value, seconds in numbers.items()) / sum(numbers.values())
            return {"sum": self._rises, "mean": round(mean, 3), "min": min(numbers), "max": max(numbers)}
        if self._is_yes_or_no:
            return {"times": self._times["true"], "seconds": round(self._seconds["true"], 1)}
        longest = sorted(self._seconds, key=self._seconds.__getitem__, reverse=True)[:_VALUES_LISTED]
        return {each: {"times": self._times[each], "seconds": round(self._seconds[each], 1)} for each in longest}


def _changes(watch: Watch, spans: Sequence[Span], learned: float | None) -> Iterator[tuple[int, Fields]]:
    """As its alerts have them, so that what flickered for a step is not counted."""
    if not watch.reports_values:
        yield 0, {("raised",): False}
    for alert in alerts_of("", watch, spans, learned):
        if watch.answer_schema:
            yield alert["time_ns"], fields_of(alert["value"])
        else:
            yield alert["time_ns"], {(): alert["value"]} if watch.choices else {("raised",): alert["type"] == "raised"}


def _hour_of(time_ns: int) -> int:
    """By the local clock, whose hours need not begin with UTC's."""
    local = datetime.fromtimestamp(time_ns // NS)
    return (time_ns // NS - 60 * local.minute - local.second) * NS


def _watched(spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Each span lasts until its last step is over."""
    steps_ns = [(span.until_ns - span.time_ns) // (span.steps - 1) for span in spans if span.steps > 1]
    step_ns = round(median(steps_ns or [_USUAL_STEP_NS])) or _USUAL_STEP_NS
    for span, later in pairwise([*spans, None]):
        assert span is not None
        follows = later is not None and later.time_ns - span.until_ns <= 2 * step_ns
        yield span.time_ns, later.time_ns if later and follows else span.until_ns + step_ns


def hourly(watch: Watch, spans: Sequence[Span], learned: float | None = None) -> list[Hour]:
    """Only hours in which something was watched. `learned` is a threshold."""
    totals: defaultdict[int, defaultdict[tuple[str, ...], _Totals]] = defaultdict(lambda: defaultdict(_Totals))
    watched_s: defaultdict[int, float] = defaultdict(float)
    changes, present = list(_changes(watch, spans, learned))[::-1], Fields()
    for since_ns, until_ns in _watched(spans):
        while since_ns < until_ns:
            hour = _hour_of(since_ns)
            while changes and changes[-1][0] <= since_ns:
                before, present = present, changes.pop()[1]
                for path, value in present.items():
                    totals[hour][path].add_change(before.get(path, []), value)
            end_ns = min(until_ns, hour + 3600 * NS, changes[-1][0] if changes else until_ns)
            watched_s[hour] += (end_ns - since_ns) / NS
            for path, value in present.items():
                totals[hour][path].add_time(value, (end_ns - since_ns) / NS)
            since_ns = end_ns
    return [
        Hour(
            hour,
            iso_time(hour),
            round(seconds, 1),
            {".".join(path) or "answer": own.summary() for path, own in totals[hour].items()},
        )
        for hour, seconds in watched_s.items()
    ]
