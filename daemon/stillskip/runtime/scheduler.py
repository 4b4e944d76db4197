"""Runs any number of tasks on a bounded number of threads."""

import heapq
import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Protocol

from stillskip.runtime.threads import start_thread


class Task(Protocol):
    """Work that is done in short turns, one at a time."""

    @property
    def lane(self) -> Hashable:
        """What it may have to wait for, such as a server. The tasks of one lane cannot take all the threads."""

    def turn(self) -> float | None:
        """Returns the seconds until its next turn, or None if it needs none until it is woken."""


class Scheduler:
    """A pool of threads that gives tasks their turns, in the order in which they became due."""

    def __init__(
        self, name: str, threads: int, per_lane: int = 1, priority: Callable[[Task], int] | None = None
    ) -> None:
        """Threads are started as they are needed.

        A task of a higher `priority` goes first. While lower ones hold threads, it may have one of as many again.
        """
        self._name, self._max_threads, self._per_lane, self._priority = name, threads, per_lane, priority
        self._changed = threading.Condition()
        self._ready: dict[Task, None] = {}
        self._due_at: dict[Task, float] = {}
        self._timers: list[tuple[float, int, Task]] = []  # a heap. Those that are not in `_due_at` are stale.
        self._serials = itertools.count()
        self._running: set[Task] = set()
        self._lanes: Counter[Hashable] = Counter()
        self._threads = 0

    @property
    def busy(self) -> bool:
        """Whether a turn is under way, or due."""
        return bool(self._running or self._ready)

    @property
    def saturated(self) -> bool:
        return len(self._running) >= self._max_threads

    def wake(self, task: Task, after_s: float = 0) -> None:
        """It gets a turn by then. If one is under way, another follows it."""
        with self._changed:
            self._queue(task, after_s)
            self._call_thread()

    def _queue(self, task: Task, after_s: float) -> None:
        if after_s <= 0:
            self._ready[task] = None
        elif (due_at := time.monotonic() + after_s) < self._due_at.get(task, math.inf):
            self._due_at[task] = due_at
            heapq.heappush(self._timers, (due_at, next(self._serials), task))

    def _call_thread(self) -> None:
        if len(self._running) == self._threads < self._max_threads * (2 if self._priority else 1):
            self._threads += 1
            start_thread(self._name, self._serve)
        self._changed.notify()

    def _choose(self) -> Task | None:
        free = (task for task in self._ready if task not in self._running and self._lanes[task.lane] < self._per_lane)
        if self._priority is None:
            return next(free, None)
        best = max(free, key=self._priority, default=None)
        if best is not None and self.saturated and self._priority(best) <= min(map(self._priority, self._running)):
            return None
        return best

    def _next(self) -> Task:
        while True:
            now_s = time.monotonic()
            while self._timers and self._timers[0][0] <= now_s:
                due_at, _, task = heapq.heappop(self._timers)
                if self._due_at.get(task) == due_at:
                    self._ready[task] = None
            if (chosen := self._choose()) is not None:
                return chosen
            self._changed.wait(self._timers[0][0] - now_s if self._timers else None)

    def _take_turn(self) -> None:
        with self._changed:
            task = self._next()
            lane = task.lane
            self._running.add(task)
            del self._ready[task]
            self._due_at.pop(task, None)
            self._lanes[lane] += 1
            if self._ready or self._timers:
                self._call_thread()
        after_s = task.turn()
        with self._changed:
            if after_s is not None:
                self._queue(task, after_s)
            self._running.remove(task)
            self._lanes -= Counter([lane])

    def _serve(self) -> None:
        while True:
            self._take_turn()
