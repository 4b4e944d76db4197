"""What a running daemon's cameras and processes do over a time."""

import time
from collections import Counter

import psutil


def _totals(daemon):
    totals = Counter()
    for camera in daemon.get("/api/cameras"):
        status = camera["status"]
        totals.update({key: status[key] for key in ("cells", "cells_recomputed", "frames")})
        totals.update(dropped=sum(status["drops"].values()), online=status["state"] == "online")
    return totals


def _roles(daemon):
    supervisor = psutil.Process(daemon.process.pid)
    return [
        ("supervisor", supervisor),
        *((child.cmdline()[3].rpartition(".")[2], child) for child in supervisor.children()),
    ]


def _cpu_s(roles):
    spent = Counter()
    for role, process in roles:
        spent[role] += sum(process.cpu_times()[:2])
    return spent


def measure_load(daemon, seconds, cells_per_step):
    roles = _roles(daemon)
    before, cpu_before, started = _totals(daemon), _cpu_s(roles), time.monotonic()
    time.sleep(seconds)
    after, cpu_s, seconds = _totals(daemon), _cpu_s(roles) - cpu_before, time.monotonic() - started
    done = after - before
    steps = done["cells"] / cells_per_step
    return {
        "online": after["online"],
        "steps_per_s": round(steps / seconds, 1),
        "frames_per_s": round(done["frames"] / seconds, 1),
        "dropped": round(done["dropped"] / max(1, done["frames"]), 3),
        "recomputed": round(done["cells_recomputed"] / max(1, done["cells"]), 3),
        "cores": {role: round(spent / seconds, 2) for role, spent in cpu_s.items()},
        "cpu_ms_per_step": {role: round(1000 * spent / max(1, steps), 3) for role, spent in cpu_s.items()},
        "resident_mb": [(role, round(process.memory_info().rss / 1e6)) for role, process in roles],
    }
