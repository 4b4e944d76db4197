"""This tree against an earlier release, back to back on one machine. Run it with PYTHONPATH=tests.

`live` gives the CPU per step of each process with many live cameras. `files` gives frames a second for each file.
`overload` times HTTP and the stop with hundreds of small cameras, and counts Redis's connections.
`replay` gives the CPU seconds of `watch --replay` on each file, less those of a replay of its first step alone.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rig.basics import DEFAULT_MODEL
from rig.load import measure_load
from rig.product import COMMAND, Daemon, cli
from rig.release import RELEASES, Release
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader
from stillskip.bench import scenes
from stillskip.bench.random_models import write_random_checkpoint

SETTLE_S, MEASURE_S, STOP_S = 15, 30, 60
PERSON = "Is there a person in this image?"

# Both releases' own way to play a file, with start-up excluded.
PLAY = """
import importlib.util, json, sys
from stillskip.config import Camera, Settings
model, *paths = sys.argv[1:]
cameras = [Camera(name="bench", source=path) for path in paths]
if importlib.util.find_spec("stillskip.engine"):
    from stillskip.engine.allocator import tune_process
    tune_process()
    from stillskip.app.loading import load_encoder
    from stillskip.bench.ours import run_ours
    encoder, threads = load_encoder(Settings(model=model))
    rates = [run_ours(encoder, threads, camera).rate for camera in cameras]
else:
    from stillskip.bench.playing import Player
    from stillskip.messages.device import Load
    with Player(Settings(), Load(model)) as player:
        rates = [player.play(camera).rate for camera in cameras]
print("rates", json.dumps(rates))
"""


class Scene:
    def __init__(self, folder, stack, video, side):
        self.folder, self._stack = folder, stack
        self.model = write_random_checkpoint(folder / "model", "smolvlm", tiny=True, side=side)
        self.server = self.own(MediaMtx(folder))
        self.own(Camera(folder, video, self.server.url()))

    def own(self, thing):
        self._stack.callback(thing.kill)
        return thing

    def daemon(self, command, count, **settings):
        redis, cameras = self.own(Redis(self.folder)), {f"c{n}": self.server.url() for n in range(count)}
        return self.own(Daemon(self.folder, self.model, redis.url, cameras, command=command, **settings)), redis


def live(scene, command, count, cells):
    daemon, _ = scene.daemon(command, count, fps=2, steps=8, ratio=0.75, timeout=30)
    time.sleep(SETTLE_S)
    figures = measure_load(daemon, MEASURE_S, cells)
    daemon.kill()
    return figures


def overload(scene, command, count):
    daemon, redis = scene.daemon(command, count, fps=2, steps=2, ratio=0.25, timeout=30)
    time.sleep(SETTLE_S)
    slowest, connections = {}, 0
    for path in ("/healthz", "/api/cameras", "/api/status", "/metrics", "/api/cameras/c0/picture.jpg") * 4:
        started = time.monotonic()
        daemon.http("GET", path)
        slowest[path] = max(slowest.get(path, 0), round(time.monotonic() - started, 2))
        connections = max(connections, redis.client.info()["connected_clients"] - 1)
        time.sleep(0.5)
    statuses = [camera["status"] for camera in daemon.http("GET", "/api/cameras")[1]]
    started = time.monotonic()
    with contextlib.suppress(subprocess.TimeoutExpired):
        daemon.stop(timeout=STOP_S)
    stop_s = round(time.monotonic() - started, 1)
    daemon.kill()
    with Reader(redis.url) as reader:
        goodbyes = sum(any(event.get("final") for event in reader.events(f"c{n}")) for n in range(count))
    dropped = sum(sum(status["drops"].values()) for status in statuses) / sum(status["frames"] for status in statuses)
    figures = {"dropped": round(dropped, 2), "slowest_reply_s": slowest, "connections": connections}
    return figures | {"stop_s": stop_s, "offline_events": goodbyes}


def replay_cost(command, url):
    """CPU seconds, peak megabytes, and the times of its raises."""
    arguments = ["watch", "cam", PERSON, "--replay", "--json", "--redis", url]
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        alerts = [json.loads(line) for line in worker.stdout]
        usage = os.wait4(worker.pid, 0)[2]
    raises = [alert["pts"] for alert in alerts if alert["type"] == "raised"]
    return usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss / 1e3), raises


def replay(folder, stack, sides, files):
    """Each side reads the records that it wrote."""
    first = scenes.write_video(folder / "first.mp4", [scenes.first_frame(files[0])])
    for name, command in sides.items():
        start_up_s = None
        for path in (first, *files):
            stack.callback((redis := Redis(folder)).kill)
            cli("run", f"cam={path}", "--redis", redis.url, "--http", "off", command=command, timeout=3600)
            cpu_s, peak_mb, raises = replay_cost(command, redis.url)
            start_up_s = start_up_s or cpu_s
            figures = {"cpu_s": round(cpu_s - start_up_s, 1), "peak_mb": peak_mb, "raised_at": raises}
            print(json.dumps({"side": name, "file": path.name, **figures}), flush=True)


def main(folder, stack):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["live", "files", "overload", "replay"])
    parser.add_argument("files", nargs="*", type=Path, help="for live, the one that the cameras show")
    parser.add_argument("--cameras", type=int)
    parser.add_argument("--side", type=int, default=512, help="of the tiny model's pictures")
    parser.add_argument("--only", choices=["release", "now"])
    parser.add_argument("--release", choices=RELEASES, default=RELEASES[-1])
    options = parser.parse_args()
    release = Release(options.release, folder / "release")
    sides = {"release": release.command, "now": COMMAND}
    sides = {options.only: sides[options.only]} if options.only else sides
    if options.part == "replay":
        return replay(folder, stack, sides, options.files)
    if options.part == "files":
        for path in options.files:
            played = {
                name: cli("-c", PLAY, DEFAULT_MODEL, path, command=sides[name][:-2], timeout=3600) for name in sides
            }
            rates = {name: round(json.loads(done.stdout.partition("rates")[2])[0], 2) for name, done in played.items()}
            print(json.dumps({"file": path.name, **rates}), flush=True)
        return
    if options.part == "live":
        video = options.files[0].resolve() if options.files else scenes.write_video(folder / "v.mp4", scenes.garden(30))
    else:
        video = scenes.write_video(folder / "v.mp4", list(scenes.garden(4, (64, 64), ball_from_s=0))[::5], rate=2)
    scene = Scene(folder, stack, video, options.side)
    for name, command in sides.items():
        if options.part == "live":
            figures = live(scene, command, options.cameras or 64, (options.side // 64) ** 2)
        else:
            figures = overload(scene, command, options.cameras or 500)
        print(json.dumps({"side": name, **figures}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        main(Path(name), running)
