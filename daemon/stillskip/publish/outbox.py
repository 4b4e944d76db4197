"""One camera's thread to Redis. Each camera has its own, so that a dead Cluster node holds up no other."""

import contextlib
import json
import threading
import time
import uuid
from pathlib import Path

import msgpack
import structlog

from stillskip.config import CameraOptions
from stillskip.errors import CameraTaken, RedisUnavailable, StillskipError
from stillskip.health import CameraHealth
from stillskip.media import Event
from stillskip.publish.link import Link, end_ns
from stillskip.publish.message import Message
from stillskip.publish.spool import Entry, Spool
from stillskip.records.codec import encode
from stillskip.records.connection import Connection
from stillskip.records.record import Record
from stillskip.units import NS

log = structlog.get_logger()

_RENEW_S = 2.5


class Outbox:
    """The engine's `Outlet`. Without `health` it only delivers what an earlier run left."""

    def __init__(self, connection: Connection, folder: Path, options: CameraOptions) -> None:
        self.name, self.options = folder.name, options
        self.health: CameraHealth | None = None
        self.may_drop = True  # a file waits instead
        self.problem: StillskipError | None = None
        self.tried = threading.Event()  # the first attempt to claim the name is over
        self.ended = threading.Event()
        self.spool = Spool(folder, self._dropped)
        self._link = Link(connection, self.name, self.spool.owner)
        self._run_id, self._serial, self._position = uuid.uuid4().hex, 0, (0, 0)
        self._losses, self._losses_told = 0, 0
        self._closing = self._abandoned = False
        self._lock = threading.Lock()
        self._wake = threading.Event()
        threading.Thread(target=self._run, name=f"publish {self.name}", daemon=True).start()

    @property
    def congested(self) -> bool:
        return len(self.spool) > 8

    @property
    def published_until_ns(self) -> int:
        return self._link.cursor.until_ns

    def lost_records(self) -> bool:
        told, self._losses_told = self._losses_told, self._losses + self._link.gaps
        return told != self._losses_told

    def publish(self, record: Record) -> None:
        self._position = record.epoch, record.seq
        self._queue(record.time_ns[0], encode(record), frames=sum(map(len, record.frame_times)))
        self._position = record.epoch, record.seq + 1

    def announce(self, event: Event) -> None:
        data = {"time_ns": time.time_ns()} | event.data
        fields = {b"type": event.type.encode(), b"data": json.dumps(data).encode()}
        self._queue(data["time_ns"], fields, final=bool(data.get("final")))

    def _queue(self, time_ns: int, fields: dict[bytes, bytes], frames: int = 0, final: bool = False) -> None:
        with self._lock:
            message = Message(self._run_id, self._serial, time_ns, *self._position, fields, final)
            self._serial += 1
            self.spool.append(message, frames, self.may_drop)
        self._wake.set()

    def _dropped(self, entry: Entry) -> None:
        self._losses += 1
        if self.health:
            self.health.dropped("spool_full", entry.frames)

    def close(self) -> None:
        """Ends once everything is delivered."""
        self._closing = True
        self._wake.set()

    def reopen(self) -> bool:
        """Takes back `close`, unless it is too late."""
        with self._lock:
            self._closing = False
            return not self._abandoned

    def _run(self) -> None:
        renew_at, delay_s = 0.0, 0.1
        try:
            while not self._finished():
                self._wake.clear()
                try:
                    if time.monotonic() >= renew_at:
                        self._link.claim()
                        renew_at = time.monotonic() + _RENEW_S
                    sent = self._send_next()
                    self._note(None)
                    delay_s = 0.1
                    if not sent and not self._closing:
                        self._wake.wait(renew_at - time.monotonic())
                except StillskipError as error:
                    self._note(error)
                    renew_at, delay_s = 0.0, min(1.0, delay_s * 2)
                    time.sleep(delay_s)
            if self.problem is None:
                with contextlib.suppress(RedisUnavailable):
                    self._link.release()
        finally:
            self.spool.close()
            self.tried.set()
            self.ended.set()

    def _finished(self) -> bool:
        with self._lock:
            self._abandoned = self._closing and not len(self.spool)
            return self._abandoned

    def _note(self, problem: StillskipError | None) -> None:
        if type(problem) is not type(self.problem):
            if problem is None:
                log.info("publishing again", camera=self.name, waiting=len(self.spool))
            elif not isinstance(problem, CameraTaken) or self.tried.is_set():
                log.error("cannot publish; records wait in the spool", camera=self.name, error=str(problem))
        if isinstance(problem, CameraTaken) and self.health:
            self.health.error = str(problem)
        self.problem = problem
        self.tried.set()

    def _send_next(self) -> bool:
        if not (head := self.spool.head()):
            return False
        (entry, message), started = head, time.perf_counter()
        self._link.send(message, self.options.max_bytes, self.options.max_age)
        if self.health and self._link.orphan == (message.run, message.serial):
            self.health.dropped("base_lost", entry.frames)
        elif self.health and message.is_record:
            meta = msgpack.unpackb(message.fields[b"meta"])
            self.health.count(clips=1, tokens_in=meta["total"], tokens_out=len(meta["index"]), bytes=message.size)
            self.health.spent("publish", time.perf_counter() - started)
            if meta["clock"] != "file":
                self.health.published((time.time_ns() - end_ns(meta)) / NS)
        self.spool.remove(entry)
        return True
