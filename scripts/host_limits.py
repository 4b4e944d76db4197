"""How fast the supervisor takes in large clips, which is what would hold a fast GPU back. Run it with PYTHONPATH=tests.

It gives the gigabytes of Qwen3-VL's clips per CPU second: taken in and hashed, and sent to Redis too. The best of three
rounds counts.
"""

import argparse
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import psutil
from rig.basics import until
from rig.product import Daemon
from rig.servers import Redis
from stillskip.bench import random_models
from stillskip.bench.player import Player
from stillskip.config import Camera, Settings
from stillskip.pipeline.messages.device import Load

ROUNDS = 3
QWEN = {"max_pixels": 6_000_000, "fps": 2, "steps": 8, "ratio": 0.75}  # 768 x 448, and clips of 22 MB


def wide_qwen(folder: Path) -> Path:
    """A tiny tower with the rows of Qwen3-VL 8B: four levels of 4,096."""
    config = random_models._config("qwen3_vl", True, 0)
    config.vision_config.deepstack_visual_indexes = [0, 1, 2]
    config.vision_config.out_hidden_size = config.text_config.hidden_size = 4096
    with patch.object(random_models, "_config", return_value=config):
        random_models.write_random_checkpoint(folder, "qwen3_vl", tiny=True)
    return folder


def rate_taken_in(model: Path, video: Path) -> float:
    camera = Camera(name="bench", source=str(video), **QWEN)
    with Player(Settings(), Load(str(model), device="cpu", threads=1)) as player:
        size = sum(record.rows.nbytes for record in player.play(camera).records)
        return size / player.play(camera, keep=False).cpu_s["node"]  # keeping them would copy them


def rate_into_redis(model: Path, video: Path, folder: Path) -> float:
    redis = Redis(folder)
    daemon = Daemon(folder, model, redis.url, {"idle": "whip", "file": str(video)}, **QWEN)
    try:
        supervisor = psutil.Process(daemon.process.pid)
        before_s = sum(supervisor.cpu_times()[:2])
        until(lambda: b"end of file" in repr(redis.client.xrange("stillskip:{file}:events")).encode(), 3600)
        spent_s = sum(supervisor.cpu_times()[:2]) - before_s
        return daemon.status("file")["bytes"] / spent_s
    finally:
        daemon.kill()
        redis.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    video = parser.parse_args().file.resolve()
    with tempfile.TemporaryDirectory() as name:
        model = wide_qwen(Path(name, "model"))
        taken_in = max(rate_taken_in(model, video) for _ in range(ROUNDS))
        into_redis = max(rate_into_redis(model, video, Path(name)) for _ in range(ROUNDS))
    print(
        json.dumps({"taken_in_gb_per_s": round(taken_in / 1e9, 2), "into_redis_gb_per_s": round(into_redis / 1e9, 2)})
    )
