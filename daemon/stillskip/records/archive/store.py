"""The `Store` that is an archive."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgpack

from stillskip.records.archive.tables import Archive, Row, overlapping, quoted
from stillskip.records.coverage.absences import FOR_EVER, Period
from stillskip.records.coverage.camera import joined
from stillskip.records.ids import Entry, bound, parse_id
from stillskip.records.jpegs import CURRENT_NS, Jpeg
from stillskip.records.problems import Damaged, Report
from stillskip.records.stores.base import Store

TOKENS, PICTURES = "tokens", "pictures"  # files in a segment's folder
_OLDEST_FIRST = [("since_ns", "asc"), ("segment", "asc")]


def _ns(entry: tuple[int, int]) -> int:
    return min(entry[0] * 10**6, FOR_EVER - 10**7)


def in_sequence(periods: Iterable[Period]) -> Iterator[Period]:
    """Of periods that are sorted by their start. What lies between two was never archived."""
    reached_ns = None
    for period in periods:
        if reached_ns is not None and period.since_ns > reached_ns:
            yield Period("gap", reached_ns, period.since_ns, cause="archive_behind")
        yield period.during(max(reached_ns or 0, period.since_ns), period.until_ns)
        reached_ns = max(reached_ns or 0, period.until_ns)


class ArchiveStore(Store):
    """A `Store` that reads an archive."""

    growing = False

    def __init__(self, location: str | os.PathLike[str], report: Report) -> None:
        self.archive, self._report = Archive(location), report

    def _segments(self, camera: str, where: str, *columns: str) -> list[Row]:
        where = f"camera = {quoted(camera)} AND {where}"
        return self.archive.rows("segments", where, ["folder", "since_ns", "segment", *columns], _OLDEST_FIRST)

    def cameras(self) -> list[str]:
        names = self.archive.select("segments", "folder != ''", ["camera"])
        return [] if names is None else sorted(names["camera"].unique().to_pylist())

    def newest(self, camera: str, at_most: str = "+") -> str | None:
        most = bound(at_most, end=True)
        where = f"camera = {quoted(camera)} AND token_bytes > 0 AND since_ns < {_ns(most) + 10**6}"
        rows = self.archive.rows("segments", where, ["records", "since_ns"], [("since_ns", "desc")], limit=4)
        entries = [entry for row in rows for entry, *_ in json.loads(row["records"]) if parse_id(entry) <= most]
        return max(entries, key=parse_id, default=None)

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]:
        least, most = bound(first, end=False), bound(last, end=True)
        for row in self._segments(
            camera, f"token_bytes > 0 AND {overlapping(_ns(least), _ns(most) + 10**6)}", "records"
        ):
            for entry, offset, size in json.loads(row["records"]):
                if not least <= (place := parse_id(entry)) <= most:
                    continue
                least = place[0], place[1] + 1
                if (data := self.archive.files.read(f"{row['folder']}/{TOKENS}", offset, size)) is None:
                    break  # it has just expired
                try:
                    fields = dict(msgpack.unpackb(data))
                except (ValueError, TypeError):
                    self._report(Damaged(camera, entry, "its file in the archive is damaged"))
                    continue
                yield entry, fields

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        for camera, position in positions.items():
            if entry := next(self.entries(camera, f"({position}", "+"), None):
                return [(camera, entry)]
        return []

    def coverage(self, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]:
        """It ends where the archiver has got to."""
        rows = self._segments(camera, overlapping(since_ns, until_ns), "periods", "tail")
        latest = max(rows, key=lambda row: row["segment"], default=None)
        if latest and self.archive.count("segments", f"camera = {quoted(camera)} AND segment > {latest['segment']}"):
            latest = None
        texts = [row["periods"] for row in rows] + ([latest["tail"]] if latest else [])
        periods = sorted((Period(*each) for text in texts for each in json.loads(text)), key=lambda each: each.since_ns)
        return joined(in_sequence(periods), since_ns or 0, FOR_EVER if until_ns is None else until_ns)

    def _places(self, camera: str, since_ns: int, until_ns: int) -> dict[int, tuple[str, int, int]]:
        """Of pictures, by their time."""
        rows = self._segments(camera, f"picture_bytes > 0 AND {overlapping(since_ns, until_ns)}", "pictures")
        return {
            time_ns: (f"{row['folder']}/{PICTURES}", offset, size)
            for row in rows
            for time_ns, offset, size in json.loads(row["pictures"])
            if since_ns <= time_ns <= until_ns
        }

    def picture_times(self, camera: str, since_ns: int, until_ns: int) -> list[int]:
        return sorted(self._places(camera, since_ns, until_ns))

    def picture(self, camera: str, time_ns: int) -> Jpeg | None:
        if not (places := self._places(camera, time_ns - CURRENT_NS, time_ns // 10**6 * 10**6 + 10**6 - 1)):
            return None
        data = self.archive.files.read(*places[max(places)])
        return Jpeg(max(places), data) if data else None

    def pictures(self, camera: str, since_ns: int, until_ns: int) -> Iterator[Jpeg]:
        for time_ns, place in sorted(self._places(camera, since_ns, until_ns).items()):
            if data := self.archive.files.read(*place):
                yield Jpeg(time_ns, data)

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]:
        if stream == "captions":
            where = f"camera = {quoted(camera)} AND caption != '' AND {overlapping(since_ns, None)}"
            columns = ["since_ns", "until_ns", "caption", "model", "revision", "geometry"]
            rows = self.archive.rows("episodes", where, columns, _OLDEST_FIRST[:1])
            return [{"type": "caption", "time_ns": row["since_ns"], "text": row.pop("caption")} | row for row in rows]
        rows = self._segments(camera, f"{stream} != '[]'", stream) if stream in ("events", "alerts") else []
        notes = {note["id"]: note for row in rows for note in json.loads(row[stream])}
        return [
            notes[entry] for entry in sorted(notes, key=parse_id) if _ns(parse_id(entry)) >= (since_ns or 0) - 10**6
        ]
