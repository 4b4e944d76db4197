"""What one camera says to Redis, and what it learns: its lease, its cursor, and each write. It does no I/O."""

import json
from dataclasses import dataclass, replace
from typing import Any

import msgpack
import structlog

from stillskip.errors import CameraTaken
from stillskip.publish import scripts
from stillskip.publish.cursor import Cursor
from stillskip.publish.message import Message
from stillskip.records.connection import Command, script
from stillskip.records.events import Gap, event_data
from stillskip.records.keys import key, next_id
from stillskip.records.meta import Meta, end_ns

log = structlog.get_logger()


def script_keys(camera: str) -> list[str]:
    return [key(camera, part) for part in scripts.KEYS]


@dataclass(frozen=True)
class Write:
    command: Command
    cursor: Cursor  # once it is done
    entry: str  # the record's id, if one is written
    gap: Gap | None


class Sequencer:
    def __init__(self, camera: str, owner: str) -> None:
        self._camera, self._owner, self._keys = camera, owner, script_keys(camera)
        self.cursor = Cursor()
        self.watched = False  # a worker is signed up for the camera
        self.gaps = 0  # counts what may have broken a still record's reference
        self._stored: bytes | None = None  # the cursor as Redis has it, or None if we cannot be sure
        self._top = "0-0"
        self._delivered: Message | None = None
        self._redis_lost = False

    @property
    def sure(self) -> bool:
        """If not, `claim` comes before any `write`."""
        return self._stored is not None

    def doubt(self) -> None:
        self._stored = None

    def claim(self) -> Command:
        """Takes or renews the lease on the name, trims by age, and asks where the streams stand."""
        return script(scripts.CLAIM, self._keys, [self._owner, "?" if self._stored is None else self._stored])

    def claimed(self, reply: list[Any]) -> None:
        holder, *standing = reply
        if holder:
            host = holder.decode(errors="replace").rpartition(" ")[0][:80]
            raise CameraTaken(f"camera {self._camera} is already published by another daemon, on {host}")
        self.watched = bool(standing.pop(0))
        if standing:
            self._stored, self._top = standing[0], standing[1].decode()
            self.cursor = Cursor.parse(self._stored)
            self._redis_lost |= self._delivered is not None and not self.cursor.covers(self._delivered)

    def release(self) -> Command:
        return script(scripts.RELEASE, self._keys, [self._owner])

    def glimpse(self, fields: dict[bytes, bytes]) -> Command:
        return script(
            scripts.GLIMPSE, [key(self._camera, "glimpses")], [part for pair in fields.items() for part in pair]
        )

    def write(self, message: Message, meta: Meta | None, max_bytes: int, max_age_s: float) -> Write:
        """`meta` is that of a record."""
        gap = self.cursor.gap_before(message, self._redis_lost)
        cursor = replace(self.cursor, run=message.run, serial=message.serial, final=message.final)
        if cursor.run != self.cursor.run and gap is None:  # nothing of a new run can be missing before its start
            cursor = replace(cursor, until_ns=max(cursor.until_ns, message.time_ns))
        fields, entry = message.fields, ""
        if meta and self.orphaned(meta):
            past = replace(message, seq=message.seq + 1, time_ns=end_ns(meta))
            gap, fields = self.cursor.gap(gap.cause if gap else "base_lost", past), {}
        elif meta:
            entry = next_id(message.time_ns, self._top)
            meta = meta | {"previous": self._top, "missed": self.cursor.missed(message)}
            cursor = replace(cursor, epoch=message.epoch, seq=message.seq, until_ns=end_ns(meta))
            if "same_hash" in meta:
                meta["same_as"] = cursor.full_id
            else:
                cursor = replace(cursor, full_id=entry, full_hash=fields[b"hash"].decode())
            fields = fields | {b"meta": msgpack.packb(meta)}
        size, gap_data = sum(map(len, fields.values())), json.dumps(event_data(gap)) if gap else ""
        head = [self._owner, self._stored, cursor.dump(), gap_data, entry, size, max_bytes, max_age_s]
        pairs = [part for pair in fields.items() for part in pair]
        return Write(script(scripts.PUBLISH, self._keys, [*head, *pairs]), cursor, entry, gap)

    def orphaned(self, meta: Meta) -> bool:
        """The record that it repeats never arrived, so it can only go out as part of a gap."""
        return "same_hash" in meta and meta["same_hash"] != self.cursor.full_hash

    def written(self, write: Write) -> None:
        self.cursor, self._stored, self._redis_lost = write.cursor, write.cursor.dump(), False
        self._top = write.entry or self._top
        if write.gap:
            self.gaps += 1
            log.warning("published a gap", camera=self._camera, **event_data(write.gap))

    def delivered(self, message: Message) -> None:
        """Redis has it, from this write or an earlier one."""
        self._delivered = replace(message, fields={})
