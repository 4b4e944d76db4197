"""Measures the CPU time that the daemon and the worker take to get ready, with the default model and one watch.

    PYTHONPATH=tests python scripts/scale/start.py FILE [CHECKOUT]

The daemon is ready when it says so. The worker is ready once it has raised an alert about the file's first frame,
which should show a person. With a checkout, the two take turns, and each side's best of three starts counts.
"""

import contextlib
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

import psutil
from rig.basics import DEFAULT_MODEL, Process, until
from rig.product import COMMAND, Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader
from stillskip.bench import scenes


def cpu_s(process):
    family = [parent := psutil.Process(process.process.pid), *parent.children(recursive=True)]
    return sum(sum(each.cpu_times()[:4]) for each in family)


def start(folder, video, variables):
    with contextlib.ExitStack() as stack:

        def own(thing):
            stack.callback(thing.kill)
            return thing

        redis, server = own(Redis(folder)), own(MediaMtx(folder))
        own(Camera(folder, video, server.url("gate")))
        settings = dict.fromkeys(("fps", "steps", "ratio", "threads")) | {"watch": [{"preset": "person"}]}
        daemon = own(Daemon(folder, DEFAULT_MODEL, redis.url, {"gate": server.url("gate")}, env=variables, **settings))
        daemon_s, reader = cpu_s(daemon), stack.enter_context(Reader(redis.url))
        worker = own(Process([*COMMAND, "watch", "--config", daemon.config], folder / "worker", env=variables))
        until(lambda: any(alert["type"] == "raised" for alert in reader.alerts("gate")), 180)
        return daemon_s, cpu_s(worker)


def main(folder, file, checkout=None):
    video = scenes.write_video(folder / "still.mp4", itertools.repeat(scenes.first_frame(Path(file)), 100))
    sides = {"this": {}}
    if checkout:
        sides["other"] = {
            "PYTHONPATH": os.pathsep.join(f"{Path(checkout).resolve()}/{p}" for p in ("daemon", "kernels"))
        }
    starts = {name: [] for name in sides}
    for _, (name, variables) in itertools.product(range(3), sides.items()):
        starts[name].append(start(Path(tempfile.mkdtemp(dir=folder)), video, variables))
    for name, own in starts.items():
        daemon_s, worker_s = (round(min(each), 1) for each in zip(*own, strict=True))
        print(json.dumps({"side": name, "daemon_cpu_s": daemon_s, "worker_cpu_s": worker_s}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), *sys.argv[1:])
