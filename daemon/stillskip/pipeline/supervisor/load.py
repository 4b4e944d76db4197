"""How much of the machine a live camera needs, from the time that its stages have lately taken."""

import math
import time
from collections import defaultdict
from functools import cache

from stillskip.pipeline.messages import Loaded
from stillskip.pipeline.usage import Usage
from stillskip.runtime.machine import usable_cores

_MEMORY_S = 120.0  # long enough to span a scene's quiet and its bursts
_LEAST_S = 10.0  # of measuring, before it says anything
_ON_THE_DEVICE, _IN_INGEST = ("encode", "prune"), ("decode", "detect", "scale")
_cores = cache(usable_cores)


class CameraLoad:
    """A meter of one camera's load. Its sums fade, so it follows the scene."""

    def __init__(self) -> None:
        self.model: Loaded | None = None  # that runs the camera, if it is live. A file takes whatever is left
        self._sums: dict[str, float] = defaultdict(float)
        self._began_s: float | None = None
        self._summed_s = 0.0

    def _fade(self, now_s: float) -> None:
        kept, self._summed_s = math.exp((self._summed_s - now_s) / _MEMORY_S), now_s
        for name in self._sums:
            self._sums[name] *= kept

    def add(self, usage: Usage, now_s: float) -> None:
        if self.model is None:
            return
        if self._began_s is None:
            self._began_s = self._summed_s = now_s
        self._fade(now_s)
        sums, counts = self._sums, usage.counts
        sums["device_s"] += sum(sum(usage.seconds.get(stage, ())) for stage in _ON_THE_DEVICE)
        sums["ingest_s"] += sum(sum(usage.seconds.get(stage, ())) for stage in _IN_INGEST)
        sums["changed"] += counts.get("frames", 0) - counts.get("frames_idle", 0)
        sums["encoded"] += len(usage.seconds.get("encode", ())) * self.model.family.frames_per_step

    def share(self, now_s: float | None = None) -> float | None:
        """Of the machine, were no step thinned or dropped. On one that is short, the shares add up to over 1."""
        now_s = time.monotonic() if now_s is None else now_s
        if self.model is None or self._began_s is None or now_s - self._began_s < _LEAST_S:
            return None
        sums = self._sums
        measured_s = -_MEMORY_S * math.expm1((self._began_s - now_s) / _MEMORY_S)
        per_s = math.exp((self._summed_s - now_s) / _MEMORY_S) / measured_s
        wanted_over_encoded = max(1, sums["changed"] / max(1, sums["encoded"]))
        device, ingest = sums["device_s"] * wanted_over_encoded * per_s, sums["ingest_s"] / _cores() * per_s
        return device + ingest if self.model.gpu is None else max(device, ingest)
