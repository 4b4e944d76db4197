"""What is known about one camera right now: written by its threads, read by the page, the API and metrics."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillskip.metrics import COUNTERS, DROP_CAUSES, STAGES, Metrics
from stillskip.redact import scrub


@dataclass(frozen=True)
class View:
    """The latest step. It refers to pixels that exist anyway, so it costs nothing until somebody looks."""

    pixels: np.ndarray
    recomputed: np.ndarray  # bool [h, w]
    source_size: tuple[int, int]
    pts: float


class CameraHealth:
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.name, self._metrics = name, metrics
        self.state = "starting"
        self.error: str | None = None
        self.counts: Counter[str] = Counter(dict.fromkeys(COUNTERS, 0))
        self.drops: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.view: View | None = None
        self.on_view: Callable[[View], object] | None = None
        self.retained: list[int] = []  # cells kept after the first step of the latest clip
        self.lag_s: float | None = None
        self.spool_bytes = 0
        self.position_s, self.duration_s = 0.0, 0.0  # of a file
        self._arrivals: deque[float] = deque(maxlen=32)
        self._series = {key: counter.labels(name) for key, counter in metrics.counters.items()}
        self._stages = {stage: metrics.stages.labels(name, stage) for stage in STAGES}
        for cause in DROP_CAUSES:
            metrics.drops.labels(name, cause)
        metrics.online.labels(name).set_function(lambda: self.state == "online")
        metrics.spool.labels(name).set_function(lambda: self.spool_bytes)

    def retire(self) -> None:
        """Takes the camera's series away. What its last records still report goes to a registry nobody reads."""
        shared, self._metrics = self._metrics, Metrics()
        shared.forget(self.name)

    def set_state(self, state: str, error: str | None = None) -> None:
        self.state, self.error = state, scrub(error) if error else self.error

    def count(self, **amounts: int) -> None:
        for key, amount in amounts.items():
            self.counts[key] += amount
            self._series[key].inc(amount)
        if "frames" in amounts:
            self._arrivals.append(time.monotonic())

    def show(self, view: View) -> None:
        self.view = view
        if self.on_view:
            self.on_view(view)

    def dropped(self, cause: str, frames: int) -> None:
        self.drops[cause] += frames
        self._metrics.drops.labels(self.name, cause).inc(frames)

    def spent(self, stage: str, seconds: float) -> None:
        self.seconds[stage] += seconds
        self._stages[stage].observe(seconds)

    def published(self, lag_s: float) -> None:
        self.lag_s = max(0.0, lag_s)
        self._metrics.latency.labels(self.name).observe(self.lag_s)

    def report(self) -> dict[str, Any]:
        arrivals, cells = list(self._arrivals), self.counts["cells"]
        flowing = self.state == "online" and len(arrivals) > 1 and arrivals[-1] > arrivals[0]
        return {
            "state": self.state,
            "error": self.error,
            "frame_rate": round((len(arrivals) - 1) / (arrivals[-1] - arrivals[0]), 2) if flowing else 0,
            "work_saved": round(1 - self.counts["cells_recomputed"] / cells, 4) if cells else None,
            "lag_s": self.lag_s,
            "drops": dict(self.drops),
            "spool_bytes": self.spool_bytes,
            **self.counts,
        }
