"""What was done for a camera. Each stage notes its own part, and the camera's owner adds them up."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

COUNTERS = (
    *("frames", "frames_idle", "frames_undecoded", "frames_thinned", "cells", "cells_recomputed", "clips"),
    *("tokens_in", "tokens_out", "bytes", "repair_bytes", "reconnects", "pictures", "pictures_lost"),
)
_OF_THE_SOURCE = ("frames", "frames_idle", "frames_undecoded", "frames_thinned", "reconnects")


def totals_of(camera: Mapping[str, Any], zones: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """From the statuses of a camera and of its zones. Its frames count once, however many zones are cut from them."""
    totals = Counter({name: camera.get(name, 0) for name in COUNTERS} | {"dropped": sum(camera["drops"].values())})
    for zone in zones:
        totals.update({name: zone.get(name, 0) for name in COUNTERS if name not in _OF_THE_SOURCE})
    return totals


@dataclass(slots=True)
class Usage:
    """Some counts, dropped frames and timings of one camera."""

    counts: dict[str, int] = field(default_factory=dict)
    drops: dict[str, int] = field(default_factory=dict)  # frames, by cause
    seconds: dict[str, list[float]] = field(default_factory=dict)  # every timing, by stage


class UsageLog:
    """An accumulator of `Usage`. Safe to share between threads."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._lock = threading.Lock()

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._usage.counts[name] = self._usage.counts.get(name, 0) + amount

    def drop(self, cause: str, frames: int) -> None:
        with self._lock:
            self._usage.drops[cause] = self._usage.drops.get(cause, 0) + frames

    def spend(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._usage.seconds.setdefault(stage, []).append(seconds)

    def take(self) -> Usage | None:
        """What was noted since the last call, if anything."""
        usage = self._usage
        if not (usage.counts or usage.drops or usage.seconds):
            return None
        with self._lock:
            usage, self._usage = self._usage, Usage()
        return usage
