"""A camera's state machine, and the read-only report that others get of it."""

import math
import time
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from stillskip.pipeline.messages import State, View
from stillskip.pipeline.supervisor.load import CameraLoad
from stillskip.pipeline.usage import COUNTERS, Usage
from stillskip.redact import scrub

_RUNNING = {State.ONLINE, State.OFFLINE, State.FINISHED, State.FAILED}
# A change of settings leads from any state to STARTING.
_MAY_FOLLOW: dict[State, set[State]] = {
    State.STARTING: {State.REFUSED, State.CONNECTING, State.FAILED},
    State.REFUSED: {State.CONNECTING, State.FAILED},
    State.CONNECTING: {State.WAITING, *_RUNNING},
    State.WAITING: _RUNNING,
    State.ONLINE: _RUNNING,
    State.OFFLINE: {State.WAITING, *_RUNNING},
    State.FINISHED: {State.OFFLINE, State.FAILED},  # a file that is read to its end has yet to be encoded
    State.FAILED: set(),
}

_OVERLOADED_S = 30  # after a frame was dropped or thinned
BUCKETS_S = (0.001, 0.005, 0.02, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 600)


@dataclass
class Timings:
    """A histogram of one stage's times."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_S) + 1))
    total_s: float = 0.0
    latest_s: float | None = None


class CameraHealth:
    """A camera's state and statistics. Only the camera's owner calls the methods that change it."""

    def __init__(self) -> None:
        self._state = State.STARTING
        self.error: str | None = None
        self.counts: Counter[str] = Counter(dict.fromkeys(COUNTERS, 0))
        self.drops: Counter[str] = Counter()
        self.timings: dict[str, Timings] = {}
        self.view: View | None = None
        self.retained: list[int] = []  # cells kept after the first step of the latest clip
        self.isolated = False
        self.crashed = False  # its process died, and it has not run again since
        self.blocked: str | None = None  # why its records do not reach Redis
        self.standing_by = False  # another daemon has its name, so its pictures are passed over
        self.spool_bytes = 0
        self.duration_s = 0.0  # of a file
        self.load = CameraLoad()
        self._overloaded_at = self._thinned_at = -math.inf
        self._frames_at: deque[tuple[float, int]] = deque(maxlen=32)

    @property
    def state(self) -> State:
        return State.REFUSED if self.standing_by else self._state

    @property
    def connected(self) -> bool:
        """Its source has been tried, though it may be standing by."""
        return self._state in (State.WAITING, *_RUNNING)

    @property
    def publishing(self) -> bool:
        return self.state is State.ONLINE and self.blocked is None

    @property
    def broken(self) -> bool:
        """By a fault of ours or of its settings, and not by being away."""
        return self._state is State.FAILED or self.isolated or self.crashed

    def move(self, state: State, error: str | None = None) -> bool:
        """False if `state` cannot follow the present one. The last error stays until there is another."""
        if state not in (State.STARTING, self._state) and state not in _MAY_FOLLOW[self._state]:
            return False
        if state is not self._state:
            self._frames_at.clear()
        self._state, self.error = state, scrub(error) if error else self.error
        return True

    def add(self, usage: Usage) -> None:
        self.counts.update(usage.counts)
        self.drops.update(usage.drops)
        if usage.drops.get("overload"):
            self._overloaded_at = time.monotonic()
        if usage.counts.get("frames_thinned"):
            self._thinned_at = time.monotonic()
        self.load.add(usage, time.monotonic())
        for stage, timings in usage.seconds.items():
            own = self.timings.get(stage) or self.timings.setdefault(stage, Timings())
            for seconds in timings:
                own.buckets[bisect_left(BUCKETS_S, seconds)] += 1
            own.total_s, own.latest_s = own.total_s + sum(timings), timings[-1]
        if "frames" in usage.counts:
            self._frames_at.append((time.monotonic(), self.counts["frames"]))

    def _frame_rate(self) -> float:
        if self._state is not State.ONLINE or len(self._frames_at) < 2:
            return 0
        (first_s, first), (last_s, last) = self._frames_at[0], self._frames_at[-1]
        # Once the next frame is overdue, the wait for it counts.
        overdue_s = time.monotonic() - 1 - 2 * (last_s - first_s) / (len(self._frames_at) - 1)
        return round((last - first) / max(max(last_s, overdue_s) - first_s, 1e-3), 2)

    def report(self) -> dict[str, Any]:
        cells, load = self.counts["cells"], self.load.share()
        return {
            "state": self.state.value,
            "error": self.blocked or self.error,
            "publishing": self.publishing,
            "isolated": self.isolated,
            "blind": self.view.blind if self.view and self.state is State.ONLINE else None,
            "picture_ns": self.view.time_ns if self.view else None,
            "overloaded": time.monotonic() - self._overloaded_at < _OVERLOADED_S,
            "short": time.monotonic() - max(self._overloaded_at, self._thinned_at) < _OVERLOADED_S,
            "load": None if load is None else round(load, 4),
            "frame_rate": self._frame_rate(),
            "work_saved": round(1 - self.counts["cells_recomputed"] / cells, 4) if cells else None,
            "lag_s": self.timings["latency"].latest_s if "latency" in self.timings else None,
            "drops": dict(self.drops),
            "spool_bytes": self.spool_bytes,
            **self.counts,
        }
