"""Tells the operator what became of a camera's video, in the log and on the alerts stream."""

import json
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from stillskip.coord import Connection, key
from stillskip.errors import RedisUnavailable
from stillskip.records import AlertEvent, Damaged, Problem, Trimmed
from stillskip.runtime import log
from stillskip.watch import metrics

ALERTS_KEPT = 10_000
# Of each type. Further ones are joined into one, so that a lasting fault does not push alerts out of the stream.
_BURST, _JOIN_S = 10, 60.0
_ENTRIES_REMEMBERED = 64  # the steps of several records are asked about at once, in any order


def write_notice(connection: Connection, camera: str, notice: AlertEvent) -> AlertEvent:
    """Returns it as it was written."""
    notice = notice | {"camera": camera, "time_ns": time.time_ns()}
    metrics.NOTES.labels(camera, notice["type"]).inc()
    with connection.use() as client:
        client.xadd(key(camera, "alerts"), {"type": notice["type"], "data": json.dumps(notice)}, maxlen=ALERTS_KEPT)
    return notice


class Notices:
    """The writer of one job's notices."""

    def __init__(
        self,
        connection: Connection,
        camera: str,
        show: Callable[[AlertEvent], None],
        zone: str | None = None,
        replay: bool = False,
    ) -> None:
        self.camera, self._connection, self._show, self._zone, self._replay = camera, connection, show, zone, replay
        self._counts: Counter[str] = Counter()
        self._joined: dict[str, AlertEvent] = {}
        self._flushed_at = -math.inf
        self._dead_letter: deque[str] = deque(maxlen=_ENTRIES_REMEMBERED)
        self._lock = threading.Lock()

    def _write(self, level: int, message: str, notice: AlertEvent) -> None:
        log.log(level, message, camera=self.camera, **notice)
        if self._zone:
            notice["zone"] = self._zone
        if self._replay:
            notice["replay"] = True
        with suppress(RedisUnavailable):  # the log has it
            written = write_notice(self._connection, self.camera, notice)
            if written["type"] == "skipped":
                self._show(written)

    def _write_or_join(self, message: str, notice: AlertEvent) -> None:
        self.flush()
        with self._lock:
            self._counts[notice["type"]] += 1
            if self._counts[notice["type"]] > _BURST:
                joined = self._joined.setdefault(notice["type"], notice)
                joined["count"] = joined.get("count", 0) + 1
                joined |= {"until_ns": notice["until_ns"]} if "until_ns" in notice else {"last_entry": notice["entry"]}
                return
        self._write(logging.WARNING, message, notice)

    def flush(self, now: bool = False) -> None:
        with self._lock:
            if not now and time.monotonic() - self._flushed_at < _JOIN_S:
                return
            joined, self._joined, self._flushed_at = self._joined, {}, time.monotonic()
            self._counts = Counter(dict.fromkeys(joined, _BURST))
        for notice in joined.values():
            self._write(logging.WARNING, "more of the same", notice)

    def dead_letter(self, entry: str, error: str) -> None:
        with self._lock:
            if entry in self._dead_letter:
                return
            self._dead_letter.append(entry)
        self._write_or_join("a record is dead-lettered", AlertEvent(type="set_aside", entry=entry, error=error))

    def skipped(self, since_ns: int, until_ns: int, reason: str) -> None:
        notice = AlertEvent(type="skipped", since_ns=since_ns, until_ns=until_ns, reason=reason)
        self._write_or_join("video was not watched", notice)

    def problem(self, problem: Problem) -> None:
        if isinstance(problem, Damaged):
            self.dead_letter(problem.id, problem.reason)
        elif not isinstance(problem, Trimmed):
            log.warning(str(problem))

    def engine_down(self, error: str) -> None:
        self._write(logging.ERROR, "the engine is down; work waits", AlertEvent(type="engine_down", error=error))

    def engine_up(self) -> None:
        self._write(logging.INFO, "the engine is back", AlertEvent(type="engine_up"))
