"""One camera's conversation with Redis: its lease, its cursor, and each write."""

import json
from dataclasses import replace
from typing import Any

import msgpack
import redis
import structlog

from stillskip.errors import CameraTaken
from stillskip.publish import scripts
from stillskip.publish.cursor import Cursor
from stillskip.publish.message import Message
from stillskip.records.connection import Connection
from stillskip.records.keys import CAMERAS, key, next_id
from stillskip.units import NS

log = structlog.get_logger()


def script_keys(camera: str) -> list[str]:
    return [key(camera, part) for part in scripts.KEYS]


def end_ns(meta: dict[str, Any]) -> int:
    """When a clip's last frame was taken."""
    times = meta["frame_times"][-1]
    return meta["time_ns"][-1] + round((times[-1] - times[0]) * NS)


class Link:
    def __init__(self, connection: Connection, camera: str, owner: str) -> None:
        self._connection, self._camera, self._owner = connection, camera, owner
        self._keys = script_keys(camera)
        self.cursor = Cursor()
        self.gaps = 0  # counts what may have broken a still record's reference
        self.orphan: tuple[str, int] | None = None  # the last still record that went out as a gap
        self._stored: bytes | None = None  # the cursor as Redis has it, or None if we cannot be sure
        self._top = "0-0"
        self._written: Message | None = None
        self._redis_lost = False

    def claim(self) -> None:
        """Takes or renews the lease on the name, trims by age, and learns where the streams stand."""
        known, self._stored = self._stored, None
        holder, *stored = self._connection.run(scripts.CLAIM, self._keys, [self._owner])
        if holder:
            host = holder.decode(errors="replace").rpartition(" ")[0][:80]
            raise CameraTaken(f"camera {self._camera} is already published by another daemon, on {host}")
        with self._connection.use() as client:
            if stored[0] != known:
                self.cursor = Cursor.parse(stored[0])
                self._redis_lost |= self._written is not None and not self.cursor.covers(self._written)
                exists = client.exists(self._keys[0])
                self._top = client.xinfo_stream(self._keys[0])["last-generated-id"].decode() if exists else "0-0"
            try:
                client.sadd(CAMERAS, self._camera)
            except redis.exceptions.OutOfMemoryError:
                log.debug("Redis is full, so the camera is listed later", camera=self._camera)
        self._stored = stored[0]

    def release(self) -> None:
        self._stored = None
        self._connection.run(scripts.RELEASE, self._keys, [self._owner])

    def send(self, message: Message, max_bytes: int, max_age_s: float) -> None:
        """Returns once Redis has `message`, from this call or an earlier one."""
        while True:
            if self._stored is None:
                self.claim()
            if self.cursor.covers(message) or self._write(message, max_bytes, max_age_s):
                self._written = replace(message, fields={})
                return

    def _write(self, message: Message, max_bytes: int, max_age_s: float) -> bool:
        gap = self.cursor.gap_before(message, self._redis_lost)
        cursor = replace(self.cursor, run=message.run, serial=message.serial, final=message.final)
        if cursor.run != self.cursor.run and gap is None:  # nothing of a new run can be missing before its start
            cursor = replace(cursor, until_ns=max(cursor.until_ns, message.time_ns))
        fields, entry = message.fields, ""
        if message.is_record:
            meta = msgpack.unpackb(fields[b"meta"])
            if "same_hash" in meta and meta["same_hash"] != cursor.full_hash:
                # The record that it repeats never arrived, so it can only go out as part of the gap.
                past = replace(message, seq=message.seq + 1, time_ns=end_ns(meta))
                gap, fields = self.cursor.gap(gap["cause"] if gap else "base_lost", past), {}
                self.orphan = message.run, message.serial
            else:
                entry = next_id(message.time_ns, self._top)
                meta |= {"previous": self._top, "missed": self.cursor.missed(message)}
                cursor = replace(cursor, epoch=message.epoch, seq=message.seq, until_ns=end_ns(meta))
                if "same_hash" in meta:
                    meta["same_as"] = cursor.full_id
                else:
                    cursor = replace(cursor, full_id=entry, full_hash=fields[b"hash"].decode())
                fields = fields | {b"meta": msgpack.packb(meta)}
        expected, self._stored = self._stored, None
        size = sum(map(len, fields.values()))
        head = [self._owner, expected, cursor.dump(), json.dumps(gap) if gap else "", entry, size, max_bytes, max_age_s]
        if not self._connection.run(
            scripts.PUBLISH, self._keys, [*head, *(part for pair in fields.items() for part in pair)]
        ):
            return False
        self.cursor, self._stored, self._top, self._redis_lost = (cursor, cursor.dump(), entry or self._top, False)
        if gap:
            self.gaps += 1
            log.warning("published a gap", camera=self._camera, **gap)
        return True
