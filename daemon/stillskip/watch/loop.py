"""A worker's life in a consumer group: hold its clips, wait for an engine that is down, set aside what fails."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import structlog

from stillskip.errors import ConfigError, EngineUnavailable, ModelError, RedisUnavailable, StillskipError
from stillskip.notify import notify
from stillskip.records import Damaged, Group, Problem
from stillskip.records.keys import parse_id
from stillskip.records.record import Record
from stillskip.records.redis_store import RedisStore
from stillskip.records.waiting import Waiting
from stillskip.watch.ledger import Ledger, Note, note_for_operator

log = structlog.get_logger()

_ATTEMPTS = 3
_DELIVERIES = 5  # a clip handed out this often has probably been killing its workers
_SWEEP_S = 5.0


class Task(Protocol):
    ledger: Ledger

    def cameras(self) -> list[str]: ...

    def states(self, camera: str) -> Sequence[str]: ...

    def work(self, record: Record) -> Any:
        """The slow part. Its result must be JSON."""

    def fold(self, camera: str, states: dict[str, Any], results: list[tuple[str, Any]], last: bool) -> list[Note]:
        """`last` says that no more clips will come."""


class Worker:
    def __init__(
        self,
        store: RedisStore,
        task: Task,
        replay: bool,
        reclaim_after_s: float,
        on_note: Callable[[Note], None],
        stopping: threading.Event,
    ) -> None:
        self._store, self._task, self._on_note, self._stopping = store, task, on_note, stopping
        self._hold_every_s = reclaim_after_s / 4
        membership = store.membership(task.ledger.group, None, "0" if replay else "$", reclaim_after_s)
        self._group = Group(membership, task.cameras, self._report)
        # A replay ends at what was stored when it began.
        self._ends = {camera: store.newest(camera) or "0" for camera in task.cameras()} if replay else None
        self._engine_down = False

    def _report(self, problem: Problem) -> None:
        log.warning(str(problem))
        if isinstance(problem, Damaged):
            note_for_operator(
                self._store.connection, problem.camera, "set_aside", entry=problem.id, error=problem.reason
            )

    def run(self) -> None:
        waiting, swept_at = Waiting(), 0.0
        while not self._stopping.is_set():
            with waiting.through_outage():
                records = self._group.read()
                with self._holding(records):
                    for record in records:
                        self._handle(record)
                done = self._ends is not None and not records and self._caught_up(self._ends)
                if done or time.monotonic() - swept_at > _SWEEP_S:
                    # Takes up results whose worker died before it could fold them.
                    for camera in self._task.cameras():
                        self._advance(camera, last=done)
                    swept_at = time.monotonic()
                if done:
                    return

    def _caught_up(self, ends: dict[str, str]) -> bool:
        members = self._group.membership
        return all(
            not members.pending(camera)
            and (parse_id(members.position(camera) or "0") >= parse_id(end) or not self._store.newest(camera, end))
            for camera, end in ends.items()
        )

    @contextlib.contextmanager
    def _holding(self, records: list[Record]) -> Iterator[None]:
        finished = threading.Event()

        def hold() -> None:
            while not finished.wait(self._hold_every_s):
                for record in records:
                    with contextlib.suppress(RedisUnavailable):
                        self._group.hold(record)

        if records:
            threading.Thread(target=hold, name="hold", daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _handle(self, record: Record) -> None:
        result, error = None, "workers keep dying on it"
        if self._group.membership.deliveries(record.camera, record.id) <= _DELIVERIES:
            for _ in range(_ATTEMPTS):
                try:
                    result, error = self._with_engine(record.camera, lambda: self._task.work(record)), ""
                    break
                except (ConfigError, ModelError, RedisUnavailable):  # no fault of this record
                    raise
                except Exception as failure:  # whatever it is, the next record deserves its turn
                    error = (
                        str(failure)
                        if isinstance(failure, StillskipError)
                        else f"{type(failure).__name__}: {failure}"[:300]
                    )
        if result is None and not error:
            return  # stopped while waiting for the engine: the clip stays pending for the next worker
        if error:
            log.error("a record keeps failing and is set aside", camera=record.camera, entry=record.id, error=error)
            note_for_operator(self._store.connection, record.camera, "set_aside", entry=record.id, error=error)
            self._group.ack(record)
        else:
            self._task.ledger.file(record.camera, record.id, result)
        self._advance(record.camera)

    def _advance(self, camera: str, last: bool = False) -> None:
        task = self._task

        def advance() -> list[Note]:
            return task.ledger.advance(
                camera, task.states(camera), lambda states, results: task.fold(camera, states, results, last)
            )

        for note in self._with_engine(camera, advance, uses_engine=False) or []:
            self._on_note(note)

    def _with_engine(self, camera: str, call: Callable[[], Any], uses_engine: bool = True) -> Any:
        """Waits for as long as the engine is down. None if the worker is stopped meanwhile."""
        while True:
            try:
                result = call()
            except EngineUnavailable as error:
                if not self._engine_down:
                    log.error("the engine is down; work waits", error=str(error))
                    notify(status=f"Waiting: {error}")
                    note_for_operator(self._store.connection, camera, "engine_down", error=str(error))
                self._engine_down = uses_engine = True
                if self._stopping.wait(2):
                    return None
                continue
            if self._engine_down and uses_engine:
                self._engine_down = False
                log.info("the engine is back")
                notify(status="Working")
                note_for_operator(self._store.connection, camera, "engine_up")
            return result
