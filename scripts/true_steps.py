"""What records cost, and how their steps and alerts differ from those at ratio 0, on the clips of a labels file.

    python scripts/true_steps.py labels.toml --fps 1 --mode ratio adaptive --max-error 2 0.15

It prints one line of JSON for each clip and setting, and then the totals of each setting.
"""

import argparse
import itertools
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from stillskip.bench.evaluation import resolved, scorer_for, watched
from stillskip.bench.labels import label_of, read_labels
from stillskip.bench.player import Player
from stillskip.config import load
from stillskip.config.watch import RAISE_AT
from stillskip.llm import readings
from stillskip.llm.backends.routing import Backends
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.records.codec import encode
from stillskip.records.frames import distances, single_frame

SCORER = scorer_for(load(None).settings)
CLEAR_MARGIN = 0.1  # of a score, on each side of the threshold


def remember_answers(backend):
    """Most frames are asked about more than once: step by step, in a replay, and under each setting."""
    ask, known = backend.first_tokens, {}

    def first_tokens(records, questions):
        key = tuple(hash(record.rows.tobytes()) for record in records), tuple(questions)
        if key not in known:
            known[key] = ask(records, questions)
        return known[key]

    backend.first_tokens = first_tokens


def frames_of(records):
    for record, base in resolved(records).items():
        yield from (single_frame(base, -1 if record.still else step) for step in range(record.grid[0]))


def scores_of(backend, frames, watches):
    questions = [SCORER.criteria(watch).own_questions[0] for watch in watches.values()]
    return np.array([list(readings.read(backend, frame, questions).values()) for frame in frames])


def alerts_of(backends, records, watches):
    alerts = watched(backends, records, watches, SCORER).alerts
    return {name: [alert["pts"] for alert in alerts if alert["watch"] == name] for name in watches}


def size(records):
    return sum(len(value) for record in records for value in encode(record).values())


def compared(backends, records, unpruned, watches):
    """Figures that add up over clips, and the times of the alerts that differ by more than a step."""
    backend, step_s = backends.for_record(records[0]), records[0].second_per_grid_t
    frames, true_frames = list(frames_of(records)), list(frames_of(unpruned))
    errors = np.array([distances(ours.rows, true.rows) for ours, true in zip(frames, true_frames, strict=True)])
    scores, true_scores = scores_of(backend, frames, watches), scores_of(backend, true_frames, watches)
    lower, higher = np.minimum(scores, true_scores), np.maximum(scores, true_scores)
    alerts, true_alerts = alerts_of(backends, records, watches), alerts_of(backends, unpruned, watches)
    other = {
        name: [times, true_alerts[name]]
        for name, times in alerts.items()
        if len(times) != len(true_alerts[name]) or not np.allclose(times, true_alerts[name], atol=1.1 * step_s)
    }
    figures = {
        "bytes": size(records),
        "repair_bytes": sum(record.repairs.nbytes for record in records if record.repairs),
        "unpruned_bytes": size(unpruned),
        "cells": errors.size,
        "cells_under_0.85": int((errors > 0.15).sum()),
        "answers": scores.size,
        "answers_off_by_0.1": int((higher - lower > 0.1).sum()),
        "opposite_answers": int(((lower < RAISE_AT - CLEAR_MARGIN) & (higher > RAISE_AT + CLEAR_MARGIN)).sum()),
        "alerts": sum(map(len, true_alerts.values())),
        "watches_with_other_alerts": len(other),
    }
    return figures, {"worst_error": round(float(errors.max()), 4), "other_alerts": other}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, help="as for stillskip eval")
    parser.add_argument("--fps", type=float, default=2)
    parser.add_argument("--mode", nargs="+", default=["ratio"])
    parser.add_argument("--max-error", nargs="+", type=float, default=[load(None).settings.max_error])
    options = parser.parse_args()
    config = load(None, {"fps": options.fps})
    labels, backends = read_labels(options.labels, config), Backends(config.settings)
    watches, totals = {label_of(watch): watch for watch in labels.watches}, defaultdict(Counter)
    with Player(config.settings, load_request(config.settings)) as player:
        remember_answers(backends.for_model(player.model.model, player.model.revision))
        for clip, camera in labels.clips:
            unpruned = player.play(camera.model_copy(update={"ratio": 0})).records
            for mode, max_error in itertools.product(options.mode, options.max_error):
                setting = {"mode": mode, "max_error": max_error}
                records = player.play(camera.model_copy(update=setting)).records
                figures, details = compared(backends, records, unpruned, watches)
                totals[mode, max_error].update(figures)
                print(json.dumps({"clip": clip.file.stem} | setting | figures | details), flush=True)
    for (mode, max_error), figures in totals.items():
        print(json.dumps({"clip": "all", "mode": mode, "max_error": max_error} | dict(figures)))


if __name__ == "__main__":
    main()
