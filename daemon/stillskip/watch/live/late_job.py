"""Judges the video that a camera's watches have jumped over, oldest first, and marks its alerts as late."""

import time
from collections.abc import Callable, Iterator

from stillskip.records.coverage.watches import BACKLOG
from stillskip.runtime import Scheduler, wait_while
from stillskip.watch.job import Job, WorkerContext
from stillskip.watch.live.backlog import Backlog
from stillskip.watch.live.backlog_pass import BacklogPass
from stillskip.watch.live.owned import OwnedWatches
from stillskip.watch.notices import Notices
from stillskip.watch.worker_assignment import WorkerTrouble

_TURN_S = 5.0  # of the LLM's time
_GIVE_WAY_S = 10.0  # the longest that it waits for live work, after each few steps
_BEHIND_S = 60.0  # a backlog that lasts longer is a trouble


class LateJob(Job):
    """The job that works through one group's backlogs. It has turns only while there are any.

    A pass holds records in memory, so it ends with its turn, and the next begins from what it stored. Only one that
    waits for a second opinion is kept.
    """

    kind, tasks = "late", frozenset()

    def __init__(
        self, context: WorkerContext, source: str, notices: Notices, scheduler: Scheduler, crowded: Callable[[], bool]
    ) -> None:
        """`crowded` says that live work is waiting."""
        super().__init__(context, source, notices)
        self.watches: OwnedWatches | None = None  # the live job keeps it up to date
        self._scheduler, self._crowded = scheduler, crowded
        self._waiting: tuple[OwnedWatches, Iterator[float]] | None = None
        self._counted = False  # this worker is among the `attempts`
        self._behind_since: float | None = None

    def owned(self) -> frozenset[str]:
        return frozenset(each.id for each in watches.registered) if (watches := self.watches) else frozenset()

    def troubles(self) -> list[WorkerTrouble]:
        since, troubles = self._behind_since, super().troubles()
        if since and time.monotonic() - since > _BEHIND_S and not self.llm.outage:
            troubles.append(WorkerTrouble("behind", "", tuple(sorted(self.owned()))))
        return troubles

    def reset(self) -> None:
        self._waiting = None

    def wake(self) -> None:
        """It has a backlog."""
        self._behind_since = self._behind_since or time.monotonic()
        self._scheduler.wake(self)

    def _give_way(self) -> None:
        wait_while(lambda: self._crowded() and not self.stopping.is_set(), _GIVE_WAY_S)

    def work(self) -> float | None:
        watches, (basis, turns), self._waiting = self.watches, self._waiting or (None, None), None
        if turns is None or basis is not watches:
            turns = self._turns(watches) if watches else iter(())
        turn_ends_at_s = self.llm.busy_s + _TURN_S
        for after_s in turns:
            self.llm.note_outage(None)
            self._behind_since = self._behind_since or time.monotonic()
            if watches and after_s:
                self._waiting = watches, turns
                return after_s
            self._give_way()
            if self.llm.busy_s > turn_ends_at_s or self.stopping.is_set() or self.watches is not watches:
                return 0
        self.llm.note_outage(None)
        self._behind_since, self.llm.refusal = None, None
        return None

    def _turns(self, watches: OwnedWatches) -> Iterator[float]:
        confirms = {each.identity: watches.group.watches[each.id].confirm for each in watches.registered}
        while True:
            states = self.context.store.watch_states(watches.group.camera)
            stored = (Backlog.parse(text) for name, text in states.items() if name.startswith(BACKLOG))
            # Those that end together share the LLM's passes, unless one would wait for another's second opinions.
            batches: dict[object, list[Backlog]] = {}
            for backlog in sorted(stored, key=lambda each: (bool(confirms.get(each.identity)), each.since_ns)):
                if backlog.identity in confirms and backlog.joined is not None:
                    batches.setdefault((backlog.until_ns, confirms[backlog.identity]), []).append(backlog)
            if not batches:
                return
            batch = next(iter(batches.values()))
            first, self._counted = not self._counted, True
            yield from BacklogPass(self, watches, batch, states, first).turns()
