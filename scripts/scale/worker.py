"""What a worker holds for so many quiet cameras, each with a watch and a webhook.

The daemon's own publisher writes their records, which have random rows of the model's real size. The worker runs the
default model in its own process, or with --tiny asks a stand-in engine.
"""

import argparse
import contextlib
import json
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from rig.basics import DEFAULT_MODEL, Process, until
from rig.engine import StandIn
from rig.fleet import store
from rig.made import camera, make_record
from rig.product import COMMAND
from rig.servers import Hook, Redis
from stillskip.bench.random_models import write_random_checkpoint
from stillskip.config import Settings
from stillskip.coord import Connection
from stillskip.fleet.placement.members import Members
from stillskip.models import Checkpoint
from stillskip.pipeline.publish import Publisher
from stillskip.records import DTYPES, RedisStore
from stillskip.records.coverage.watches import BACKLOG, STATE
from stillskip.units import NS
from stillskip.watch.alert_state import AlertState

CLIP_S = 4


def publish(url: str, folder: Path, names: list[str], model: str, side: int, width: int, stop: threading.Event) -> None:
    """One whole clip for each, and then still records, as adaptive mode sends them."""
    publisher, checkpoint, cells = Publisher(Connection(url), Settings(state_dir=folder)), Checkpoint(model), side**2
    outboxes = {name: publisher.open(camera(name=name)) for name in names}
    rows = -np.abs(np.random.default_rng(0).standard_normal((2 * cells, width))).astype(DTYPES["bfloat16"])
    about = {"model": checkpoint.name, "revision": checkpoint.revision, "start_ns": time.time_ns(), "fps": 2}
    about |= {"grid": (8, side, side), "changed": [0] * 8}
    hashes, started, seq = {}, time.monotonic(), 0
    while not stop.is_set():
        for number, (name, outbox) in enumerate(outboxes.items()):
            time.sleep(max(0, started + CLIP_S * (seq + 1 + number / len(names)) - time.monotonic()))
            if name in hashes:
                record = make_record(seq, name, counts=[0] * 8, rows=rows[:0], same_hash=hashes[name], **about)
            else:
                record = make_record(seq, name, counts=[cells] + [cells // 4] * 4 + [0] * 3, rows=rows, **about)
                hashes[name] = record.hash
            outbox.publish(record)
        seq += 1
    publisher.close(1)


def measure(count: int, tiny: bool, folder: Path, stack: contextlib.ExitStack) -> dict[str, float]:
    def own(thing):
        stack.callback(thing.kill)
        return thing

    redis, hook, names, stop = own(Redis(folder)), own(Hook()), [f"c{n}" for n in range(count)], threading.Event()
    watch = {"preset": "person", "threshold": 0.999, "webhook": hook.url}
    store(folder, redis.url, {"cameras": {name: {"source": "whip", "watch": [watch]} for name in names}})
    model = str(write_random_checkpoint(folder / "model", "smolvlm", True)) if tiny else DEFAULT_MODEL
    engine = ["--engine", own(StandIn(model)).url] if tiny else []
    command = [*COMMAND, "watch", "--fleet", "f", "--redis", f"{redis.url}?client_name=worker", "--model", model]
    worker = own(Process([*command, *engine], folder / "worker.log"))
    until(lambda: '"watching"' in worker.text(), 300, worker.text)
    shape = (2, 64) if tiny else (8, 960)
    publishing = threading.Thread(target=publish, args=(redis.url, folder, names, model, *shape, stop), daemon=True)
    publishing.start()
    stack.callback(publishing.join)
    stack.callback(stop.set)
    process, members, peaks = psutil.Process(worker.process.pid), Members(Connection(redis.url), "f"), {}
    records = RedisStore(redis.url)

    def stats() -> dict[str, float]:
        connections = sum(client["name"] == "worker" for client in redis.client.client_list())
        now = {"threads": process.num_threads(), "connections": connections, "mb": process.memory_info().rss // 10**6}
        peaks.update({name: max(value, peaks.get(name, 0)) for name, value in now.items()})
        return next(iter(members.stats().values()), {"frames": 0})

    def is_current(name: str) -> bool:
        states = records.watch_states(name)
        reached_ns = max(
            (AlertState.parse(text).reached_ns for at, text in states.items() if at.startswith(STATE)), default=0
        )
        return time.time_ns() - reached_ns < 2 * CLIP_S * NS and not any(at.startswith(BACKLOG) for at in states)

    def is_caught_up() -> bool:
        time.sleep(1)
        return stats()["frames"] >= count and all(map(is_current, names))

    until(is_caught_up, 1800, worker.text)
    cpu_s, steps, started = sum(process.cpu_times()[:2]), stats()["steps"], time.monotonic()
    while time.monotonic() - started < 30:
        time.sleep(1)
        latest = stats()
    seconds = time.monotonic() - started
    cores, share = (sum(process.cpu_times()[:2]) - cpu_s) / seconds, (latest["steps"] - steps) / (2 * count * seconds)
    return {"cameras": count} | peaks | {"cores": round(cores, 2), "share_of_steps_watched": round(share, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cameras", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    for count in options.cameras:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            print(json.dumps(measure(count, options.tiny, folder, stack)), flush=True)
