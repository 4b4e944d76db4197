"""For a watch with a condition in another zone of its camera: what that zone showed at the same moment."""

import time
from collections.abc import Callable, Sequence

from stillskip.config import zone_camera
from stillskip.errors import EngineUnavailable, RecordError
from stillskip.llm.readings import Question
from stillskip.records import Reader, Record, step_shown_at
from stillskip.units import NS
from stillskip.watch.frame_selection import NEAR
from stillskip.watch.items import HOLE_NS, Undecided
from stillskip.watch.steps import TokenFrame, WatchedStep

_WAIT_S = 30.0  # for a zone's record, which is written when its clip ends
_SAME_FRAME_NS = NS // 10


class OtherZones:
    """The reader of a camera's zones, one step at a time."""

    def __init__(
        self,
        camera: str,
        reader: Reader,
        read: Callable[[Sequence[TokenFrame], Sequence[Question]], None],
        is_withheld: Callable[[Record], bool],
        waits: bool,
    ) -> None:
        """It `waits` for records that are still to come."""
        self._camera, self._reader, self._read = camera, reader, read
        self._is_withheld, self._waits = is_withheld, waits
        self._records: dict[str, Record] = {}  # the last that was used, by source
        self._asked: dict[tuple[str, Question], TokenFrame] = {}  # likewise
        self._lacking_since: dict[str, float] = {}

    def _record_at(self, source: str, time_ns: int) -> Record | None:
        record = self._records.get(source)
        if record is None or not record.time_ns[0] <= time_ns <= record.time_ns[-1] + _SAME_FRAME_NS:
            nearby = self._reader.range(source, time_ns - HOLE_NS, time_ns + _SAME_FRAME_NS)
            record = max(nearby, key=lambda each: each.time_ns[0], default=None)
        if record and record.time_ns[-1] + record.second_per_grid_t * NS > time_ns + _SAME_FRAME_NS:
            self._lacking_since.pop(source, None)
            self._records[source] = record
            return record
        lacking_s = time.monotonic() - self._lacking_since.setdefault(source, time.monotonic())
        latest = self._reader.latest(source) if self._waits and lacking_s < _WAIT_S else None
        if self._waits and lacking_s < _WAIT_S and (latest is None or latest.time_ns[-1] < time_ns):
            raise Undecided
        return record

    def __call__(self, zone: str | None, question: Question, step: WatchedStep) -> TokenFrame | None:
        source = zone_camera(self._camera, zone)
        try:
            if (record := self._record_at(source, step.time_ns)) is None or self._is_withheld(record):
                return None
            whole = self._reader.resolve(record)
        except RecordError:
            return None
        picture = TokenFrame(whole, step_shown_at(record, whole, step.time_ns))
        last = self._asked.get((source, question))
        if last and not last.failed and last.distances(picture)[0] < NEAR:
            return last
        try:
            self._read([picture], [question])
        except EngineUnavailable:
            raise Undecided from None
        self._asked[source, question] = picture
        return None if picture.failed else picture
