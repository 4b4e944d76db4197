"""Watches live RTSP cameras with the default model and settings, and reports drops, backlog and each alert's delay.

    PYTHONPATH=tests python scripts/watch_live.py FILE [--busy 2] [--quiet 4] [--minutes 10]

The busy cameras loop the file, at different places in it. The quiet ones show its first frame, with sensor noise.
"""

import argparse
import contextlib
import itertools
import json
import tempfile
import time
from pathlib import Path

import psutil
from rig.basics import DEFAULT_MODEL, Process, until
from rig.product import COMMAND, Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader
from stillskip.bench import scenes
from stillskip.records.stores.redis import RedisStore

APART_S, WARM_UP_S = 9, 25


def main(folder, stack):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--busy", type=int, default=2)
    parser.add_argument("--quiet", type=int, default=4)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()

    def own(thing):
        stack.callback(thing.kill)
        return thing

    redis, server = own(Redis(folder)), own(MediaMtx(folder))
    quiet = scenes.write_video(
        folder / "quiet.mp4", scenes.noisy(itertools.repeat(scenes.first_frame(options.file), 100))
    )
    busy = {f"busy{n}": server.url(f"busy{n}") for n in range(options.busy)}
    cameras = busy | {f"quiet{n}": server.url("quiet") for n in range(options.quiet)}
    defaults = dict.fromkeys(("fps", "steps", "ratio", "threads"))
    own(Camera(folder, quiet, server.url("quiet")))
    daemon = own(Daemon(folder, DEFAULT_MODEL, redis.url, cameras, watch=[{"preset": "person"}], **defaults))
    worker = own(Process([*COMMAND, "watch", "--config", daemon.config], folder / "worker"))
    until(lambda: "watching" in worker.text())
    time.sleep(WARM_UP_S if options.quiet else 0)
    for url in busy.values():
        own(Camera(folder, options.file.resolve(), url))
        time.sleep(APART_S)

    store, lags, ends = RedisStore(redis.url), [], time.monotonic() + 60 * options.minutes
    while time.monotonic() < ends:
        lags.append(
            max((lag for groups in store.group_lags(list(cameras)).values() for lag in groups.values()), default=0)
        )
        time.sleep(2)
    with Reader(redis.url) as reader:
        notes = [note for name in cameras for note in reader.alerts(name)]
    delays = [int(note["id"].split("-")[0]) / 1e3 - note["time_ns"] / 1e9 for note in notes if note["type"] == "raised"]
    figures = {
        "dropped_frames": {name: sum(daemon.status(name)["drops"].values()) for name in cameras},
        "notes": {kind: sum(note["type"] == kind for note in notes) for kind in {note["type"] for note in notes}},
        "most_lag_s_by_half": [max(lags[: len(lags) // 2]), max(lags[len(lags) // 2 :])],
        "delays_s": sorted(round(delay, 1) for delay in delays),
        "worker_mb": round(psutil.Process(worker.process.pid).memory_info().rss / 1e6),
    }
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        main(Path(name), running)
