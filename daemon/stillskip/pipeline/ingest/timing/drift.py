"""Whether a live source's timestamps keep to real time.

A frame's *delay* is its arrival less its timestamp. Jitter only adds to it, so each second's least delay is steady
unless the source's clock runs at the wrong rate.
"""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

Item = TypeVar("Item")

_WINDOW_S = 1.0
# So many seconds in a row, each of which drifts by over so much. Any of them is met before the error is a second.
_DRIFTS = ((4, 0.08), (8, 0.03), (20, 0.01))
_MENDED = 0.005
# A clock that is out by this factor shows from frame to frame.
_GROSS, _GROSS_FRAMES, _GROSS_S = 3, 3, 0.5
TOGETHER_S = 0.015  # frames closer than this came in one burst
WAITED_S = 0.005  # what took so long to read was not there yet
SILENCE_S = 0.3  # frames that are closer had no stall between them
_EXCUSES = 8  # a clock that has kept time is not blamed for so many stalls in a row
_LEAP_S = 1.5


@dataclass(frozen=True, slots=True)
class Arrival:
    """When a packet was read, by both of this machine's clocks."""

    monotonic_s: float
    wall_ns: int
    prompt: bool = True  # we were waiting for it. If not, it may have been waiting for us.

    @classmethod
    def now(cls, prompt: bool = True) -> "Arrival":
        return cls(time.monotonic(), time.time_ns(), prompt)


class ClockDrift:
    """A detector of drift between a source's clock and ours. There is one per camera, across reconnects."""

    def __init__(self) -> None:
        self.wrong = False
        self.leaping = False  # the last timestamps leapt ahead: either a jump, or a clock that is far too fast
        self.restart()

    def restart(self) -> None:
        """The next timestamp has nothing to do with the last."""
        self._last: tuple[float, float] | None = None  # a pts and its arrival
        self._excuses = 0
        self._gross: list[float] = []  # the arrivals of a run of frames
        self._gross_fast = False  # a run is of one kind: a stall makes one frame look slow, and the next fast
        self._drifts: deque[float] = deque(maxlen=_DRIFTS[-1][0])
        self._before: tuple[float, float] | None = None  # the last window's start, and its least delay
        self._window_s, self._window_least, self._least = -math.inf, math.inf, math.inf

    def observe(self, pts: float, arrival: Arrival) -> None:
        now_s, last = arrival.monotonic_s, self._last
        self._last = pts, now_s
        if last:
            advance_s, elapsed_s = pts - last[0], now_s - last[1]
            if self._excused(advance_s, elapsed_s):
                arrival = replace(arrival, prompt=False)
            self._compare_frames(advance_s, elapsed_s, now_s - pts, arrival)
        if not arrival.prompt:
            self._before, self._window_least = None, math.inf
            return
        if now_s - self._window_s >= _WINDOW_S:
            self._close_window()
            self._window_s, self._window_least = now_s, math.inf
        self._window_least = min(self._window_least, now_s - pts)

    def _excused(self, advance_s: float, elapsed_s: float) -> bool:
        if elapsed_s / _GROSS <= advance_s <= elapsed_s * _GROSS:
            self._excuses = min(self._excuses + 1, _EXCUSES)
        elif self._excuses and elapsed_s > max(SILENCE_S, advance_s):
            self._excuses -= 1
            return True
        return False

    def _compare_frames(self, advance_s: float, elapsed_s: float, delay_s: float, arrival: Arrival) -> None:
        fast = advance_s > _GROSS * elapsed_s and delay_s < self._least  # not just catching up
        slow = 0 < advance_s < elapsed_s / _GROSS
        self.leaping = fast and advance_s - elapsed_s > _LEAP_S and arrival.prompt
        if (fast or slow) and arrival.prompt and elapsed_s > TOGETHER_S:
            run = self._gross if fast == self._gross_fast else []
            self._gross, self._gross_fast = [*run, arrival.monotonic_s], fast
        elif not self.leaping:
            self._gross.clear()
        if len(self._gross) >= _GROSS_FRAMES and self._gross[-1] - self._gross[0] >= _GROSS_S:
            self.wrong, self._gross = True, []

    def _close_window(self) -> None:
        if math.isinf(least := self._window_least):
            return
        if self._before:
            drift = (least - self._before[1]) / (self._window_s - self._before[0])
            self._drifts.append(0.0 if drift < 0 and least > self._least else drift)
        self._before, self._least = (self._window_s, least), min(self._least, least)
        drifts = list(self._drifts)
        for count, most in _DRIFTS:
            slow, fast = (sum(sign * drift > most for drift in drifts[-count:]) for sign in (1, -1))
            self.wrong |= max(slow, fast) >= 0.8 * count
        if len(drifts) == self._drifts.maxlen and max(map(abs, drifts[-4:])) < _DRIFTS[0][1]:
            self.wrong &= abs(statistics.median(drifts[-8:])) >= _MENDED


class Promptness:
    """A measure of whether a reader keeps up, in which case it spends much of its time waiting."""

    def __init__(self) -> None:
        self._waiting = 0.0  # its recent share of the time

    @property
    def prompt(self) -> bool:
        return self._waiting > 0.25

    def timed(self, items: Iterable[Item]) -> Iterator[Item]:
        given_s = asked_s = time.monotonic()
        for item in items:
            now_s = time.monotonic()
            self._waiting += ((now_s - asked_s) / max(now_s - given_s, 0.005) - self._waiting) * 0.3
            given_s = now_s
            yield item
            asked_s = time.monotonic()
