"""What four right and four wrong marks teach a watch about other scenes: `learning.py MARKED.csv OTHERS.csv`.

Both are files of stills for `stillskip eval`, of different scenes. For each question, the marks are drawn from the
first file many times, and each fit is tested on the second. A question that lacks four of a kind takes what it has.
It starts once from the default threshold, and once each from one that is far too low and far too high.
"""

import json
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from stillskip.bench.evaluation import Evaluation
from stillskip.bench.labels import read_labels
from stillskip.config import RAISE_AT, load
from stillskip.incidents.marks import Mark
from stillskip.records import Span
from stillskip.watch.learning.fitting import fitted_threshold, lowest_threshold

Scores = dict[bool, list[float]]  # by the right answer
DRAWS, MARKS = 200, 4


def scores_of(path: str) -> dict[str, Scores]:
    config, found = load(None, {}), defaultdict(lambda: {True: [], False: []})
    for figures in Evaluation(read_labels(Path(path), config), config).run():
        if figures["type"] == "still":
            found[figures["question"]][bool(figures["events"])].append(figures["score"])
    return found


def balanced_accuracy(scores: Scores, threshold: float) -> float:
    return statistics.fmean(
        statistics.fmean((each >= threshold) == kind for each in own) for kind, own in scores.items()
    )


def drawn_marks(scores: Scores, chance: random.Random) -> list[Mark]:
    drawn = ((kind, score) for kind, own in scores.items() for score in chance.sample(own, min(MARKS, len(own))))
    return [Mark("", kind, "", None, score, 0, "") for kind, score in drawn]


def main() -> None:
    marked, others, chance = scores_of(sys.argv[1]), scores_of(sys.argv[2]), random.Random(0)
    questions = [each for each in others if all(others[each].values()) and all(marked[each].values())]
    for given in (RAISE_AT, 0.05, 0.99):
        before, after = {}, {}
        for question in questions:
            lowest = lowest_threshold(Span(0, 0, 0, 1, each, "") for own in marked[question].values() for each in own)
            fits = (fitted_threshold(drawn_marks(marked[question], chance), given, lowest) for _ in range(DRAWS))
            before[question] = balanced_accuracy(others[question], given)
            after[question] = round(statistics.fmean(balanced_accuracy(others[question], fit) for fit in fits), 2)
        means = {
            "before": round(statistics.fmean(before.values()), 3),
            "after": round(statistics.fmean(after.values()), 3),
        }
        print(json.dumps({"threshold": given} | means | {"by_question": after}))


if __name__ == "__main__":
    main()
