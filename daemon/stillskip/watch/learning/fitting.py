"""Fits a threshold to a watch's marks, and tests it on marks that it was not fitted to. Pure logic.

It may go down as far as the marks ask, but never up past the default. Above that, only the likeness to a wrong mark
keeps a frame quiet. So an event of a new kind, which no mark can speak for, is raised as it would be without learning.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from stillskip.config import RAISE_AT
from stillskip.incidents.marks import Mark
from stillskip.llm.scoring import logit, probability
from stillskip.records import Span
from stillskip.watch.scores.criteria import Criteria
from stillskip.watch.scores.scorer import is_known_to_be_wrong

_MARGIN = 1.0  # log-odds between a threshold that has moved and the mark that moved it, if there is room
_LOWEST = 0.001
_AT_REST = 0.3  # a watch is taken to see nothing for at least this share of its time


@dataclass(frozen=True)
class Figures:
    """How a watch did on some marks. Each is None if no mark bears on it."""

    precision: float | None
    recall: float | None

    @classmethod
    def of(cls, marks: Sequence[Mark], raised: Sequence[bool]) -> "Figures":
        found = sum(mark.is_event and is_raised for mark, is_raised in zip(marks, raised, strict=True))
        wholes = sum(raised), sum(mark.is_event for mark in marks)
        return cls(*(round(found / whole, 2) if whole else None for whole in wholes))


def lowest_threshold(spans: Iterable[Span]) -> float:
    """Clear of what the scene scores at rest. Nobody marks such moments, and below that a watch would never clear."""
    scores = sorted((span.reading, span.steps) for span in spans if isinstance(span.reading, float) and span.reading)
    steps_left = _AT_REST * sum(steps for _, steps in scores)
    for score, steps in scores:
        if (steps_left := steps_left - steps) <= 0:
            return max(_LOWEST, probability(logit(score) + _MARGIN))
    return _LOWEST


def fitted_threshold(marks: Sequence[Mark], given: float, lowest: float = _LOWEST) -> float:
    """The nearest to `given` of those with the best balanced accuracy."""
    events, others = (
        [logit(each.score) for each in marks if each.score is not None and each.is_event == kind]
        for kind in (True, False)
    )
    start, least, most = logit(given), logit(min(lowest, given)), logit(max(given, RAISE_AT))

    def accuracy(threshold: float) -> float:
        found, quiet = sum(each >= threshold for each in events), sum(each < threshold for each in others)
        return found / max(1, len(events)) + quiet / max(1, len(others))

    candidates = [start]
    for below, above in pairwise(sorted({least - 2 * _MARGIN, *events, *others, most + 2 * _MARGIN})):
        room = min(_MARGIN, (above - below) / 2)
        candidates.append(min(most, max(least, above - room if above <= start else below + room)))
    best = max(candidates, key=lambda threshold: (accuracy(threshold), -abs(threshold - start)))
    return given if best == start else round(probability(best), 4)


def _is_raised(criteria: Criteria, mark: Mark, others: Sequence[Mark], threshold: float) -> bool:
    if mark.score is None or mark.score < threshold:
        return False
    return not (mark.cells and is_known_to_be_wrong(criteria, others, mark.cells, mark.score))


def before_and_after(criteria: Criteria, marks: Sequence[Mark], lowest: float) -> tuple[Figures, Figures]:
    """After, each mark is judged by a watch that has learned from all but that one."""
    given, after = criteria.watch.raises_at, []
    for mark in marks:
        others = [each for each in marks if each is not mark]
        after.append(_is_raised(criteria, mark, others, fitted_threshold(others, given, lowest)))
    return Figures.of(marks, [_is_raised(criteria, mark, (), given) for mark in marks]), Figures.of(marks, after)
