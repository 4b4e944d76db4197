"""Joins the readings of consecutive steps into the spans that are stored. Pure logic."""

import math
from dataclasses import replace

from stillskip.records import Reading, Span
from stillskip.units import NS
from stillskip.watch.steps import WatchedStep

_SPAN_NS = 600 * NS
Ended = list[tuple[str, Span]]
"""Spans, each with its stream."""


class SpanLog:
    """One camera's growing spans. Steps have consecutive numbers, unless the video breaks between them."""

    def __init__(self) -> None:
        self.growing: dict[str, Span] = {}  # by stream
        self._reached: dict[str, int] = {}

    def add(self, stream: str, number: int, step: WatchedStep, reading: Reading, scorer: str) -> Ended:
        """Watches with one question share a stream, so a step may be given twice."""
        span, reached = self.growing.get(stream), self._reached.get(stream, -2)
        if number <= reached:
            return []
        self._reached[stream] = number
        is_same = span and number == reached + 1 and (span.reading, span.scorer) == (reading, scorer)
        if span and is_same and step.time_ns - span.time_ns < _SPAN_NS:
            self.growing[stream] = replace(span, until_ns=step.time_ns, steps=span.steps + 1)
            return []
        self.growing[stream] = Span(step.time_ns, step.time_ns, step.pts, 1, reading, scorer)
        return [(stream, span)] if span else []

    def close(self, before: float = math.inf) -> Ended:
        """Those that do not reach the step of that number."""
        return [(stream, self.growing.pop(stream)) for stream in list(self.growing) if self._reached[stream] < before]
