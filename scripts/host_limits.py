"""What the host costs beside a fast tower, in this tree and in the last release. Run it with PYTHONPATH=tests.

`ingest FILE` gives the CPU per step of detecting and of scaling, and whether the records are the same.
`publisher FILE` gives the bytes of Qwen3-VL's clips per CPU second of the supervisor: taken in, and into Redis too.
Each side runs three times, in turn, and its best counts.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
from rig.basics import until
from rig.product import COMMAND, Daemon, cli, lines
from rig.release import RELEASES, Release
from rig.servers import Redis
from stillskip.bench import random_models

ROUNDS = 3
QWEN = {"max_pixels": 6_000_000, "fps": 2, "steps": 8, "ratio": 0.75}  # 768 x 448, and clips of 22 MB

# Its records are not kept while it is timed.
PLAY = """
import json, sys
from stillskip.bench.player import Player
from stillskip.config import Camera, Settings
from stillskip.pipeline.messages.device import Load
camera = Camera(name="bench", source=sys.argv[2], **json.loads(sys.argv[3]))
with Player(Settings(), Load(sys.argv[1], device="cpu", threads=1)) as player:
    records = player.play(camera).records
    result = player.play(camera, keep=False)
figures = {stage: 1000 * result.stages[stage] / result.frames for stage in ("detect", "scale")}
figures |= {"node_s": result.cpu_s["node"], "bytes": sum(record.rows.nbytes for record in records)}
print(json.dumps(figures | {"cells": result.recomputed, "hashes": [record.hash for record in records]}))
"""


def played(command: list[str], model: Path, video: Path, **settings: float) -> dict:
    return lines(cli("-c", PLAY, model, video, json.dumps(settings), command=command[:-2], timeout=3600))[0]


def in_turn(sides: dict[str, list[str]], measure: Callable[[list[str]], object]) -> dict[str, list]:
    rounds = [{side: measure(command) for side, command in sides.items()} for _ in range(ROUNDS)]
    return {side: [each[side] for each in rounds] for side in sides}


def ingest(folder: Path, sides: dict[str, list[str]], video: Path) -> dict:
    model = random_models.write_random_checkpoint(folder / "model", "smolvlm", tiny=True)
    runs = in_turn(sides, partial(played, model=model, video=video))
    release, now = (min(runs[side], key=lambda run: run["detect"] + run["scale"]) for side in sides)
    return {
        "release_ms": {stage: round(release[stage], 2) for stage in ("detect", "scale")},
        "now_ms": {stage: round(now[stage], 2) for stage in ("detect", "scale")},
        "ratio": round((now["detect"] + now["scale"]) / (release["detect"] + release["scale"]), 2),
        "same_records": (now["cells"], now["hashes"]) == (release["cells"], release["hashes"]),
    }


def wide_qwen(folder: Path) -> Path:
    """A tiny tower with the rows of Qwen3-VL 8B: four levels of 4,096."""
    config = random_models._config("qwen3_vl", True, 0)
    config.vision_config.deepstack_visual_indexes = [0, 1, 2]
    config.vision_config.out_hidden_size = config.text_config.hidden_size = 4096
    with patch.object(random_models, "_config", return_value=config):
        random_models.write_random_checkpoint(folder, "qwen3_vl", tiny=True)
    return folder


def rate_taken_in(command: list[str], model: Path, video: Path) -> float:
    run = played(command, model, video, **QWEN)
    return run["bytes"] / run["node_s"]


def rate_into_redis(command: list[str], model: Path, video: Path, folder: Path) -> float:
    redis = Redis(folder)
    daemon = Daemon(folder, model, redis.url, {"idle": "whip", "file": str(video)}, command=command, **QWEN)
    try:
        node = psutil.Process(daemon.process.pid)
        before_s = sum(node.cpu_times()[:2])
        until(lambda: b"end of file" in repr(redis.client.xrange("stillskip:{file}:events")).encode(), 3600)
        spent_s = sum(node.cpu_times()[:2]) - before_s
        return daemon.status("file")["bytes"] / spent_s
    finally:
        daemon.kill()
        redis.kill()


def publisher(folder: Path, sides: dict[str, list[str]], video: Path) -> dict:
    given, figures = {"model": wide_qwen(folder / "model"), "video": video}, {}
    measures = {
        "taken_in": partial(rate_taken_in, **given),
        "into_redis": partial(rate_into_redis, **given, folder=folder),
    }
    for name, measure in measures.items():
        release, now = (max(rates) / 1e9 for rates in in_turn(sides, measure).values())
        figures[name] = {
            "release_gb_per_s": round(release, 2),
            "now_gb_per_s": round(now, 2),
            "ratio": round(now / release, 2),
        }
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["ingest", "publisher"])
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        commands = {"release": Release(RELEASES[-1], Path(name, "release")).command, "now": COMMAND}
        part = ingest if options.part == "ingest" else publisher
        print(json.dumps(part(Path(name), commands, options.file.resolve())))
