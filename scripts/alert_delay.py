"""The delay from an event on a live RTSP camera to its alert, with the default model, in both modes.

    PYTHONPATH=tests python scripts/alert_delay.py FILE EVENT_SECONDS "QUESTION"

The file's first picture is held while the daemon and the worker warm up, and then the file plays.
"""

import contextlib
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import av
from rig.basics import DEFAULT_MODEL, Process, until
from rig.product import COMMAND, Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader
from stillskip.bench import scenes

LEAD_S = 22


def measure(folder: Path, video: Path, event_s: float, question: str, mode: str) -> dict:
    with contextlib.ExitStack() as stack:

        def own(thing):
            stack.callback(thing.kill)
            return thing

        redis, server = own(Redis(folder)), own(MediaMtx(folder))
        worker = own(Process([*COMMAND, "watch", "cam", question, "--redis", redis.url], folder / f"worker-{mode}"))
        until(lambda: "watching" in worker.text())
        own(
            Daemon(
                folder,
                DEFAULT_MODEL,
                redis.url,
                {"cam": server.url()},
                fps=2,
                steps=8,
                ratio=0.75,
                threads=None,
                mode=mode,
            )
        )
        own(Camera(folder, video, server.url(), "once"))
        event_ms = (time.time() + LEAD_S + event_s) * 1000
        reader = Reader(redis.url)
        alert = until(lambda: next((a for a in reader.alerts("cam") if a["type"] == "raised"), None), 180)
        return {
            "mode": mode,
            "seen_at_s": round(alert["time_ns"] / 1e9 - event_ms / 1000, 1),
            "delay_s": round((int(alert["id"].split("-")[0]) - event_ms) / 1000, 1),
        }


if __name__ == "__main__":
    path, event, asked = Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
    with tempfile.TemporaryDirectory() as name, av.open(path) as container:
        rate = round(container.streams.video[0].average_rate)
        frames = (
            frame.to_ndarray(format="rgb24")
            for frame in itertools.islice(container.decode(video=0), int((event + 12) * rate))
        )
        held = itertools.repeat(scenes.first_frame(path), LEAD_S * rate)
        padded = scenes.write_video(Path(name, "padded.mp4"), itertools.chain(held, frames), rate)
        for each in ("ratio", "adaptive"):
            print(json.dumps(measure(Path(name), padded, event, asked, each)), flush=True)
