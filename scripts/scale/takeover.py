"""How soon a camera publishes elsewhere, and how much video is lost: three daemons and two workers on a Cluster."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

from rig.basics import ROOT, Process, free_port, until
from rig.fleet import name_of, owners, store
from rig.product import COMMAND, Daemon
from rig.servers import cluster
from stillskip import Reader
from stillskip.bench.random_models import write_random_checkpoint

FAULTS = {"killed": Daemon.kill, "frozen": Daemon.freeze, "stopped": lambda daemon: daemon.stop(timeout=20)}


def measure(url, daemon, fault):
    reader, camera = Reader(url, lambda problem: None), next(c for c, m in owners(url).items() if m == name_of(daemon))
    started_ns = time.time_ns()
    epoch = reader.latest(camera).epoch
    fault(daemon)
    until(lambda: reader.latest(camera).epoch != epoch)
    published_s = (time.time_ns() - started_ns) / 1e9
    lost = [each for each in reader.coverage(camera, started_ns - 10**10) if each.kind != "recorded"]
    return {"published_s": round(published_s, 1), "lost_s": round(sum(p.until_ns - p.since_ns for p in lost) / 1e9, 1)}


with contextlib.ExitStack() as stack:

    def own(process):
        stack.callback(process.kill)
        return process

    folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
    model = write_random_checkpoint(folder / "model", "smolvlm", True, side=128)
    url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in cluster(own, folder))
    cameras = [sys.executable, "-m", "rig.numbered", time.time(), port, free_port()]
    own(Process(cameras, folder / "cameras.log", {"PYTHONPATH": ROOT / "tests"}))
    table = {"source": f"rtsp://127.0.0.1:{port}/cam", "watch": [{"preset": "person"}]}
    store(folder, url, {"cameras": dict.fromkeys("abc", table)})
    daemons = [own(Daemon(folder, model, url, {}, fleet="f", fps=2, steps=8)) for _ in range(3)]
    for number in range(2):
        own(Process([*COMMAND, "watch", "--fleet", "f", "--redis", url], folder / f"worker-{number}"))
    for daemon, (name, fault) in zip(daemons, FAULTS.items(), strict=True):
        until(lambda: len(set(owners(url).values())) == 3)
        time.sleep(20)
        print(json.dumps({"fault": name} | measure(url, daemon, fault)), flush=True)
        daemon.kill()
        daemon.start()
