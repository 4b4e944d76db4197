"""One camera's records and events, from the moment they are made until Redis has them."""

import json
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgpack

from stillskip.config import Camera
from stillskip.coord import REDIS_BACKOFF, Command, key
from stillskip.errors import CameraTaken, StillskipError
from stillskip.pipeline.publish.best_effort import BestEffortQueue, early_frames_kept
from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.pipeline.publish.sequencer import Sequencer, Write
from stillskip.pipeline.publish.spool import Spool, Spooled
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Gap, Jpeg, Meta, Offline, Record, end_ns, event_data
from stillskip.records.codec import Fields, encode
from stillskip.runtime import Retry, log
from stillskip.units import NS

_RENEW_S, _ASK_AGAIN_S = 2.5, 0.2
_CONGESTED = 8  # messages
_HELD_S = 90.0  # the most that a step waits on its way to a clip: in lazy decoding, for a read to fail, and in queues


def _open_s(camera: Camera | None) -> float | None:
    """The longest that a live camera's clip stays open. A step may be two frames."""
    if camera is None or not camera.live:
        return None
    interval_s = max(1 / camera.fps, camera.frame_timeout if camera.keyframes_only else 0)
    return 2 * camera.steps * interval_s + _HELD_S


class Outbox:
    """A `CommandSource` for a writer, and an `Outlet` for the camera's owner."""

    def __init__(self, folder: Path, wake: Callable[["Outbox"], None], on_claim: Callable[[str], None]) -> None:
        self.name, self.key = folder.name, key(folder.name, "clips")
        self.camera: Camera | None = None  # None while it only sends what an earlier run left
        self.usage = UsageLog()
        self.problem: StillskipError | None = None
        self.tried = False  # the first attempt to claim the name is over
        self.ended = threading.Event()
        self.spool = Spool(folder, self._dropped)
        self._wake, self._on_claim = wake, on_claim
        self._sequencer = Sequencer(self.name, self.spool.owner, self.spool.receipt())
        self.streams = self._sequencer.streams
        self._offline: Offline | None = None  # the last event, if it is that
        self._unreadable = 0
        self._run_id, self._serial, self._position = uuid.uuid4().hex, 0, (0, 0)
        self._losses = self._losses_reported = 0
        self._renew_at, self._retry = -math.inf, Retry(REDIS_BACKOFF)
        self._on_reply: Callable[[Any], None] = self._claimed
        self._closing = self._leaving = False
        self._best_effort = BestEffortQueue(self.usage)
        self._lock = threading.Lock()

    @property
    def may_drop(self) -> bool:
        """A file waits instead."""
        return self.camera is None or self.camera.live

    @property
    def waiting(self) -> int:
        return len(self.spool)

    @property
    def waiting_bytes(self) -> int:
        return self.spool.bytes

    @property
    def congested(self) -> bool:
        return self.waiting > _CONGESTED or self._best_effort.congested

    def picture(self, picture: Jpeg) -> None:
        """It goes before any record, so that it is there when an alert needs it."""
        self._best_effort.add(picture)
        self._wake(self)

    def early_frame(self, record: Record) -> None:
        """It is sent only while no record waits, and only once: its clip holds the step too."""
        self._best_effort.early_frames.append(record)
        self._wake(self)

    def lost_records(self) -> bool:
        reported, self._losses_reported = self._losses_reported, self._losses + self._sequencer.gaps
        return reported != self._losses_reported

    def publish(self, record: Record) -> None:
        self._position = record.epoch, record.seq
        self._queue(record.time_ns[0], encode(record), frames=sum(map(len, record.frame_times)))
        self._position = record.epoch, record.seq + 1

    def announce(self, event: Event) -> None:
        if not isinstance(event, Gap):
            self._offline = event if isinstance(event, Offline) else None
        data = {"time_ns": time.time_ns()} | event_data(event)
        fields: Fields = {b"type": event.type.encode(), b"data": json.dumps(data).encode()}
        self._queue(data["time_ns"], fields, final=isinstance(event, Offline) and event.final)

    def _queue(self, time_ns: int, fields: Fields, frames: int = 0, final: bool = False) -> None:
        with self._lock:
            message = SpoolMessage(self._run_id, self._serial, time_ns, *self._position, fields, final)
            self._serial += 1
            self.spool.append(message, frames, self.may_drop)
        self._wake(self)

    def _dropped(self, spooled: Spooled) -> None:
        self._losses += 1
        self.usage.drop("spool_full", spooled.frames)

    def close(self) -> None:
        """Ends once everything is delivered."""
        self._closing = True
        self._wake(self)

    def reopen(self) -> bool:
        """Takes back `close`, unless it is too late."""
        with self._lock:
            self._closing = False
            return not self._leaving

    def due(self, now_s: float) -> bool:
        if self._closing and not self.waiting:
            return True
        return now_s >= self._retry.due_at_s and (
            self.waiting > 0 or bool(self._best_effort) or now_s >= self._renew_at
        )

    def command(self) -> Command | None:
        if self._leave():
            if self.problem or not self._sequencer.sure:  # the lease, if it is ours, runs out by itself
                self._end()
                return None
            self._on_reply = self._end
            return self._sequencer.release()
        if not self._sequencer.sure or time.monotonic() >= self._renew_at:
            self._on_reply = self._claimed
            return self._sequencer.claim(_open_s(self.camera))
        while self.camera and (picture := self._best_effort.next_picture()):
            if self.may_drop and picture.time_ns < self.streams.covered_until_ns:
                self._best_effort.remove(picture, written=False)
                continue
            self._on_reply = partial(self._pictured, picture)
            return self._sequencer.picture(picture, (self.camera.picture_bytes, self.camera.max_age))
        while head := self.spool.head():
            spooled, message = head
            meta: Meta | None = msgpack.unpackb(message.fields[b"meta"]) if message.is_record else None
            delivered = partial(self._delivered, spooled, message, meta, time.perf_counter())
            if self.streams.cursor.covers(message):  # its reply was lost
                delivered()
                continue
            if self._give_way(spooled, message, refused=False):
                continue
            if self._unreadable != self.spool.unreadable:  # it may have been all of a run
                self._unreadable, self._sequencer.loss = self.spool.unreadable, self._sequencer.loss or "spool_full"
            bounds = (self.camera.max_bytes, self.camera.max_age) if self.camera else None
            write = self._sequencer.write(message, meta, bounds)
            self._on_reply = partial(self._written, write, delivered)
            return write.command
        if self.camera and self._best_effort.early_frames:
            self._on_reply = lambda reply: None
            return self._sequencer.early_frame(
                encode(self._best_effort.early_frames.popleft()), early_frames_kept(self.camera)
            )
        return None

    def _give_way(self, spooled: Spooled, message: SpoolMessage, refused: bool) -> bool:
        """Drops what another daemon has covered. The gap before that one's first record stands for what it missed."""
        if not self.may_drop or not (
            message.time_ns < self.streams.covered_until_ns or (refused and not message.is_record)
        ):
            return False
        self.spool.remove(spooled)
        self._losses, self._sequencer.loss = self._losses + 1, "takeover"
        if spooled.frames:
            self.usage.drop("takeover", spooled.frames)
        return True

    def _leave(self) -> bool:
        with self._lock:
            self._leaving |= self._closing and not self.waiting
            return self._leaving

    def settle(self, reply: Any) -> None:
        on_reply, self._on_reply = self._on_reply, self._claimed
        try:
            if isinstance(reply, StillskipError):
                raise reply.with_traceback(None)
            on_reply(reply)
        except StillskipError as error:
            self._sequencer.doubt()
            self._retry.failed()
            self._renew_at = -math.inf
            if isinstance(error, CameraTaken):
                self._retry.failures, self._retry.due_at_s = 0, time.monotonic() + _ASK_AGAIN_S
                while (head := self.spool.head()) and self._give_way(*head, refused=True):
                    continue
            self._note(error)
            if self._leave():
                self._end()
        # A full Redis grants claims and refuses writes, so only a write shows that it is well again.
        if not self.waiting and self._sequencer.sure and not self._best_effort.pictures:
            self._note(None)
        self.tried = True

    def _claimed(self, reply: list[Any]) -> None:
        self._sequencer.claimed(reply, has_video=bool(self._serial or self.waiting))
        self._renew_at = time.monotonic() + _RENEW_S
        self._on_claim(self.name)
        # A gap goes out with the next message, and a camera that is offline would make none.
        if self._sequencer.loss and not self.waiting and (offline := self._offline):
            self.announce(replace(offline, time_ns=max(offline.time_ns, self.streams.covered_until_ns)))
        if isinstance(self.problem, CameraTaken):
            self._note(None)

    def _pictured(self, picture: Jpeg, accepted: int) -> None:
        if accepted:
            self._best_effort.remove(picture, written=True)
        else:
            self._sequencer.doubt()

    def _written(self, write: Write, delivered: Callable[[], None], accepted: int) -> None:
        if accepted:
            self._sequencer.written(write)
            delivered()
        else:  # the lease or the cursor is not what we believed
            self._sequencer.doubt()

    def _delivered(self, spooled: Spooled, message: SpoolMessage, meta: Meta | None, started_s: float) -> None:
        # Not with each record, which would wear the disk. An older snapshot of a running camera shows as a restart.
        if not message.serial or message.fields.get(b"type") in (b"online", b"offline"):
            self.spool.keep_receipt(self._sequencer.receipt)
        if meta and self._sequencer.orphaned(meta):
            self.usage.drop("base_lost", spooled.frames)
        elif meta:
            self.usage.count(clips=1, tokens_in=meta["total"], tokens_out=len(meta["index"]), bytes=message.size)
            self.usage.count(repair_bytes=len(message.fields.get(b"repairs", b"")))
            self.usage.spend("publish", time.perf_counter() - started_s)
            if meta["clock"] != "file":
                self.usage.spend("latency", max(0.0, (time.time_ns() - end_ns(meta)) / NS))
        self.spool.remove(spooled)
        self._note(None)

    def _end(self, reply: Any = None) -> None:
        self.spool.close()
        self.ended.set()

    def _note(self, problem: StillskipError | None) -> None:
        if type(problem) is not type(self.problem):
            if problem is None:
                log.info("publishing again", camera=self.name, waiting=self.waiting)
            elif isinstance(problem, CameraTaken):
                log.log(logging.WARNING if self.tried else logging.DEBUG, str(problem), camera=self.name)
            else:
                log.error("cannot publish; records wait in the spool", camera=self.name, error=str(problem))
        self.problem = problem
        if problem is None:
            self._retry.succeeded()
