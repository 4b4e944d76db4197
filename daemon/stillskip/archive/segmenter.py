"""Takes what Redis has of a camera since the archive's last segment, and makes the next segment of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stillskip.llm import captions
from stillskip.records import Entry, Jpeg, Period, Record, RedisStore, changed_cells, log_problem, parse_id
from stillskip.records.archive.joined import unlinked
from stillskip.records.coverage.absences import FOR_EVER
from stillskip.records.coverage.camera import coverage, joined
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.frames import busiest_step
from stillskip.records.problems import verified
from stillskip.stored_json import StoredJson
from stillskip.units import NS

MAX_BYTES = 32 * 10**6  # of records in one segment, and again of pictures
_MAX_RECORDS = 256
_SAMPLE_NS = 3600 * NS  # a quiet camera keeps one record in this time
_SILENCE_S = 60  # an episode whose camera went away ends after this

StreamEntry = dict[str, Any]
"""An event or an alert, which the archive stores as it is."""


@dataclass
class Position(StoredJson):
    """How far a camera is archived. It is stored with each segment, so the two cannot differ."""

    segment: int = 0
    began_ns: int | None = None  # tells a stream from a later one of the same name
    entry: str = "0-0"
    picture: str = "0-0"
    event: str = "0-0"
    alert: str = "0-0"
    settled_ns: int | None = None  # the coverage is final up to here
    outline: list[Any] | None = None  # the last record's epoch, seq, last frame and interval
    kept: str = "0-0"  # the last record with rows that was kept
    owed: bool = True  # the next record shows how some activity ended
    episode: captions.Episode = field(default_factory=captions.Episode)
    indexed_ns: int = 0
    indexed: str = ""  # the thumbnail of the last picture that search knows


@dataclass
class Segment:
    """One camera's new records, pictures, events and coverage, which are written to the archive together."""

    camera: str
    position: Position  # after it
    records: list[Entry] = field(default_factory=list)
    pictures: list[Jpeg] = field(default_factory=list)
    episodes: list[captions.Episode] = field(default_factory=list)
    events: list[StreamEntry] = field(default_factory=list)
    alerts: list[StreamEntry] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    tail: list[Period] = field(default_factory=list)  # after the last record; the next segment says it anew
    full: bool = False  # Redis may have more


def _take_record(segment: Segment, record: Record, fields: dict[bytes, bytes]) -> None:
    """The tokens are kept of active periods, of how each ended, and of a quiet scene now and then."""
    position, changed = segment.position, changed_cells(record)
    active = not record.still and any(changed)
    overdue = abs(record.time_ns[0] - parse_id(position.kept)[0] * 10**6) > _SAMPLE_NS
    if (position.owed and record.same_as == position.kept) if record.still else (active or position.owed or overdue):
        segment.records.append((record.id, unlinked(fields)))
        position.kept = position.kept if record.still else record.id
    position.owed = active
    ended, position.episode = captions.extended(position.episode, record)
    if position.episode.get("entry") == record.id:
        position.episode["picture_ns"] = record.time_ns[busiest_step(record)]
        position.episode |= {"model": record.model, "revision": record.meta["revision"]}
    segment.episodes += [ended] if ended else []


def _lost(cause: str, since_ns: int | None, until_ns: int) -> list[StreamEntry]:
    """As an event. The camera's own, which begin later, explain what they can of that time."""
    if since_ns is None:
        return []
    return [{"type": "gap", "cause": cause, "time_ns": since_ns, "since_ns": since_ns - 1, "until_ns": until_ns - 1}]


def _read_records(store: RedisStore, segment: Segment, extent: Extent) -> tuple[list[Outline], list[StreamEntry]]:
    """Their outlines, after that of the last one archived, and the losses between them."""
    position, size = segment.position, 0
    outlines, losses = [], []
    if position.outline:
        epoch, seq, last_ns, interval_ns = position.outline
        outlines.append(Outline(position.entry, "0-0", epoch, seq, [last_ns], frozenset(), interval_ns))

    def end_ns() -> int | None:
        return outlines[-1].frames_ns[-1] + 3 if outlines else None

    entries = store.entries(segment.camera, f"({position.entry}", extent.last_record)
    for count, (entry, fields) in enumerate(entries if _after(extent.last_record, position.entry) else (), 1):
        before, position.entry = position.entry, entry
        if record := verified(segment.camera, entry, fields, log_problem):
            outline = Outline.of(entry, record.meta)
            if outline.previous != before:
                cause = "archive_behind" if _after(outline.previous, before) else "redis_lost"
                losses += _lost(cause, end_ns(), outline.frames_ns[0])
                position.owed = True
            outlines.append(outline)
            position.outline = [outline.epoch, outline.seq, outline.frames_ns[-1], outline.interval_ns]
            _take_record(segment, record, fields)
        size += sum(map(len, fields.values()))
        if size >= MAX_BYTES or count >= _MAX_RECORDS:
            segment.full = entry != extent.last_record
            break
    if not segment.full and _after(extent.last_record, position.entry):
        losses += _lost("archive_behind", end_ns(), extent.recorded_ns)
    return outlines, losses


def _after(entry: str, other: str) -> bool:
    return parse_id(entry) > parse_id(other)


def _read_pictures(store: RedisStore, segment: Segment) -> None:
    position, size = segment.position, 0
    last = str(position.outline[2] // 10**6) if segment.full and position.outline else "+"
    for entry, fields in store.entries(segment.camera, f"({position.picture}", last, "pictures", page=16):
        position.picture = entry
        if picture := Jpeg.parse(fields):
            segment.pictures.append(picture)
            size += len(picture.data)
        if size >= MAX_BYTES:
            segment.full = True
            return


def _settle(segment: Segment, outlines: Sequence[Outline], events: Sequence[StreamEntry], extent: Extent) -> None:
    position = segment.position
    periods = coverage(outlines, events, extent, position.settled_ns)
    recorded_ns = [period.until_ns for period in periods if period.kind == "recorded"]
    position.settled_ns = max(recorded_ns, default=position.settled_ns)
    segment.periods = joined(periods, 0, position.settled_ns or 0)
    segment.tail = [] if segment.full else joined(periods, position.settled_ns or 0, FOR_EVER)


def _in_this_stream(store: RedisStore, camera: str, position: Position, extent: Extent) -> Position:
    """After Redis has lost a stream, a file may be played into it again, with times that lie before ours."""
    first = next(store.outlines(camera, "-", "+"), None) if position.began_ns != extent.began_ns else None
    if first is None or position.began_ns is None or first.previous != "0-0" or _after(first.id, position.entry):
        return replace(position, began_ns=extent.began_ns or position.began_ns)
    return Position(position.segment, extent.began_ns, event=position.event, alert=position.alert)


def gather(store: RedisStore, camera: str, before: Position, final: bool) -> Segment | None:
    """None if there is nothing new. With `final`, an episode does not wait for records that may yet come."""
    extent = store.extent(camera)
    segment = Segment(camera, position := _in_this_stream(store, camera, before, extent))
    outlines, losses = _read_records(store, segment, extent)
    _read_pictures(store, segment)
    events = [event for event in store.notes(camera, "events") if not _after(event["id"], extent.last_event or "0")]
    segment.events = [event for event in events if _after(event["id"], position.event)]
    alerts = store.notes(camera, "alerts", parse_id(position.alert)[0] * 10**6)
    segment.alerts = [alert for alert in alerts if _after(alert["id"], position.alert)]
    position.event = segment.events[-1]["id"] if segment.events else position.event
    position.alert = segment.alerts[-1]["id"] if segment.alerts else position.alert
    if position.episode and not segment.full and (final or time.time() - position.episode["seen_s"] > _SILENCE_S):
        segment.episodes.append(position.episode)
        position.episode = {}
    if position == before and not losses:
        return None
    _settle(segment, outlines, [*losses, *events], extent)
    position.segment += 1
    return segment
