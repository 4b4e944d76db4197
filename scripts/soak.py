"""make soak: eight live cameras, a fault every 30 s, and a check that nothing leaks or is lost silently.

The model is tiny, so that a small machine keeps up and the time goes into everything around it.
"""

import argparse
import contextlib
import itertools
import json
import signal
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from rig.account import assert_accounted
from rig.basics import until
from rig.product import Daemon
from rig.servers import Camera, MediaMtx, Redis
from stillskip import Reader
from stillskip.bench import scenes
from stillskip.bench.random_models import write_random_checkpoint

PERIOD_S, FAULT_S, WARM_UP_SHARE = 30, 9, 0.25


def soak(folder: Path, minutes: float, stack: contextlib.ExitStack) -> dict:
    def own(thing):
        stack.callback(thing.kill)
        return thing

    video = scenes.write_video(folder / "scene.mp4", scenes.garden(20, (640, 360)))
    redis, server = own(Redis(folder, "--appendonly", "yes")), own(MediaMtx(folder))
    publishers = [own(Camera(folder, video, server.url(f"p{n}"))) for n in range(4)]
    cameras = {
        f"cam{n}": {
            "source": server.url(f"p{n % 4}"),
            "mode": "adaptive" if n > 5 else "ratio",
            "transport": "udp" if n == 5 else "tcp",
        }
        for n in range(8)
    }
    model = write_random_checkpoint(folder / "model", "smolvlm", tiny=True)
    daemon = own(Daemon(folder, model, redis.url, cameras, fps=2, steps=8, ratio=0.75, timeout=2))
    process = psutil.Process(daemon.process.pid)

    def restart(*things):
        for thing in things:
            thing.kill()
            thing.start()

    faults = itertools.cycle(
        [
            (publishers[0].kill, publishers[0].start),
            (redis.freeze, redis.thaw),
            (server.freeze, server.thaw),
            (redis.kill, redis.start),
            (publishers[1].freeze, lambda: restart(publishers[1])),
            (lambda: redis.client.config_set("maxmemory", 1), lambda: redis.client.config_set("maxmemory", 0)),
            (server.kill, lambda: restart(server, *publishers)),
            (lambda: daemon.send(signal.SIGHUP), lambda: daemon.http("GET", "/metrics")),
        ]
    )
    samples = []
    for begin, end in itertools.islice(faults, int(minutes * 60 / PERIOD_S)):
        started = time.monotonic()
        begin()
        time.sleep(FAULT_S)
        end()
        time.sleep(max(0, started + PERIOD_S - time.monotonic()))
        until(lambda: all(daemon.status(name)["state"] == "online" for name in cameras), what="every camera to be back")
        # Without mapped files, whose pages the kernel may take back, which would hide a leak.
        memory = process.memory_info()
        samples.append(((memory.rss - memory.shared) / 1e6, process.num_threads(), process.num_fds()))
        print(*samples[-1], flush=True)
    assert daemon.stop() == 0
    reader, problems = Reader(redis.url, lambda problem: problems.append(str(problem))), []
    accounts = [assert_accounted(reader, name) for name in cameras]
    # One round of all the faults after warm-up, against the last round.
    warm = samples[int(len(samples) * WARM_UP_SHARE) :]
    first, last = ([statistics.median(column) for column in zip(*part, strict=True)] for part in (warm[:8], warm[-8:]))
    return {
        "faults": len(samples),
        "records": sum(len(records) for records, _ in accounts),
        "gaps": Counter(gap["cause"] for _, gaps in accounts for gap in gaps),
        "reader_problems": problems,
        **{
            name: [round(a), round(b)]
            for name, a, b in zip(("memory_mb", "threads", "descriptors"), first, last, strict=True)
        },
        "passed": last[0] < first[0] * 1.05 and last[1] <= first[1] and last[2] <= first[2],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        result = soak(Path(name), parser.parse_args().minutes, running)
    print(json.dumps(result))
    raise SystemExit(not result["passed"])
