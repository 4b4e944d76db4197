"""Exports: one safetensors file per record, a JSON Lines index, and a summary. A reader opens one as it does Redis."""

import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from blake3 import blake3
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from stillskip import limits
from stillskip.errors import ConfigError, StillskipError
from stillskip.records.codec import encode_repairs
from stillskip.records.coverage.absences import Period
from stillskip.records.coverage.camera import coverage_of
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.events import is_note
from stillskip.records.hashing import VERSION
from stillskip.records.ids import Entry, Id, bound, parse_id
from stillskip.records.problems import Damaged, Report, verified
from stillskip.records.record import Record
from stillskip.records.repairs import INDEX_DTYPE
from stillskip.records.stores.base import Store

INDEX, EVENTS, SUMMARY = "index.jsonl", "events.jsonl", "summary.json"
_TEXT_FIELDS = ("v", "hash", "tokens")
_REPAIR_TEXTS, _REPAIR_TENSORS = ("repair_dtype", "repair_hash"), ("repair_index", "repairs")


def _summary(lines: Sequence[Any]) -> dict[str, Any]:
    """Of a file's parsed lines, so that its encoding and line ends may change."""
    return {"lines": len(lines), "digest": blake3(json.dumps(lines, sort_keys=True).encode()).hexdigest(16)}


def _tensors(record: Record) -> dict[str, np.ndarray]:
    tensors = {
        "embeds": record.rows,
        "index": record.index,
        "positions": np.ascontiguousarray(record.positions, np.int64),
        "pts": np.array(record.pts, np.float64),
    }
    if record.repairs:
        tensors |= {"repair_index": record.repairs.index.astype(INDEX_DTYPE), "repairs": record.repairs.data}
    return tensors | {
        name: np.array(record.meta[name], np.int64)
        for name in ("grid", "grid_thw", "counts", "time_ns")
        if name in record.meta
    }


def write_export(records: Iterable[Record], folder: Path, events: Iterable[dict[str, Any]] = ()) -> int:
    """Returns the number of records written. Each index line follows its file, so a cut-off export still opens."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not an empty folder; choose another, so that nothing is overwritten")
    lines, events = [], list(events)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / INDEX).open("w", encoding="utf-8") as index:
            for count, record in enumerate(records, 1):
                name = f"{count:08d}.safetensors"
                (folder / name).write_bytes(save(_tensors(record), {"hash": record.hash, "id": record.id}))
                meta = {key: value for key, value in record.meta.items() if key != "index"}
                line = {"v": VERSION, "id": record.id, "file": name, "hash": record.hash, "tokens": record.tokens}
                if repairs := encode_repairs(record):
                    line |= {key: str(repairs[key.encode()], "ascii") for key in _REPAIR_TEXTS}
                index.write((text := json.dumps(line | meta, default=repr)) + "\n")
                lines.append(json.loads(text))
        (folder / EVENTS).write_text("".join(json.dumps(event) + "\n" for event in events), "utf-8")
        (folder / SUMMARY).write_text(json.dumps({INDEX: _summary(lines), EVENTS: _summary(events)}) + "\n", "utf-8")
    except OSError as error:
        raise StillskipError(f"cannot write the export in {folder}: {error.strerror}") from None
    return len(lines)


class ExportStore(Store):
    """A `Store` that reads an export's folder."""

    growing = False

    def __init__(self, path: str | os.PathLike[str], report: Report) -> None:
        self._folder = Path(path).parent if Path(path).name == INDEX else Path(path)
        self._report = report
        if not (self._folder / INDEX).is_file():
            raise ConfigError(
                "the source is neither a Redis URL, an archive, nor a folder that holds an export's index.jsonl"
            )
        self._lines: dict[str, list[tuple[Id, dict[str, Any]]]] = {}
        self._events: list[dict[str, Any]] = []
        summary = next((line for line in self._read(SUMMARY).values() if isinstance(line, dict)), {})
        self._take_index(self._read(INDEX), summary.get(INDEX))
        self._take_events(self._read(EVENTS), summary.get(EVENTS))

    def _damaged(self, place: str, reason: str) -> None:
        self._report(Damaged("", place, reason))

    def _read(self, name: str) -> dict[int, Any]:
        """By line number. Exports of the first release have no summary."""
        lines = {}
        try:
            with (self._folder / name).open(encoding="utf-8-sig", errors="replace") as file:
                for number, text in enumerate(file, 1):
                    try:
                        if text.strip():
                            lines[number] = json.loads(text)
                    except (ValueError, RecursionError):
                        self._damaged(f"{name}:{number}", "the line is not JSON")
        except OSError as error:
            if name != SUMMARY:
                self._damaged(name, f"it cannot be read ({error.strerror}); was the export cut off?")
        return lines

    def _compare(self, name: str, kept: list[Any], written: Any) -> None:
        if isinstance(written, dict) and written != _summary(kept):
            alike = written.get("lines") == len(kept)
            self._damaged(name, "it was altered" if alike else f"it has {len(kept)} of {written.get('lines')} lines")

    def _take_index(self, lines: dict[int, Any], written: Any) -> None:
        kept: dict[tuple[str, Id], dict[str, Any]] = {}
        for number, line in lines.items():
            try:
                place = limits.check_name(line["camera"]), parse_id(line["id"])
            except (KeyError, TypeError, AttributeError, ConfigError):
                self._damaged(f"{INDEX}:{number}", "the line names no valid camera and id")
                continue
            if kept.setdefault(place, line) is not line:
                self._damaged(f"{INDEX}:{number}", f"the record {line['id']} is listed twice")
        in_order = sorted(kept.items(), key=itemgetter(0))
        for (camera, entry), line in in_order:
            self._lines.setdefault(camera, []).append((entry, line))
        self._compare(INDEX, [line for _, line in in_order], written)
        listed = {str(line.get("file")) for line in kept.values()}
        if unlisted := sorted({path.name for path in self._folder.glob("[0-9]" * 8 + ".safetensors")} - listed):
            self._damaged(INDEX, f"it lacks the lines of {len(unlisted)} files, from {unlisted[0]}")

    def _take_events(self, lines: dict[int, Any], written: Any) -> None:
        seen = set()
        for number, event in lines.items():
            if not is_note(event):
                self._damaged(f"{EVENTS}:{number}", "the line is not an event")
            elif (text := json.dumps(event)) in seen:
                self._damaged(f"{EVENTS}:{number}", "the event is listed twice")
            else:
                seen.add(text)
                self._events.append(event)
        self._compare(EVENTS, self._events, written)

    def cameras(self) -> list[str]:
        return sorted(self._lines)

    def _between(self, camera: str, first: str, last: str) -> Iterator[dict[str, Any]]:
        lines = self._lines.get(camera, [])
        low = bisect_left(lines, bound(first, end=False), key=itemgetter(0))
        high = bisect_right(lines, bound(last, end=True), key=itemgetter(0))
        return (lines[at][1] for at in range(low, high))

    def newest(self, camera: str, at_most: str = "+") -> str | None:
        return max((line["id"] for line in self._between(camera, "-", at_most)), key=parse_id, default=None)

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]:
        for line in self._between(camera, first, last):
            try:
                yield line["id"], self._fields(line)
            except (OSError, SafetensorError, KeyError, TypeError, ValueError, OverflowError) as error:
                self._report(Damaged(camera, line["id"], f"its file cannot be read: {error}"))

    def outlines(self, camera: str, first: str, last: str) -> Iterator[Outline]:
        records = (verified(camera, *entry, self._report) for entry in self.entries(camera, first, last))
        return (Outline.of(record.id, record.meta) for record in records if record)

    def extent(self, camera: str) -> Extent:
        """From its first record to its last."""
        first = next(self.outlines(camera, "-", "+"), None)
        if first is None:
            return Extent(until_ns=0, since_ns=2**63)
        return Extent(0, self.newest(camera) or first.id, since_ns=first.frames_ns[0])

    def coverage(self, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]:
        return coverage_of(self, camera, since_ns, until_ns)

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        for camera, position in positions.items():
            if entry := next(self.entries(camera, f"({position}", "+"), None):
                return [(camera, entry)]
        return []

    def _fields(self, line: dict[str, Any]) -> dict[bytes, bytes]:
        path = self._folder / Path(line["file"]).name  # the index may not point out of the folder
        if path.stat().st_size > 2 * limits.RECORD_BYTES:
            raise ValueError("it is over the size limit")
        tensors = {name: bytes(tensor["data"]) for name, tensor in deserialize(path.read_bytes())}
        meta = {key: value for key, value in line.items() if key not in ("id", "file", *_TEXT_FIELDS, *_REPAIR_TEXTS)}
        meta["index"] = np.frombuffer(tensors["index"], "<i8").tolist()
        fields = {name.encode(): str(line[name]).encode() for name in _TEXT_FIELDS}
        fields |= {name.encode(): str(line[name]).encode() for name in _REPAIR_TEXTS if name in line}
        fields |= {name.encode(): tensors[name] for name in _REPAIR_TENSORS if name in tensors}
        return fields | {b"embeds": tensors["embeds"], b"meta": msgpack.packb(meta)}

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]:
        events = self._events if stream == "events" and camera in self._lines else []
        return [event for event in events if event["time_ns"] >= (since_ns or 0)]

    def close(self) -> None:
        self._lines = {}
