"""What a reader reports in place of a record, and the checks that find it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from stillskip.errors import RecordError
from stillskip.records.codec import decode
from stillskip.records.ids import parse_id
from stillskip.records.record import Record


@dataclass(frozen=True)
class Problem:
    """Something that a reader met in place of a record."""

    camera: str


@dataclass(frozen=True)
class Hole(Problem):
    """Clips that never reached the stream."""

    epoch: int
    first_seq: int
    last_seq: int

    def __str__(self) -> str:
        return f"{self.camera}: hole: clips {self.first_seq} to {self.last_seq} of epoch {self.epoch} are missing"


@dataclass(frozen=True)
class Trimmed(Problem):
    """Entries up to and including `last_id` left the stream before they were read or acknowledged."""

    last_id: str

    def __str__(self) -> str:
        return f"{self.camera}: entries up to {self.last_id} were trimmed before they were read"


@dataclass(frozen=True)
class Damaged(Problem):
    """An entry that was skipped: corrupt, oversized, or of a future version. Without `camera`, an export's file."""

    id: str
    reason: str

    def __str__(self) -> str:
        return f"{self.camera}: skipped entry {self.id}: {self.reason}" if self.camera else f"{self.id}: {self.reason}"


Report = Callable[[Problem], None]


def log_problem(problem: Problem) -> None:
    logging.getLogger("stillskip").warning("%s", problem)


def verified(camera: str, entry: str, fields: Mapping[bytes, bytes], report: Report) -> Record | None:
    try:
        record = decode(entry, fields)
        if record.camera != camera:
            raise RecordError("it names another camera than its stream")
    except RecordError as error:
        report(Damaged(camera, entry, str(error)))
        return None
    return record


def report_missed(record: Record, missed: int, report: Report) -> None:
    if missed > 0:
        report(Hole(record.camera, record.epoch, record.seq - missed, record.seq - 1))


class Continuity:
    """A check that one camera's entries follow each other. `after` is the last id that the caller does not want."""

    def __init__(self, camera: str, after: str, report: Report) -> None:
        self.camera, self.after, self._report = camera, after, report
        self._last: tuple[int, int] | None = None

    def check(self, entry: str, fields: Mapping[bytes, bytes]) -> Record | None:
        after, self.after = self.after, entry
        last, self._last = self._last, None
        if (record := verified(self.camera, entry, fields, self._report)) is None:
            return None
        self._last = record.epoch, record.seq
        missed = record.meta.get("missed", 0)
        if parse_id(record.meta.get("previous", "0")) > parse_id(after):
            self._report(Trimmed(self.camera, record.meta["previous"]))
        elif last and last[0] == record.epoch and not record.meta.get("archived"):
            missed = record.seq - last[1] - 1
        report_missed(record, missed, self._report)
        return record
