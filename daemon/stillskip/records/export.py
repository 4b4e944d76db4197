"""Exports: one safetensors file per record, and a JSON Lines index. A reader opens one as it does Redis."""

import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn

import msgpack
import numpy as np
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from stillskip import limits
from stillskip.errors import ConfigError, StillskipError
from stillskip.records.hashing import VERSION
from stillskip.records.keys import Id, parse_id
from stillskip.records.problems import Damaged, Report
from stillskip.records.record import Record
from stillskip.records.scores import Span
from stillskip.records.store import Entry

INDEX, EVENTS = "index.jsonl", "events.jsonl"


def _tensors(record: Record) -> dict[str, np.ndarray]:
    tensors = {
        "embeds": record.rows,
        "index": record.index,
        "positions": np.ascontiguousarray(record.positions, np.int64),
        "pts": np.array(record.pts, np.float64),
    }
    return tensors | {
        name: np.array(record.meta[name], np.int64)
        for name in ("grid", "grid_thw", "counts", "time_ns")
        if name in record.meta
    }


def write_export(records: Iterable[Record], folder: Path, events: Iterable[dict[str, Any]] = ()) -> int:
    """Returns the number of records written. Each index line follows its file, so a cut-off export still opens."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not an empty folder; choose another, so that nothing is overwritten")
    count = 0
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / INDEX).open("w", encoding="utf-8") as index:
            for count, record in enumerate(records, 1):
                name = f"{count:08d}.safetensors"
                (folder / name).write_bytes(save(_tensors(record), {"hash": record.hash, "id": record.id}))
                meta = {key: value for key, value in record.meta.items() if key != "index"}
                line = {"v": VERSION, "id": record.id, "file": name, "hash": record.hash, "tokens": record.tokens}
                index.write(json.dumps(line | meta, default=repr) + "\n")
        (folder / EVENTS).write_text("".join(json.dumps(event) + "\n" for event in events), "utf-8")
    except OSError as error:
        raise StillskipError(f"cannot write the export in {folder}: {error.strerror}") from None
    return count


def _bound(text: str, end: bool) -> Id:
    if text in "-+":
        return (2**64, 0) if text == "+" else (0, 0)
    milliseconds, serial = parse_id(text.lstrip("("))
    return milliseconds, 2**64 if end and "-" not in text else serial + text.startswith("(")


class ExportStore:
    growing = False

    def __init__(self, path: str | os.PathLike[str], report: Report) -> None:
        self._folder = Path(path).parent if Path(path).name == INDEX else Path(path)
        self._report = report
        if not (self._folder / INDEX).is_file():
            raise ConfigError("the source is neither a Redis URL nor a folder that holds an export's index.jsonl")
        self._lines: dict[str, list[tuple[Id, dict[str, Any]]]] = {}
        for number, line in self._read(INDEX):
            try:
                self._lines.setdefault(limits.check_name(line["camera"]), []).append((parse_id(line["id"]), line))
            except (KeyError, TypeError, AttributeError, ConfigError):
                report(Damaged("", f"{INDEX}:{number}", "the line names no valid camera and id"))
        for lines in self._lines.values():
            lines.sort(key=itemgetter(0))

    def _read(self, name: str) -> Iterator[tuple[int, Any]]:
        with (self._folder / name).open(encoding="utf-8-sig", errors="replace") as file:
            for number, text in enumerate(file, 1):
                try:
                    if text.strip():
                        yield number, json.loads(text)
                except (ValueError, RecursionError):
                    self._report(Damaged("", f"{name}:{number}", "the line is not JSON"))

    def cameras(self) -> list[str]:
        return sorted(self._lines)

    def _between(self, camera: str, first: str, last: str) -> Iterator[dict[str, Any]]:
        lines = self._lines.get(camera, [])
        low = bisect_left(lines, _bound(first, end=False), key=itemgetter(0))
        high = bisect_right(lines, _bound(last, end=True), key=itemgetter(0))
        return (lines[at][1] for at in range(low, high))

    def newest(self, camera: str, at_most: str = "+") -> str | None:
        return max((line["id"] for line in self._between(camera, "-", at_most)), key=parse_id, default=None)

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]:
        for line in self._between(camera, first, last):
            try:
                yield line["id"], self._fields(line)
            except (OSError, SafetensorError, KeyError, TypeError, ValueError, OverflowError) as error:
                self._report(Damaged(camera, line["id"], f"its file cannot be read: {error}"))

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        for camera, position in positions.items():
            if entry := next(self.entries(camera, f"({position}", "+"), None):
                return [(camera, entry)]
        return []

    def membership(self, group: str, consumer: str | None, start: str, reclaim_after_s: float) -> NoReturn:
        raise ConfigError("consumer groups need Redis; read an export with range() or follow()")

    def _fields(self, line: dict[str, Any]) -> dict[bytes, bytes]:
        path = self._folder / Path(line["file"]).name  # the index may not point out of the folder
        if path.stat().st_size > 2 * limits.RECORD_BYTES:
            raise ValueError("it is over the size limit")
        tensors = {name: bytes(tensor["data"]) for name, tensor in deserialize(path.read_bytes())}
        meta = {key: value for key, value in line.items() if key not in ("v", "id", "file", "hash", "tokens")}
        meta["index"] = np.frombuffer(tensors["index"], "<i8").tolist()
        texts = {name.encode(): str(line[name]).encode() for name in ("v", "hash", "tokens")}
        return texts | {b"embeds": tensors["embeds"], b"meta": msgpack.packb(meta)}

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]:
        if stream != "events" or camera not in self._lines or not (self._folder / EVENTS).is_file():
            return []
        return [
            note
            for _, note in self._read(EVENTS)
            if isinstance(note, dict) and note.get("time_ns", 0) >= (since_ns or 0)
        ]

    def spans(self, camera: str, stream: str) -> list[Span]:
        """An export holds no scores."""
        return []

    def close(self) -> None:
        self._lines = {}
