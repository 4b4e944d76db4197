"""The cores and memory that this process may really use. In a container those are its cgroup's, not the host's."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from stillskip.units import format_size

_SELF = Path("/proc/self")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:  # each version of cgroups has its own files, and only for the controllers that are on
        return []


def cpu_info(key: str) -> str:
    """A line of /proc/cpuinfo, such as `flags`. Empty if there is none."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(key):
                return line.partition(":")[2].strip()
    return ""


def _cgroup_folders(controller: str, process: Path) -> Iterator[Path]:
    """The process's cgroup and those above it, any of which may hold the limit. Version 2 has no controller's name."""
    paths: dict[str, Path] = {}
    for line in (process / "cgroup").read_text().splitlines() if (process / "cgroup").exists() else ():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    for line in (process / "mountinfo").read_text().splitlines() if paths else ():
        place, _, source = line.partition(" - ")
        root, mounted_at = map(Path, place.split()[3:5])
        kind, *_, options = source.split()
        if kind == "cgroup2":
            own = paths.get("")
        elif kind == "cgroup" and controller in options.split(","):
            own = paths.get(controller)
        else:
            continue
        below = own.relative_to(root) if own and own.is_relative_to(root) else Path()
        yield from (mounted_at / each for each in (below, *below.parents))


def usable_cores(process: Path = _SELF) -> int:
    """Logical cores, by affinity and quota. A part of a core counts as one."""
    cores = len(os.sched_getaffinity(0))
    for folder in _cgroup_folders("cpu", process):
        limit = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if limit and limit[0].isdigit():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def available_memory(process: Path = _SELF) -> int:
    """Bytes. Cached files count as available, since the kernel gives them back."""
    available = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory", process):
        files = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limits = [int(word) for name in files for word in _words(folder / name) if word.isdigit()]
        used = _words(folder / "memory.current") or _words(folder / "memory.usage_in_bytes")
        if limits and used:
            words = _words(folder / "memory.stat")
            figures = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            cached = figures.get("total_inactive_file", figures.get("inactive_file", 0))
            available = min(available, max(0, min(limits) - int(used[0]) + cached))
    return available


def disk_problem(folder: Path) -> str | None:
    """Says so if its disk is as good as full."""
    try:
        disk = shutil.disk_usage(folder)
    except OSError:  # it has not been made, so nothing here writes to it
        return None
    return f"{format_size(disk.free)} are free at {folder}" if disk.free < min(disk.total / 50, 50 * 10**6) else None
