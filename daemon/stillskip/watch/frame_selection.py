"""Which pictures are put to the LLM. The others take the readings of the one before. Pure logic over rows.

A picture is asked about when something begins or comes to rest, when it is far from the last one that was, and about
once in three during steady movement. Between two such, more are asked about only where the readings differ, which
finds the first step of an event, or where one stands out from both, which finds a brief one. No threshold is involved,
so the readings serve any.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stillskip.llm.readings import Question
from stillskip.units import NS
from stillskip.watch.steps import TokenFrame

# The greatest cosine distance of any cell. Under the first a picture is the same, and from the second it is another.
NEAR, FAR = 0.05, 0.42
_COPY = 1e-4  # a frame that was read again, as after a jump. It becomes the anchor, so that only one record is held.
STANDS_OUT = 1.25  # times as far from both sides as they are from each other
WAIT_NS = 0.9 * NS  # the longest that a picture waits for a later one to vouch for it
_SCORES_DIFFER, _UNSURE = 0.15, (0.5, 0.85)

Ask = Callable[[Sequence[TokenFrame]], None]
"""Gives each its readings."""


@dataclass(frozen=True)
class ShownFrame:
    """A frame, with the time at which it first showed."""

    picture: TokenFrame
    time_ns: int
    rests: bool  # nothing newer comes after it, or can be waited for


@dataclass(frozen=True)
class _Stretch:
    """The frames between two that have readings."""

    before: TokenFrame
    between: list[TokenFrame]
    after: TokenFrame


def _may_flip(before: TokenFrame, after: TokenFrame, questions: Sequence[Question]) -> bool:
    for question in questions:
        first, second = before.readings[question], after.readings[question]
        if not isinstance(first, float) or not isinstance(second, float):
            if first != second or first is None:
                return True
        elif abs(first - second) > _SCORES_DIFFER or _UNSURE[0] < (first + second) / 2 < _UNSURE[1]:
            return True
    return False


def _next_look(stretch: _Stretch, questions: Sequence[Question]) -> int | None:
    if _may_flip(stretch.before, stretch.after, questions):
        return len(stretch.between) // 2
    apart = [min(each.distances(side)[0] for side in (stretch.before, stretch.after)) for each in stretch.between]
    limit = max(NEAR, STANDS_OUT * stretch.before.distances(stretch.after)[0])
    return apart.index(max(apart)) if max(apart) > limit else None


def _fill(stretches: list[_Stretch], questions: Sequence[Question], ask: Ask) -> None:
    while stretches := [stretch for stretch in stretches if stretch.between]:
        looks, halves = [], []
        for stretch in stretches:
            if (at := _next_look(stretch, questions)) is None:
                for picture in stretch.between:
                    picture.take_readings(stretch.before)
                continue
            looks.append(middle := stretch.between[at])
            halves.append(_Stretch(stretch.before, stretch.between[:at], middle))
            halves.append(_Stretch(middle, stretch.between[at + 1 :], stretch.after))
        ask(looks)
        stretches = halves


class FrameSelector:
    """The choice of which of one camera's frames to ask the LLM about."""

    def __init__(self, anchor: TokenFrame | None = None) -> None:
        self.anchor = anchor  # the latest of those that were asked about, or a copy of it

    def select(self, shown_frames: Sequence[ShownFrame], questions: Sequence[Question], ask: Ask) -> None:
        """`shown_frames` lack readings, and are in order. The last few may be left without, until more has come."""
        anchor = self.anchor
        if anchor and (anchor.failed or not anchor.readings.keys() >= set(questions)):
            anchor = None
        asked, alike, stretches = [], [], []
        waiting: list[ShownFrame] = []
        for shown in shown_frames:
            picture, before = shown.picture, anchor
            distance = anchor.distances(picture)[0] if anchor else FAR
            overdue = bool(waiting) and shown.time_ns - waiting[0].time_ns >= WAIT_NS
            if anchor and distance < NEAR:
                alike.append((picture, anchor))
                anchor = picture if distance < _COPY else anchor
            elif distance >= FAR or picture.onset or shown.rests or overdue:
                asked.append(anchor := picture)
            else:
                waiting.append(shown)
                continue
            if before:
                stretches.append(_Stretch(before, [each.picture for each in waiting], picture))
            waiting = []
        ask(asked)
        for picture, original in alike:
            picture.take_readings(original)
        _fill(stretches, questions, ask)
        self.anchor = anchor
