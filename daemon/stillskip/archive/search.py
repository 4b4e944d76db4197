"""Finds the moments that plain words describe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stillskip import limits
from stillskip.config import RAISE_AT
from stillskip.coord.request_pool import RequestPool
from stillskip.coord.rpc import Payload
from stillskip.fleet.store import Masks
from stillskip.records.archive.files import storage
from stillskip.records.archive.tables import Archive, Row, among, quoted
from stillskip.units import NS

CHECKED = 8
_GOOD_FROM = 0.095  # a cosine; docs/performance.md says how it was chosen
_CANDIDATES, _MAX_CANDIDATES = 200, 3200
_APART_NS = 20 * NS  # two moments of a camera are one if they are closer,
_ALIKE, _ALIKE_WITHIN_NS = 0.97, 600 * NS  # or if they look this much alike within this time
_EVERY_PARTITION = 4096  # words lie far from all pictures, so the nearest partitions say little


@dataclass(frozen=True)
class Found:
    """A moment that a search has found."""

    camera: str
    time_ns: int
    score: float  # a cosine
    file: str
    checked: float | None = None  # the VLM's score

    @property
    def is_good(self) -> bool:
        """Whether it is likely to show what was asked for, and is not merely the nearest."""
        return self.score >= _GOOD_FROM if self.checked is None else self.checked >= RAISE_AT


def check_words(words: str) -> str:
    limits.check_question(words, called="the words to find")
    return " ".join(words.split())


def vector_from_archiver(archivers: RequestPool, words: str) -> np.ndarray:
    (part,) = filter(None, archivers.request("embed", words=words))
    return np.array(part["vector"], np.float32)


def _is_same(row: Row, other: Row) -> bool:
    if row["camera"] != other["camera"] or (apart_ns := abs(row["time_ns"] - other["time_ns"])) > _ALIKE_WITHIN_NS:
        return False
    return bool(apart_ns < _APART_NS or row["vector"] @ other["vector"] > _ALIKE)


def _nearest(archive: Archive, vector: np.ndarray, where: str | None, count: int) -> list[Row]:
    columns = archive.present("moments", ["camera", "time_ns", "file", "geometry"])
    with storage(archive.location):
        query = archive.table("moments").search(vector).distance_type("cosine").nprobes(_EVERY_PARTITION)
        query = query.where(where, prefilter=True) if where else query
        found = query.select([*columns, "vector", "_distance"]).limit(count).to_arrow()
    vectors = found["vector"].combine_chunks().flatten().to_numpy().reshape(-1, len(vector)).astype(np.float32)
    rows = found.select(columns).to_pylist()
    # The index only estimates.
    scored = [row | {"vector": own, "score": float(own @ vector)} for row, own in zip(rows, vectors, strict=True)]
    return sorted(scored, key=lambda row: -row["score"])


def _withheld(rows: Sequence[Row], masks: Masks) -> set[str]:
    """Conditions that the withheld ones among the rows meet, and so do all others like them."""
    conditions, latest_unplaced = set(), dict[str, int]()
    for row in rows:
        camera, geometry = row["camera"], row.get("geometry")
        if not masks.withhold(camera, row["time_ns"], geometry):
            continue
        if geometry:
            conditions.add(f"geometry IS NOT NULL AND geometry = {quoted(geometry)}")
        else:  # an earlier release stored it
            latest_unplaced[camera] = max(row["time_ns"], latest_unplaced.get(camera, 0))
    unplaced = " AND geometry IS NULL" if rows and "geometry" in rows[0] else ""
    return conditions | {
        f"camera = {quoted(name)} AND time_ns <= {at}{unplaced}" for name, at in latest_unplaced.items()
    }


def search(
    archive: Archive,
    masks: Masks,
    vector: np.ndarray,
    cameras: Sequence[str] = (),
    since_ns: int | None = None,
    until_ns: int | None = None,
    limit: int = 10,
) -> list[Found]:
    """Distinct moments, best first. None is found by what lies under a mask."""
    if archive.table("moments") is None:
        return []
    conditions = [among("camera", cameras)] if cameras else []
    conditions += [f"time_ns {sign} {at}" for sign, at in ((">=", since_ns), ("<=", until_ns)) if at is not None]
    count = max(_CANDIDATES, 4 * limit)
    while True:
        rows = _nearest(archive, vector, " AND ".join(conditions) or None, count)
        if withheld := _withheld(rows, masks):
            conditions += [f"NOT ({each})" for each in withheld]
            continue
        distinct: list[Row] = []
        for row in rows:
            if len(distinct) < limit and not any(_is_same(row, other) for other in distinct):
                distinct.append(row)
        if len(distinct) == limit or len(rows) < count or count >= _MAX_CANDIDATES:
            return [Found(row["camera"], row["time_ns"], round(row["score"], 4), row["file"]) for row in distinct]
        count *= 4


def checked(found: Sequence[Found], words: str, put: Callable[..., Iterable[Payload]]) -> list[Found]:
    """Of the best few, those that the VLM agrees with come first, and those that it denies last."""

    def judged(moment: Found) -> Found:
        (part,) = put("check", words=words, camera=moment.camera, time_ns=moment.time_ns)
        return replace(moment, checked=part["score"])

    def rank(moment: Found) -> int:
        return 1 if moment.checked is None else 0 if moment.is_good else 2

    return sorted([*map(judged, found[:CHECKED]), *found[CHECKED:]], key=rank)
