"""Ages that a step of the wall clock does not lengthen, as when a machine with no clock of its own learns the time."""

import threading
import time
from typing import NamedTuple

from stillskip.units import NS

_LEAST_STEP_NS = 30 * NS


class ClockStep(NamedTuple):
    """A jump forward of the wall clock."""

    before_ns: int
    after_ns: int


def uptime_s() -> float:
    """A clock that never steps, and that runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class WallClock:
    """The wall clock, with the steps forward that it has been seen to make."""

    def __init__(self) -> None:
        self.steps: set[ClockStep] = set()
        self._read_ns, self._read_at_s = time.time_ns(), uptime_s()
        self._lock = threading.Lock()

    def now_ns(self) -> int:
        with self._lock:
            now_ns, now_s = time.time_ns(), uptime_s()
            expected_ns = self._read_ns + round((now_s - self._read_at_s) * NS)
            if now_ns - expected_ns > _LEAST_STEP_NS:
                self.steps = self.steps | {ClockStep(expected_ns, now_ns)}
            self._read_ns, self._read_at_s = now_ns, now_s
            return now_ns

    def cutoff_ns(self, age_s: float) -> int:
        """What is dated before this is over `age_s` old."""
        now_ns = self.now_ns()
        cutoff_ns = now_ns - round(age_s * NS)
        for step in sorted(self.steps, reverse=True):
            if cutoff_ns < step.after_ns <= now_ns:  # a step that has been taken back counts for nothing
                cutoff_ns -= step.after_ns - step.before_ns
        return cutoff_ns


WALL_CLOCK = WallClock()
