"""Whether `ask` and captions are right more often from a pruned clip, or from true frames for the same tokens.

    python scripts/clip_answers.py labels.toml

The labels are as for `stillskip eval`. Captions are checked for the watches that are named after a kind of thing:
person, vehicle, animal, fire or weapon.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from stillskip.bench.labels import label_of, read_labels
from stillskip.bench.player import Player
from stillskip.config import load
from stillskip.llm.backends.routing import Backends
from stillskip.llm.grounding import KINDS, claims, grounded, true_frames
from stillskip.pipeline.supervisor.processes import load_request
from true_steps import remember_answers

CAPTION = "Describe in one sentence what happens."


def truth(clip, name, record, tolerance_s):
    """Whether the thing is in any step. None if the labels do not settle that."""
    events, unsure = clip.events.get(name, ()), clip.unsure.get(name, ())
    if any(first <= pts <= last for first, last in events for pts in record.pts):
        return True
    near = (first - tolerance_s <= pts <= last + tolerance_s for first, last in events + unsure for pts in record.pts)
    return None if any(near) else False


def tally(backend, shown, truths):
    """`truths` says for each watch whether its answer is yes."""
    counts = Counter(tokens=sum(clip.tokens for clip in shown), clips=1)
    caption = "".join(grounded(backend, shown, CAPTION, 48))
    named = {kind.name for sentence in caption.split(". ") for kind in claims(sentence)}
    for watch, is_there in truths.items():
        side = "there" if is_there else "absent"
        answer = "".join(grounded(backend, shown, watch.question, 2))
        counts[f"asked, {side}"] += 1
        counts[f"said yes, {side}"] += answer.strip().lower().startswith("yes")
        if watch.name in {kind.name for kind in KINDS}:
            counts[f"captioned, {side}"] += 1
            counts[f"named, {side}"] += watch.name in named
    return counts


def main():
    config = load()
    labels, backends = read_labels(Path(sys.argv[1]), config), Backends(config.settings)
    totals = defaultdict(Counter)
    with Player(config.settings, load_request(config.settings)) as player:
        remember_answers(backend := backends.for_model(player.model.model, player.model.revision))
        for clip, camera in labels.clips:
            for record in (record for record in player.play(camera).records if not record.still):
                truths = {watch: truth(clip, label_of(watch), record, labels.tolerance_s) for watch in labels.watches}
                truths = {watch: is_there for watch, is_there in truths.items() if is_there is not None}
                for method, shown in (("pruned clip", [record]), ("true frames", true_frames(backend, record))):
                    totals[method].update(tally(backend, shown, truths))
    for method, counts in totals.items():
        print(json.dumps({"method": method} | dict(sorted(counts.items()))))


if __name__ == "__main__":
    main()
