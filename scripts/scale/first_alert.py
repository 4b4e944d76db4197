"""How long a visit takes to reach a webhook, if it begins the moment that `up` is ready. With the default models.

The camera shows one frame of a video, and then another that has a person in it.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import av
from rig.basics import until
from rig.product import Console, toml
from rig.servers import Hook
from rig.visited import VisitedCamera


def jpeg_at(video: Path, seconds: float) -> bytes:
    with av.open(video) as container:
        frame = next(frame for frame in container.decode(video=0) if frame.time >= seconds)
        frame.to_image().save(data := io.BytesIO(), "JPEG", quality=90)
    return data.getvalue()


def measure(pictures: dict[bool, bytes], folder: Path, stack: contextlib.ExitStack) -> dict[str, float]:
    camera, hook = VisitedCamera(pictures.__getitem__), Hook()
    watch = {"preset": "person", "webhook": hook.url}
    (path := folder / "up.toml").write_text(toml({"cameras": {"room": {"source": camera.url, "watch": [watch]}}}))
    started_s, up = time.time(), Console(folder, "up", "--config", path, state_dir=folder / "state")
    for thing in (camera, hook, up):
        stack.callback(thing.kill)
    until(lambda: up.http("GET", "/readyz")[0] == 200, 600, up.text)
    camera.visitor, ready_s = True, time.time()
    alert = until(lambda: hook.taken, 60, up.text)[0]
    return {"ready_s": round(ready_s - started_s, 1), "alert_s": round(alert["taken_s"] - ready_s, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("empty", type=float, help="the seconds at which nobody is in it")
    parser.add_argument("visited", type=float, help="and at which somebody is")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    pictures = {False: jpeg_at(options.video, options.empty), True: jpeg_at(options.video, options.visited)}
    for _ in range(options.runs):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            print(json.dumps(measure(pictures, folder, stack)), flush=True)
