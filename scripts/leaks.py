"""make soak-leaks: eight live cameras, a fault every 30 s, and a check that nothing leaks or is lost silently.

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
ALLOWED_GROWTH = {"memory_mb": 0.05, "threads": 0, "descriptors": 0}  # as shares, over the whole run


def held(supervisor: psutil.Process) -> tuple[float, int, int]:
    """Megabytes, threads and descriptors, of all the daemon's processes."""
    family = [supervisor, *supervisor.children()]
    # Without mapped files, whose pages the kernel may take back, which would hide a leak.
    megabytes = sum(each.memory_info().rss - each.memory_info().shared for each in family) / 1e6
    return megabytes, sum(each.num_threads() for each in family), sum(each.num_fds() for each in family)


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
        samples.append(held(process))
        print(*samples[-1], flush=True)
    assert daemon.stop() == 0
    reader, problems = Reader(redis.url, lambda problem: problems.append(str(problem))), []
    accounts = [assert_accounted(reader, name) for name in cameras]
    # A leak is a trend that lasts. A pool that grows once is not.
    warm = samples[int(len(samples) * WARM_UP_SHARE) :]
    trends = {}
    for name, values in zip(ALLOWED_GROWTH, zip(*warm, strict=True), strict=True):
        slopes = [(b - a) / (j - i) for (i, a), (j, b) in itertools.combinations(enumerate(values), 2)]
        middle = statistics.median(values)
        trends[name] = {"median": round(middle), "growth": round(statistics.median(slopes) * len(values) / middle, 3)}
    return {
        "faults": len(samples),
        "records": sum(len(records) for records, _ in accounts),
        "gaps": Counter(gap["cause"] for _, gaps in accounts for gap in gaps),
        "reader_problems": problems,
        **trends,
        "passed": all(trends[name]["growth"] <= allowed for name, allowed in ALLOWED_GROWTH.items()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        result = soak(Path(name), parser.parse_args().minutes, running)
    print(json.dumps(result))
    raise SystemExit(not result["passed"])
