"""Chooses the clips that a question's token budget is spent on, and groups them into prompts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from stillskip.llm.answering import pruning_missed_change
from stillskip.records import Record, activity
from stillskip.records.frames import busiest_step, frames_worth, whole_steps

PROMPT_VIDEOS = 32  # vLLM takes no more by default
STAGE_TOKENS = 768  # of video in one prompt; small models lose the thread in more


@dataclass(frozen=True)
class Candidate:
    """A clip that the budget might be spent on."""

    entry: str  # of the record that has the rows
    since_ns: int
    until_ns: int
    tokens: int
    activity: int
    busiest_ns: int = 0
    steps: Sequence[int] | None = None  # of that record, to be shown as true frames; None shows the pruned clip


def candidate(record: Record, steps: Sequence[int]) -> Candidate:
    """Of those steps of a record. Nothing outside them counts.

    A pruned clip is answered rightly a little more often than true frames. But it cannot be cut, and if pruning left
    only its first step, it misses all that came later.
    """
    _, rows, columns = record.grid
    since_ns, until_ns = record.time_ns[steps[0]], record.time_ns[steps[-1]]
    if record.same_as:
        return Candidate(record.same_as, since_ns, until_ns, rows * columns, 0, until_ns, [-1])
    is_cut = len(steps) < record.grid[0]
    part = whole_steps(record, steps) if is_cut else record
    clip = Candidate(record.id, since_ns, until_ns, record.tokens, activity(part), part.time_ns[busiest_step(part)])
    if is_cut or pruning_missed_change(record):
        return replace(clip, steps=steps, tokens=min(len(steps), frames_worth(record)) * rows * columns)
    return clip


def choose(clips: Sequence[Candidate], budget: int, most: float = math.inf) -> list[Candidate]:
    """In time order. Every active period gets its busiest clip before any gets a second."""
    periods: list[list[Candidate]] = [[]]
    for clip in clips:
        if clip.activity:
            periods[-1].append(clip)
        elif periods[-1]:
            periods.append([])
    ranked = sorted((sorted(p, key=lambda clip: -clip.activity) for p in periods if p), key=lambda p: -p[0].activity)
    candidates = [clip for turn in zip_longest(*ranked) for clip in turn if clip] or list(clips[-1:])
    chosen: list[Candidate] = []
    for clip in candidates:
        if not chosen or (clip.tokens <= budget and len(chosen) < most):
            chosen.append(clip)
            budget -= clip.tokens
    return sorted(chosen, key=lambda clip: clip.since_ns)


def stages(clips: Sequence[Candidate]) -> list[list[Candidate]]:
    groups: list[list[Candidate]] = []
    for clip in clips:
        is_full = groups and len(groups[-1]) >= PROMPT_VIDEOS
        if not groups or is_full or sum(each.tokens for each in groups[-1]) + clip.tokens > STAGE_TOKENS:
            groups.append([])
        groups[-1].append(clip)
    return groups
