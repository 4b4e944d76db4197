"""Tells the operator what became of a camera's video, in the log and on the alerts stream."""

import json
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from stillskip.coord.connection import Connection
from stillskip.coord.keys import key, parse_id
from stillskip.errors import RedisUnavailable
from stillskip.records import Damaged, Problem, Trimmed
from stillskip.watch import metrics
from stillskip.watch.alert_state import Note

log = structlog.get_logger()

ALERTS_KEPT = 10_000
# Of each type. Further ones are joined into one, so that a lasting fault does not push alerts out of the stream.
_BURST, _JOIN_S = 10, 60.0
_ENTRIES_REMEMBERED = 64  # the steps of several records are asked about at once, in any order


def note_for_operator(connection: Connection, camera: str, kind: str, **data: Any) -> Note:
    note = {"type": kind, "camera": camera, "time_ns": time.time_ns(), **data}
    metrics.NOTES.labels(camera, kind).inc()
    with connection.use() as client:
        client.xadd(key(camera, "alerts"), {"type": kind, "data": json.dumps(note)}, maxlen=ALERTS_KEPT)
    return note


class Notices:
    def __init__(self, connection: Connection, camera: str, show: Callable[[Note], None], **about: Any) -> None:
        """`about` goes into every note."""
        self.camera, self._connection, self._show, self._about = camera, connection, show, about
        self._counts: Counter[str] = Counter()
        self._joined: dict[str, dict[str, Any]] = {}
        self._flushed_at = -math.inf
        self._set_aside: deque[str] = deque(maxlen=_ENTRIES_REMEMBERED)
        self._lock = threading.Lock()

    def _write(self, kind: str, **data: Any) -> None:
        with suppress(RedisUnavailable):  # the log has it
            note = note_for_operator(self._connection, self.camera, kind, **self._about, **data)
            if kind == "skipped":
                self._show(note)

    def _note(self, kind: str, message: str, **data: Any) -> None:
        self.flush()
        with self._lock:
            self._counts[kind] += 1
            if self._counts[kind] > _BURST:
                earlier = self._joined.get(kind, data | {"count": 0})
                last = {"until_ns": data["until_ns"]} if "until_ns" in data else {"last_entry": data["entry"]}
                self._joined[kind] = earlier | last | {"count": earlier["count"] + 1}
                return
        log.warning(message, camera=self.camera, **data)
        self._write(kind, **data)

    def flush(self, now: bool = False) -> None:
        with self._lock:
            if not now and time.monotonic() - self._flushed_at < _JOIN_S:
                return
            joined, self._joined, self._flushed_at = self._joined, {}, time.monotonic()
            self._counts = Counter(dict.fromkeys(joined, _BURST))
        for kind, data in joined.items():
            log.warning("more of the same", type=kind, camera=self.camera, **data)
            self._write(kind, **data)

    def set_aside(self, entry: str, error: str) -> None:
        with self._lock:
            if entry in self._set_aside:
                return
            self._set_aside.append(entry)
        self._note("set_aside", "a record is set aside", entry=entry, error=error)

    def skipped(self, since_ns: int, until_ns: int, reason: str) -> None:
        self._note("skipped", "video was not watched", since_ns=since_ns, until_ns=until_ns, reason=reason)

    def problem(self, problem: Problem, after: str) -> None:
        """`after` is the last record that was read."""
        if isinstance(problem, Damaged):
            self.set_aside(problem.id, problem.reason)
        elif isinstance(problem, Trimmed) and parse_id(after) > (0, 0):
            self.skipped(parse_id(after)[0] * 10**6, parse_id(problem.last_id)[0] * 10**6, "expired")
        elif not isinstance(problem, Trimmed):
            log.warning(str(problem))

    def engine_down(self, error: str) -> None:
        log.error("the engine is down; work waits", camera=self.camera, error=error)
        self._write("engine_down", error=error)

    def engine_up(self) -> None:
        log.info("the engine is back", camera=self.camera)
        self._write("engine_up")
