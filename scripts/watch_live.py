"""Watches live RTSP cameras that loop `room.mp4`, with the default model and settings, and checks every visit's alert.

    PYTHONPATH=tests python scripts/watch_live.py room.mp4 [--cameras 4] [--minutes 10] [--priority]

The cameras are out of step with each other. With `--priority`, the first has a higher one. A visit's delay runs from
its labelled start until its alert is in Redis.
"""

import argparse
import contextlib
import itertools
import json
import tempfile
import time
from pathlib import Path

import av
from rig.basics import DEFAULT_MODEL, Process, until
from rig.labels import VISITS
from rig.product import COMMAND, Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader

APART_S, WARM_UP_S, LABEL_ERROR_S, LAST_ALERT_S = 4.3, 10, 2, 10


def visits_within(began_s, length_s, since_s, until_s):
    """On the clock, of a camera that `began_s` to loop the file."""
    for loop in itertools.count():
        for first_s, last_s in VISITS:
            if (start_s := began_s + loop * length_s + first_s) > until_s:
                return
            if start_s >= since_s:
                yield start_s, start_s + last_s - first_s


def camera_figures(reader, name, visits, status):
    raised = [alert for alert in reader.alerts(name) if alert["type"] == "raised"]
    by_visit = [
        [alert for alert in raised if start_s - LABEL_ERROR_S <= alert["time_ns"] / 1e9 < end_s + LABEL_ERROR_S]
        for start_s, end_s in visits
    ]
    span = visits[0][0] - LABEL_ERROR_S, visits[-1][1] + LABEL_ERROR_S
    delays = sorted(
        round(int(own[0]["id"].split("-")[0]) / 1e3 - start_s, 1)
        for own, (start_s, _) in zip(by_visit, visits, strict=True)
        if own
    )
    return {
        "camera": name,
        "visits": len(visits),
        "with_one_alert": sum(len(own) == 1 for own in by_visit),
        "other_alerts": sum(span[0] <= alert["time_ns"] / 1e9 < span[1] for alert in raised) - len(delays),
        "delay_s": delays and {"median": delays[len(delays) // 2], "most": delays[-1]},
        "within_5_s": sum(delay <= 5 for delay in delays),
        "thinned": round(status["frames_thinned"] / status["frames"], 3),
        "dropped": sum(status["drops"].values()),
    } | {key: status[key] for key in ("short", "load")}


def main(folder, stack):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--priority", action="store_true")
    options = parser.parse_args()
    with av.open(options.file) as container:
        length_s = container.duration / av.time_base

    def own(thing):
        stack.callback(thing.kill)
        return thing

    redis, server, began_s = own(Redis(folder)), own(MediaMtx(folder)), {}
    cameras = {f"room{n}": {"source": server.url(f"room{n}")} for n in range(options.cameras)}
    for name, camera in cameras.items():
        own(Camera(folder, options.file.resolve(), camera["source"]))
        began_s[name] = time.time()
        time.sleep(APART_S)
    cameras["room0"]["priority"] = int(options.priority)
    defaults = dict.fromkeys(("fps", "steps", "ratio", "threads"))
    daemon = own(Daemon(folder, DEFAULT_MODEL, redis.url, cameras, watch=[{"preset": "person"}], **defaults))
    worker = own(Process([*COMMAND, "watch", "--config", daemon.config], folder / "worker"))
    until(lambda: "watching" in worker.text(), 180)
    since_s = time.time() + WARM_UP_S
    until_s = since_s + 60 * options.minutes
    time.sleep(until_s + LAST_ALERT_S - time.time())
    with Reader(redis.url) as reader:
        for name in cameras:
            visits = list(visits_within(began_s[name], length_s, since_s, until_s))
            print(json.dumps(camera_figures(reader, name, visits, daemon.status(name))), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        main(Path(name), running)
