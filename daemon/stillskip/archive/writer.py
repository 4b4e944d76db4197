"""Writes a segment, under a lease: its files, its moments and episodes, and last the row that makes them count."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple

import msgpack
import numpy as np

from stillskip.archive.segmenter import Position, Segment
from stillskip.coord import Connection, Lease, key
from stillskip.records import Jpeg, parse_id
from stillskip.records.archive import archive_name
from stillskip.records.archive.store import PICTURES, TOKENS
from stillskip.records.archive.tables import Archive, Row, quoted
from stillskip.records.preview import geometry_in

SHARED_PARTS = "-tidying"  # no camera has this name
_LEASE_S = 20
Moment = tuple[Jpeg, np.ndarray]


def camera_folder(camera: str) -> str:
    return f"cameras/{camera}"


def _attempts(camera: str, segment: int) -> str:
    """It has a folder for each attempt to write that segment."""
    return f"{camera_folder(camera)}/{segment // 1000}/{segment}"


def position_of(archive: Archive, camera: str) -> Position:
    where = f"camera = {quoted(camera)}"
    if not (newest := archive.rows("segments", where, ["segment"], [("segment", "desc")], limit=1)):
        return Position()
    rows = archive.rows("segments", f"{where} AND segment = {newest[0]['segment']}", ["position"])
    return Position.parse(rows[0]["position"])


def remove_unfinished(archive: Archive, camera: str, position: Position) -> None:
    """What an archiver wrote that died before its last row."""
    if archive.files.names(folder := _attempts(camera, position.segment + 1)):
        for table in ("moments", "episodes"):
            archive.delete(table, f"camera = {quoted(camera)} AND segment > {position.segment}")
        archive.files.remove(folder)


def _packed(parts: Iterable[tuple[object, bytes]]) -> tuple[bytes, str]:
    """One file, and each part's name, offset and size."""
    data, places = bytearray(), []
    for name, part in parts:
        places.append([name, len(data), len(part)])
        data += part
    return bytes(data), json.dumps(places)


def _times(segment: Segment) -> list[int]:
    times_ns = [edge for period in (*segment.periods, *segment.tail) for edge in (period.since_ns, period.until_ns)]
    times_ns += [picture.time_ns for picture in segment.pictures]
    times_ns += [parse_id(entry)[0] * 10**6 for entry, _ in segment.records]
    return times_ns or [segment.position.settled_ns or time.time_ns()]


def _moment_row(folder: str, picture: Jpeg, vector: np.ndarray) -> Row:
    where = {"time_ns": picture.time_ns, "file": f"{folder}/{picture.time_ns}.jpg"}
    return where | {"vector": vector.astype(np.float16), "geometry": geometry_in(picture.data)}


def write_segment(archive: Archive, segment: Segment, moments: Sequence[Moment], check_lock: Callable[[], None]) -> Row:
    camera, number = segment.camera, segment.position.segment
    folder, own = f"{_attempts(camera, number)}/{uuid.uuid4().hex[:8]}", {"camera": camera, "segment": number}
    tokens, records = _packed((entry, msgpack.packb(fields)) for entry, fields in segment.records)
    pictures, places = _packed((picture.time_ns, picture.data) for picture in segment.pictures)
    files = {f"{picture.time_ns}.jpg": picture.data for picture, _ in moments}
    files |= {PICTURES: pictures} if pictures else {}
    picture_bytes = sum(map(len, files.values()))
    files |= {TOKENS: tokens} if tokens or segment.episodes else {}  # even an empty one shows that rows may follow
    for name, data in files.items():
        archive.files.write(f"{folder}/{name}", data)
    check_lock()
    archive.add("moments", [own | _moment_row(folder, *moment) for moment in moments])
    columns = ("since_ns", "until_ns", "picture_ns", "entry", "model", "revision", "geometry")
    episodes = [own | {key: each.get(key) for key in columns} | {"caption": ""} for each in segment.episodes]
    archive.add("episodes", episodes)
    times_ns = _times(segment)
    row: Row = own | {"since_ns": min(times_ns), "until_ns": max(times_ns), "written_ns": time.time_ns()}
    row |= {"folder": folder, "token_bytes": len(tokens), "picture_bytes": picture_bytes}
    row |= {"records": records, "pictures": places, "position": segment.position.dump()}
    row |= {
        "periods": json.dumps(list(map(astuple, segment.periods))),
        "tail": json.dumps(list(map(astuple, segment.tail))),
    }
    row |= {"events": json.dumps(segment.events), "alerts": json.dumps(segment.alerts)}
    check_lock()
    archive.add("segments", [row])
    return row


def locked(connection: Connection, location: str, subject: str, wait_s: float = 0) -> AbstractContextManager[Lease]:
    """The lease on one camera's segments, or on `SHARED_PARTS`."""
    return Lease(connection, key(subject, f"archiving:{archive_name(location)}"), _LEASE_S).held(wait_s)
