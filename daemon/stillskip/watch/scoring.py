"""Scores yes/no questions on every step of a clip, asking the LLM only about steps that changed.

Small models lean towards yes, by an amount that depends on the picture and on the wording. The lean is
measured on the same frame with a control question whose answer is surely no, and taken off. That needs no
labels and no empty scene, so it holds when the thing is in view from the start, or never.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import numpy as np

from stillskip.errors import RequestRefused
from stillskip.llm.backend import Backends
from stillskip.records import Reader
from stillskip.records.frames import distances, single_frame
from stillskip.records.record import Record

CONTROL = "Is there a submarine in this image?"
_SURE_NO = -3.0  # log-odds: a model that gives the control this or less has no lean
_SAME = 0.02  # a frame none of whose cells has moved further than this is not asked about again
_REMEMBERED_CAMERAS = 256


def log_odds(first_tokens: Mapping[str, float]) -> float | None:
    """Of yes against no, in any spelling. None if neither is among the likeliest tokens."""
    found = {word: [p for token, p in first_tokens.items() if token.strip().lower() == word] for word in ("yes", "no")}
    if not any(found.values()):
        return None
    yes, no = (np.logaddexp.reduce(found[word] or [min(first_tokens.values())]) for word in ("yes", "no"))
    return float(yes - no)


def probability(odds: float) -> float:
    return 1 / (1 + math.exp(-max(-50.0, odds)))


def control_for(question: str) -> str:
    """Instructions after the question mark move the lean, so the control carries them too."""
    instructions = question.partition("?")[2].rstrip() if question.count("?") == 1 else ""
    return CONTROL + instructions


def calibrated(odds: float, control_odds: float | None) -> float:
    return probability(odds - max(0.0, (_SURE_NO if control_odds is None else control_odds) - _SURE_NO))


class Scorer:
    def __init__(self, reader: Reader, backends: Backends) -> None:
        self._reader, self._backends = reader, backends
        self._last: OrderedDict[str, tuple[np.ndarray, list[float]]] = OrderedDict()  # per camera: frame, scores
        self._stills: dict[str, tuple[str, list[float]]] = {}

    def score(self, record: Record, questions: Sequence[str]) -> list[list[float]]:
        """`[step][question]`, from 0 to 1."""
        if not record.still:
            scores = [self._step(record, 0, questions)]
            for step, count in enumerate(record.counts[1:], 1):
                scores.append(self._step(record, step, questions) if count else scores[-1])
            self._stills[record.camera] = record.id, scores[-1]
            return scores
        if self._stills.get(record.camera, ("",))[0] != record.same_as:
            base = self._reader.resolve(record)
            self._stills[record.camera] = base.id, self._step(base, base.grid[0] - 1, questions)
        return [self._stills[record.camera][1]] * record.grid[0]

    def _step(self, record: Record, step: int, questions: Sequence[str]) -> list[float]:
        rows = record.frame(step)
        known = self._last.get(record.camera)
        if known and known[0].shape == rows.shape and distances(known[0], rows).max() <= _SAME:
            return known[1]
        asked = list(dict.fromkeys([*questions, *map(control_for, questions)]))
        answers = self._backends.for_record(record).first_tokens([single_frame(record, step)], asked)
        odds = dict(zip(asked, map(log_odds, answers), strict=True))
        if all(odds[question] is None for question in questions):
            raise RequestRefused("the model answers neither yes nor no; a watch needs a yes/no question")
        scores = [0.0 if (own := odds[q]) is None else calibrated(own, odds[control_for(q)]) for q in questions]
        self._last.pop(record.camera, None)
        self._last[record.camera] = rows, scores
        if len(self._last) > _REMEMBERED_CAMERAS:
            self._last.popitem(last=False)
        return scores
