"""What one camera says to Redis, and what it learns: its lease, its cursor, and each write. It does no I/O."""

import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

import msgpack

from stillskip.coord import Command, key, script
from stillskip.coord.lease import RELEASE
from stillskip.errors import CameraTaken
from stillskip.pipeline.publish import scripts
from stillskip.pipeline.publish.cursor import Cursor
from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.records import Gap, Jpeg, Meta, end_ns, event_data, next_id
from stillskip.records.codec import Fields
from stillskip.runtime import log
from stillskip.runtime.clock import uptime_s
from stillskip.units import NS

_AHEAD_NS = 5 * NS
_DATED_APART_NS = NS // 4  # two daemons date one frame differently, each by its own connection's delay


def script_keys(camera: str) -> list[str]:
    return [key(camera, part) for part in scripts.KEYS]


@dataclass(frozen=True)
class Write:
    """One atomic write to Redis, and where it leaves the cursor."""

    command: Command
    cursor: Cursor  # once it is done
    entry: str  # the record's id, if one is written
    gap: Gap | None


@dataclass
class StreamState:
    """What Redis last said of a camera's streams."""

    cursor: Cursor = field(default_factory=Cursor)
    watched: bool = False  # a worker wants early frames
    followed: bool = False  # a worker or an archiver has a use for pictures
    covered_until_ns: int = 0  # how far another daemon has published, since this one wanted to


class Sequencer:
    """One camera's side of the publishing protocol: it makes the commands, and reads their replies."""

    def __init__(self, camera: str, owner: str, receipt: Cursor) -> None:
        """`receipt` is a cursor that Redis is known to have had."""
        self._camera, self._owner, self._keys = camera, owner, script_keys(camera)
        self.streams, self.receipt = StreamState(), receipt
        self.gaps = 0  # counts what may have broken a still record's reference
        self.loss: str | None = None  # the cause of a gap that has yet to be written
        self._stored: bytes | None = None  # the cursor as Redis has it, or None if we cannot be sure
        self._claimed_at_s: float | None = None
        self._top = "0-0"

    @property
    def sure(self) -> bool:
        """If not, `claim` comes before any `write`."""
        return self._stored is not None

    def doubt(self) -> None:
        self._stored = None

    def claim(self, open_s: float | None) -> Command:
        """Takes or renews the lease on the name, trims by age, and asks where the streams stand.

        `open_s` is the longest that a live camera's clip stays open.
        """
        expected, open_ms = "?" if self._stored is None else self._stored, round(open_s * 1000) if open_s else ""
        elapsed_s = "" if self._claimed_at_s is None else round(uptime_s() - self._claimed_at_s)
        return script(scripts.CLAIM, self._keys, [self._owner, expected, open_ms, elapsed_s])

    def _note_rival(self, cursor: Cursor) -> None:
        """The limit is for a clock that is ahead, and for a file, whose time may be."""
        if cursor.owner not in ("", self._owner):
            until_ns = min(cursor.until_ns + _DATED_APART_NS, time.time_ns() + _AHEAD_NS)
            self.streams.covered_until_ns = max(self.streams.covered_until_ns, until_ns)

    def claimed(self, reply: list[Any], has_video: bool) -> None:
        """`has_video` says that this daemon has had the camera, and may hold some of what another has published."""
        holder, *standing = reply
        self._claimed_at_s = None if holder else uptime_s()
        if holder:
            self._note_rival(Cursor.parse(standing[0]))
            host = holder.decode(errors="replace").rpartition(" ")[0][:80]
            raise CameraTaken(f"camera {self._camera} is already published by another daemon, on {host}")
        followers = standing.pop(0)
        self.streams.watched, self.streams.followed = bool(followers & 1), bool(followers)
        if standing:
            self._stored, self._top = standing[0], standing[1].decode()
            self.streams.cursor = Cursor.parse(self._stored)
            if has_video or self.streams.covered_until_ns:
                self._note_rival(self.streams.cursor)
            if self.streams.cursor.count < self.receipt.count:
                began_ns = self.streams.cursor.began_ns or self.receipt.began_ns
                self.streams.cursor = replace(
                    self.streams.cursor, began_ns=began_ns, until_ns=self.streams.cursor.until_ns or began_ns
                )
                self.loss = "redis_lost"
            else:
                self.receipt = self.streams.cursor

    def release(self) -> Command:
        return script(RELEASE, [key(self._camera, "owner")], [self._owner])

    def early_frame(self, fields: Fields, kept: int) -> Command:
        parts = [part for pair in fields.items() for part in pair]
        return script(scripts.EARLY_FRAME, [key(self._camera, "glimpses"), key(self._camera, "state")], [kept, *parts])

    def picture(self, picture: Jpeg, bounds: tuple[int, float]) -> Command:
        fields = [part for pair in picture.fields().items() for part in pair]
        head = [self._owner, picture.time_ns // 10**6, len(picture.data), *bounds]
        return script(scripts.PICTURE, self._keys, [*head, *fields])

    def _after(self, message: SpoolMessage, gap: Gap | None) -> Cursor:
        cursor, kind = self.streams.cursor, message.fields.get(b"type")
        settles = kind in (b"online", b"offline") or (cursor.run != message.run and gap is None)
        return replace(
            cursor,
            owner=self._owner,
            run=message.run,
            serial=message.serial,
            final=message.final,
            until_ns=max(cursor.until_ns, message.time_ns) if settles else cursor.until_ns,
            count=max(cursor.count, self.receipt.count) + 1,
            began_ns=cursor.began_ns if cursor.run or cursor.began_ns else message.time_ns,
            offline=cursor.offline if kind == b"gap" else kind == b"offline",
        )

    def write(self, message: SpoolMessage, meta: Meta | None, bounds: tuple[int, float] | None) -> Write:
        """`meta` is that of a record. `bounds` are the stream's in bytes and seconds, or None to leave them."""
        gap = self.streams.cursor.gap_before(message, self.loss, self._owner)
        cursor = self._after(message, gap)
        if gap and meta and (resumed := meta.get("resumed")):  # the events about those frames may be gone too
            gap = replace(gap, until_ns=meta["time_ns"][max(resumed)])
        fields, entry = message.fields, ""
        if meta and self.orphaned(meta):
            past = replace(message, seq=message.seq + 1, time_ns=end_ns(meta))
            gap, fields = self.streams.cursor.gap(gap.cause if gap else "base_lost", past), {}
        elif meta:
            entry = next_id(message.time_ns, self._top)
            meta = meta | {"previous": self._top, "missed": self.streams.cursor.missed(message)}
            cursor = replace(cursor, epoch=message.epoch, seq=message.seq)
            cursor = replace(cursor, until_ns=end_ns(meta), recorded_ns=end_ns(meta))
            if "same_hash" in meta:
                meta["same_as"] = cursor.full_id
            else:
                cursor = replace(cursor, full_id=entry, full_hash=str(fields[b"hash"], "ascii"))
            fields = fields | {b"meta": msgpack.packb(meta)}
        size, gap_data = sum(map(len, fields.values())), json.dumps(event_data(gap)) if gap else ""
        head = [self._owner, self._stored, cursor.dump(), gap_data, entry, size, *(bounds or ("", ""))]
        pairs = [part for pair in fields.items() for part in pair]
        return Write(script(scripts.PUBLISH, self._keys, [*head, *pairs]), cursor, entry, gap)

    def orphaned(self, meta: Meta) -> bool:
        """The record that it repeats never arrived, so it can only go out as part of a gap."""
        return "same_hash" in meta and meta["same_hash"] != self.streams.cursor.full_hash

    def written(self, write: Write) -> None:
        self.streams.cursor = self.receipt = write.cursor
        self._stored, self.loss = write.cursor.dump().encode(), None
        self._top = write.entry or self._top
        if write.gap:
            self.gaps += 1
            log.warning("published a gap", camera=self._camera, **event_data(write.gap))
