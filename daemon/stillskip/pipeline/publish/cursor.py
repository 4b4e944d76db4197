"""The last message written for a camera, kept in Redis beside its streams and written with them.

Comparing the next message with it answers everything at once. The same number means that a reply was
lost, so the message is not sent again. A number out of turn means that something in between is gone,
whether from a full spool, a crash or a failover, and a gap event says so.
"""

from dataclasses import dataclass, replace

from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.records import Gap
from stillskip.records.events import Place
from stillskip.stored_json import StoredJson


@dataclass(frozen=True)
class Cursor(StoredJson):
    """How far a camera's messages have been written to Redis."""

    run: str = ""
    serial: int = -1
    final: bool = True
    epoch: int | None = None  # with `seq`: the last record
    seq: int = -1
    until_ns: int = 0  # the coverage is settled up to here
    full_id: str = ""  # the last record with rows
    full_hash: str = ""
    count: int = 0  # of all messages ever, so that an older snapshot shows
    began_ns: int = 0  # the first message's time
    recorded_ns: int = 0  # the end of the last record
    offline: bool = False
    owner: str = ""  # of the lease that it was written under

    @classmethod
    def parse(cls, text: str | bytes) -> "Cursor":
        """One that is missing or damaged counts as the beginning."""
        try:
            return super().parse(text)
        except (ValueError, RecursionError):
            return cls()

    def covers(self, message: SpoolMessage) -> bool:
        return message.run == self.run and message.serial <= self.serial

    def gap_before(self, message: SpoolMessage, loss: str | None = None, owner: str = "") -> Gap | None:
        """`loss` is the cause, if something is known to be gone. `owner` is who writes the message."""
        if message.run == self.run:
            return None if message.serial == self.serial + 1 else self.gap(loss or "spool_full", message)
        if loss or (self.final and message.serial):
            return self.gap(loss or "spool_full", message)
        if self.final:
            return None
        gap = self.gap("restart" if self.owner in ("", owner) else "takeover", message)
        # A camera that was offline when its daemon died stays so in the coverage.
        return replace(gap, since_ns=gap.until_ns) if self.offline and not message.serial else gap

    def gap(self, cause: str, message: SpoolMessage) -> Gap:
        """Every clip after the last record and before `message` is missing."""
        after = None if self.epoch is None else Place(epoch=self.epoch, seq=self.seq)
        before = Place(epoch=message.epoch, seq=message.seq)
        gap = Gap(cause, min(self.until_ns, message.time_ns), message.time_ns, after=after, before=before)
        if missed := self.missed(message):
            return replace(gap, epoch=message.epoch, first_seq=message.seq - missed, last_seq=message.seq - 1)
        return gap

    def missed(self, message: SpoolMessage) -> int:
        """Clips of the message's own epoch that are missing right before it."""
        return max(0, message.seq - (self.seq + 1 if message.epoch == self.epoch else 0))
