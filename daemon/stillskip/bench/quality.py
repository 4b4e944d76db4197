"""Fidelity of reuse against `--no-reuse`, both unpruned: in the rows, and in what the LLM makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillskip.llm.backends import Backend
from stillskip.llm.scoring import log_odds, probability
from stillskip.records import Record, distances, single_frame

_INSTRUCTION = " Answer yes or no."


def frames_of(records: Sequence[Record]) -> list[Record]:
    return [single_frame(record, step) for record in records for step in range(record.grid[0])]


def fidelity(
    reused: Sequence[Record], dense: Sequence[Record], backend: Backend | None, question: str
) -> dict[str, Any]:
    pairs = list(zip(frames_of(reused), frames_of(dense), strict=True))
    cosines = np.array([1 - distances(ours.rows, theirs.rows).mean() for ours, theirs in pairs])
    # What the dense tower itself does with noise: neighbouring steps between which the detector saw nothing.
    changed = [count for record in reused for count in record.meta["changed"]]
    still = [
        1 - distances(pairs[n][1].rows, pairs[n - 1][1].rows).mean() for n in range(1, len(pairs)) if not changed[n]
    ]
    figures: dict[str, Any] = {
        "mean_cosine": round(float(cosines.mean()), 4),
        "worst_step_cosine": round(float(cosines.min()), 4),
        "dense_still_agreement": round(float(np.mean(still)), 4) if still else None,
    }
    if backend is None:
        return figures
    known: dict[bytes, list[float]] = {}

    def p_yes(frame: Record) -> list[float]:
        if (rows := frame.rows.tobytes()) not in known:
            answers = backend.first_tokens([frame], [question, question + _INSTRUCTION])
            known[rows] = [probability(log_odds(answer) or 0) for answer in answers]
        return known[rows]

    # Equal rows give equal answers, so only the other steps are put to the LLM.
    asked = {
        ours.pts[0]: (p_yes(ours), p_yes(theirs))
        for ours, theirs in pairs
        if ours.rows.tobytes() != theirs.rows.tobytes()
    }
    for n, name in enumerate(("p_yes", "p_yes_instructed")):
        misses = [[pts, round(a[n], 2), round(b[n], 2)] for pts, (a, b) in asked.items() if abs(a[n] - b[n]) > 0.1]
        figures[name] = {"within_0.1": round(1 - len(misses) / len(pairs), 4), "misses": misses}
    return {"question": question} | figures
