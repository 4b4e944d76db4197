"""Compares a schema's yes/no fields with the same questions as watches, on labelled clips.

    python scripts/structured_answers.py LABELS

The schema also has a count, a choice and a sentence. Every answer is checked against it with jsonschema.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import jsonschema
from stillskip.bench.evaluation import Tally, scorer_for, tally, watched
from stillskip.bench.labels import label_of, read_labels
from stillskip.bench.player import Player
from stillskip.config import Watch, load, validate
from stillskip.llm.client import Llm
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.watch.alert_state import watch_id

OTHER_FIELDS = {
    "people": {"type": "integer", "minimum": 0},
    "place": {"enum": ["indoors", "outdoors"], "description": "Is this indoors or outdoors?"},
    "summary": {"type": "string", "maxLength": 200},
}


def turns(changes, name):
    """The alerts at which that field became true or false, as a watch's would be."""
    is_true = False
    for alert in changes:
        if alert["answer"][name] != is_true:
            is_true = not is_true
            yield alert


def main(path):
    config = load()
    labels, llm = read_labels(path, config), Llm(config.settings)
    watches = {label_of(each): each for each in labels.watches if not each.zone}
    fields = {name: {"type": "boolean", "description": each.question} for name, each in watches.items()}
    watched_schema = {"type": "object", "properties": fields, "required": list(fields)}
    schema = {"type": "object", "properties": fields | OTHER_FIELDS, "required": [*fields, *OTHER_FIELDS]}
    standing = validate(Watch, {"schema": watched_schema})
    scorer, tallies, counts = scorer_for(config.settings), {"watches": Tally(), "schema": Tally()}, Counter()
    with Player(config.settings, load_request(config.settings)) as player:
        for clip, camera in labels.clips:
            records = player.play(camera).records
            alerts = watched(llm._backends, records, {watch_id(each): each for each in watches.values()}, scorer).alerts
            changes = watched(llm._backends, records, {"schema": standing}, scorer).alerts
            answer = llm.answer(records, "What can be seen?", schema)
            jsonschema.validate(answer, schema)
            for change in changes:
                jsonschema.validate(change["answer"], watched_schema)
            counts["valid_answers"] += 1 + len(changes)
            for name, watch in watches.items():
                events, unsure = clip.events.get(name, ()), clip.unsure.get(name, ())
                own = [each for each in alerts if each["watch"] == watch_id(watch)]
                tallies["watches"] += tally(own, events, unsure, labels.tolerance_s)
                tallies["schema"] += tally(list(turns(changes, name)), events, unsure, labels.tolerance_s)
                if events or not unsure:
                    counts["pairs"] += 1
                    counts["watch_right"] += bool(own) == bool(events)
                    counts["answer_right"] += answer[name] == bool(events)
            print(json.dumps({"clip": clip.file.name, "answer": answer}), flush=True)
    print(json.dumps(dict(counts) | {side: each.figures() for side, each in tallies.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
