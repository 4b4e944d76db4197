"""Follows one camera's records, early frames and outages with one read, which does not wait."""

from collections import deque
from dataclasses import dataclass

from stillskip.coord import key
from stillskip.errors import RecordError
from stillskip.records import Continuity, Problem, Record, RedisStore, Trimmed, parse_note
from stillskip.records.codec import decode_early_frame
from stillskip.records.stores.streams import newest_id
from stillskip.watch.items import Outage
from stillskip.watch.notices import Notices

_EARLY_FRAMES_HELD = 32
END_OF_FILE = "end of file"


@dataclass(frozen=True)
class TailEntry:
    """One entry of a camera's stream of records."""

    entry: str
    record: Record | None  # None if it is damaged


def outage(event: dict[str, object] | None) -> Outage | None:
    """A file's end is none."""
    if event is None or event["type"] != "offline" or event.get("reason") == END_OF_FILE:
        return None
    return Outage(int(str(event["time_ns"])), str(event.get("reason")))


class Tail:
    """A position in one camera's streams, from which it reads on."""

    def __init__(
        self, store: RedisStore, camera: str, after: str, notices: Notices, since_ms: int | None = None
    ) -> None:
        """With `since_ms`, it also takes the early frames and outages that are written from then on."""
        self._store, self._camera = store, camera
        self._notices, self._before = notices, after
        self._continuity = Continuity(camera, after, self._report)
        self._others = {  # not `since_ms` itself, which the ids would stay below if the clock went back
            stream: newest_id(store.connection, camera, f"({since_ms}-0", stream=stream) or "0-0"
            for stream in (("glimpses", "events") if since_ms else ())
        }
        self.early_frames: deque[Record] = deque(maxlen=_EARLY_FRAMES_HELD)
        self.outages: deque[Outage] = deque()
        self.caught_up = False
        self.trimmed = False  # records have left Redis before it came to them

    def _report(self, problem: Problem) -> None:
        if isinstance(problem, Trimmed):
            self.trimmed = self._before != "0-0"
        else:
            self._notices.problem(problem)

    @property
    def after(self) -> str:
        return self._continuity.after

    def read(self, most: int) -> list[TailEntry]:
        positions = {key(self._camera, part): at for part, at in ({"clips": self.after} | self._others).items()}
        with self._store.connection.use() as client:
            replies = client.xread(positions, most) or []
        found = {name.decode().rpartition(":")[2]: entries for name, entries in replies}
        self.caught_up = all(len(entries) < most for entries in found.values())
        clips = []
        for entry, fields in found.get("clips", ()):
            self._before = self.after
            clips.append(TailEntry(entry.decode(), self._continuity.check(entry.decode(), fields)))
        for entry, fields in found.get("glimpses", ()):
            self._others["glimpses"] = entry.decode()
            try:
                self.early_frames.append(decode_early_frame(entry.decode(), fields))
            except RecordError:  # its clip will come
                continue
        for entry, fields in found.get("events", ()):
            self._others["events"] = entry.decode()
            if began := outage(parse_note((entry.decode(), fields))):
                self.outages.append(began)
        return clips
