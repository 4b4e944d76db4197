"""The last message written for a camera, kept in Redis beside its streams and written with them.

Comparing the next message with it answers everything at once. The same number means that a reply was
lost, so the message is not sent again. A number out of turn means that something in between is gone,
whether from a full spool, a crash or a failover, and a gap event says so.
"""

import json
from dataclasses import dataclass, fields, replace

from stillskip.publish.message import Message
from stillskip.records.events import Gap, Place


@dataclass(frozen=True)
class Cursor:
    run: str = ""
    serial: int = -1
    final: bool = True
    epoch: int | None = None  # with `seq`, `until_ns`: the last record
    seq: int = -1
    until_ns: int = 0
    full_id: str = ""  # the last record with rows
    full_hash: str = ""

    def dump(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def parse(cls, text: bytes) -> "Cursor":
        try:
            values = json.loads(text)
            return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})
        except (ValueError, TypeError):
            return cls()

    def covers(self, message: Message) -> bool:
        return message.run == self.run and message.serial <= self.serial

    def gap_before(self, message: Message, redis_lost: bool) -> Gap | None:
        if message.run == self.run:
            if message.serial == self.serial + 1:
                return None
        elif message.serial == 0 and self.final:
            return None
        crashed = message.run != self.run and not self.final
        return self.gap("redis_lost" if redis_lost else "restart" if crashed else "spool_full", message)

    def gap(self, cause: str, message: Message) -> Gap:
        """Every clip after the last record and before `message` is missing."""
        after = None if self.epoch is None else Place(epoch=self.epoch, seq=self.seq)
        before = Place(epoch=message.epoch, seq=message.seq)
        gap = Gap(cause, min(self.until_ns, message.time_ns), message.time_ns, after=after, before=before)
        if missed := self.missed(message):
            return replace(gap, epoch=message.epoch, first_seq=message.seq - missed, last_seq=message.seq - 1)
        return gap

    def missed(self, message: Message) -> int:
        """Clips of the message's own epoch that are missing right before it."""
        return max(0, message.seq - (self.seq + 1 if message.epoch == self.epoch else 0))
