"""How far frames are from a scene that was marked wrong, with the default model on the labelled clips.

Each frame without an event stands in for such a scene. The others of its kind should be within the limit, and no frame
of an event may be, even with all of them marked.
"""

import contextlib
import json
import random
import tempfile

import numpy as np
from rig import labels
from rig.basics import shared
from rig.product import cli, lines
from rig.servers import Redis
from stillskip import Reader
from stillskip.incidents import Scene
from stillskip.incidents.scenes import ALIKE
from stillskip.watch.steps import StepBuilder

CLIPS = ["room", "car-park", "wind"]
QUESTIONS = ["Is there a person in this image?", "Is there a vehicle in this image?"]
LIMITS = [0.1, 0.15, 0.2, 0.3, 0.4]
MARGIN_S = 2  # the labels are no finer


def scenes_of(reader, clip):
    steps = StepBuilder(reader.resolve)
    for record in reader.range(clip):
        for step in steps.of_record(record):
            yield step.pts, Scene.of(step.picture.record, step.picture.step)


def measure(reader, clip):
    events, unsure = ([span for each in QUESTIONS for span in side.get(each, ())] for side in labels.times(clip))
    quiet, eventful = [], []
    for pts, scene in scenes_of(reader, clip):
        if any(first + 0.5 <= pts <= last - 0.5 for first, last in events):
            eventful.append(scene)
        elif not any(first - MARGIN_S <= pts <= last + MARGIN_S for first, last in events + unsure):
            quiet.append(scene)
    again = np.array([one.distance([other]) for at, one in enumerate(quiet) for other in quiet[:at]])
    fours = [random.Random(seed).sample(quiet, 4) for seed in range(20)]
    return {
        "clip": clip,
        "frames": [len(quiet), len(eventful)],
        "quiet_pairs_within": {limit: round(float((again <= limit).mean()), 2) for limit in LIMITS},
        "quiet_covered_by_four": round(
            float(np.mean([each.distance(marked) <= ALIKE for marked in fours for each in quiet])), 2
        ),
        "nearest_event": round(min(each.distance(quiet) for each in eventful), 2),
    }


with contextlib.ExitStack() as stack:
    redis = Redis(folder := stack.enter_context(tempfile.TemporaryDirectory()))
    stack.callback(redis.kill)
    variables = {"STILLSKIP_REDIS": redis.url, "STILLSKIP_STATE_DIR": folder, "STILLSKIP_HTTP": "off"}
    for name in CLIPS:
        lines(cli("run", shared(f"footage/{name}.mp4"), env=variables, timeout=3600))
        print(json.dumps(measure(Reader(redis.url), name)), flush=True)
