"""Keeps an archive within its bytes and ages.

Files go before the rows that name them: that frees room on a full disk, and whoever comes after a crash finishes it.
"""

import json
import warnings
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any

from stillskip.archive.room import Room
from stillskip.config import Settings
from stillskip.errors import ArchiveError
from stillskip.incidents import incident_file
from stillskip.records import Period
from stillskip.records.archive.files import storage
from stillskip.records.archive.store import TOKENS
from stillskip.records.archive.tables import TABLES, Archive, Row, among, quoted
from stillskip.runtime.clock import WALL_CLOCK, ClockStep

warnings.filterwarnings("ignore", r"optimize\(cleanup_older_than=0\)")  # `compact` says as much

INDEX_FROM = 20_000  # moments; fewer are searched one by one
_READERS_S = 60  # a table's old version stays this long for those who are reading it
_VERSIONS = 50  # after so many, a table is compacted
_FOR_EVER_S = 366 * 86400
_FRAGMENT_ROWS = 256
_COMPACTION_ATTEMPTS = 20
_LARGER_FRAGMENTS = ((65_536, 3 * _VERSIONS), (4096, 2 * _VERSIONS))  # rows, and how many fragments too many it takes
_CLOCK_STEPS = "clock-steps.json"
# Of a full archive, the most for each.
_TOKENS_SHARE, _VIDEOS_SHARE, _INCIDENTS_SHARE, _TABLES_SHARE = 0.5, 0.2, 0.2, 0.1
EMPTY: Row = {"folder": "", "token_bytes": 0, "picture_bytes": 0}
EMPTY |= dict.fromkeys(("records", "pictures", "periods", "tail", "events", "alerts"), "[]")


@dataclass(frozen=True)
class ArchiveUsage:
    """What an archive holds, by kind."""

    token_bytes: int
    picture_bytes: int
    incident_bytes: int
    video_bytes: int
    table_bytes: int
    moments: int
    oldest_ns: int | None
    most_bytes: int  # `archive_bytes`, or less on a disk that has not so much room

    @property
    def bytes(self) -> int:
        return self.token_bytes + self.picture_bytes + self.incident_bytes + self.video_bytes + self.table_bytes


def _oldest(rows: list[Row], sizes: list[int], excess: float, time_column: str, expired_ns: float) -> list[Row]:
    """Of rows that are sorted by age: those that have expired, and more until `excess` bytes are gone."""
    count = 0
    while count < len(rows) and (excess > 0 or rows[count][time_column] < expired_ns):
        excess -= sizes[count]
        count += 1
    return rows[:count]


def _fragment_rows(stats: dict[str, Any]) -> int:
    """Compacting rewrites every fragment with fewer rows than this. So it is small, unless many have piled up."""
    fragments, rows = stats["fragment_stats"]["num_fragments"], stats["num_rows"]
    return next((size for size, spare in _LARGER_FRAGMENTS if fragments > rows // size + spare), _FRAGMENT_ROWS)


def _last_of_each(rows: list[Row]) -> dict[str, int]:
    return {row["camera"]: row["segment"] for row in sorted(rows, key=lambda row: row["segment"])}


class Retention:
    """The retention policy of an archive: it deletes the oldest data, and compacts the tables."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings = archive, settings
        self._compacted: dict[str, int] = {}  # each table's version then

    def _drop_tokens(self, rows: list[Row]) -> None:
        for row in rows:
            self._archive.files.remove(f"{row['folder']}/{TOKENS}")
            row["token_bytes"] = 0
        for camera, last in _last_of_each(rows).items():
            where = f"camera = {quoted(camera)} AND segment <= {last} AND token_bytes > 0"
            self._archive.update("segments", where, {"token_bytes": 0, "records": "[]"})

    def _drop_segments(self, rows: list[Row]) -> None:
        """A camera's last such row stays, empty: it has the position, and says that the time has expired."""
        archive = self._archive
        for row in rows:
            archive.files.remove(row["folder"].rpartition("/")[0])
        for camera, last in _last_of_each(rows).items():
            own = f"camera = {quoted(camera)} AND segment"
            for table in ("moments", "episodes"):
                archive.delete(table, f"{own} <= {last}")
            spans = archive.rows("segments", f"{own} <= {last} AND until_ns > 0", ["since_ns", "until_ns", "periods"])
            ends_ns = [period[2] for span in spans for period in json.loads(span["periods"])[-1:]]
            since_ns = min(span["since_ns"] for span in spans)
            expired = Period("expired", since_ns, max(ends_ns, default=since_ns))
            values = EMPTY | {"since_ns": since_ns, "periods": json.dumps([astuple(expired)])}
            archive.update("segments", f"{own} = {last}", values)
            archive.delete("segments", f"{own} < {last}")

    def _drop_by_id(self, rows: list[Row], kinds: Sequence[str], tables: Sequence[str]) -> None:
        """Incidents' files of those kinds, and their rows in those tables."""
        for at in range(0, len(rows), 500):
            for row in rows[at : at + 500]:
                for kind in kinds:
                    self._archive.files.remove(incident_file(row["camera"], row["id"], kind))
            for table in tables:
                self._archive.delete(table, among("id", [row["id"] for row in rows[at : at + 500]]))

    def drop_incidents(self, rows: list[Row]) -> None:
        self._drop_by_id(rows, ("jpg", "scene", "mp4"), ("videos", "incidents"))

    def compact(self, thoroughly: bool = False) -> None:
        """`thoroughly` leaves no deleted row in any file, though a query that is under way may then fail."""
        for name in TABLES:
            for attempts_left in reversed(range(_COMPACTION_ATTEMPTS)):
                try:
                    self._compact_table(name, thoroughly)
                    break
                except ArchiveError as error:
                    # Lance gives a compaction up if an archiver changes one of its rows meanwhile.
                    if not (attempts_left and "conflict" in str(error).lower()):
                        raise

    def _compact_table(self, name: str, thoroughly: bool) -> None:
        if (table := self._archive.table(name)) is None:
            return
        with storage(self._archive.location):
            if table.version - self._compacted.get(name, 0) < (1 if thoroughly else _VERSIONS):
                return
            if name == "moments":
                index_moments(self._archive)
            # By itself, Lance rewrites a fragment only once a tenth of its rows are deleted.
            options: dict[str, float] = {"materialize_deletions_threshold": 0.0} if thoroughly else {}
            options["target_rows_per_fragment"] = _fragment_rows(table.stats())
            # The old versions go only once the new one is on the disk.
            for kept_s in (_FOR_EVER_S, 0 if thoroughly else _READERS_S):
                table.optimize(cleanup_older_than=timedelta(seconds=kept_s), compaction_options=options)
                self._archive.sync(name)
            self._compacted[name] = table.version

    def _follow_clock(self) -> None:
        """The clock's steps are kept with the archive, whose rows outlive this process."""
        files = self._archive.files
        stored = {ClockStep(*step) for step in json.loads(files.read(_CLOCK_STEPS) or "[]")}
        WALL_CLOCK.now_ns()
        WALL_CLOCK.steps = WALL_CLOCK.steps | stored
        if stored != WALL_CLOCK.steps:
            files.write(_CLOCK_STEPS, json.dumps(sorted(WALL_CLOCK.steps)).encode())

    def enforce_limits(self, redis_bytes: int = 0) -> ArchiveUsage:
        """It leaves `redis_bytes` more of its disk free."""
        self._follow_clock()
        archive, settings = self._archive, self._settings
        most, expired_ns = settings.archive_bytes, WALL_CLOCK.cutoff_ns(settings.archive_age)
        columns = ["camera", "segment", "since_ns", "written_ns", "folder", "token_bytes", "picture_bytes"]
        segments = archive.rows("segments", "folder != ''", columns, [("written_ns", "asc")])
        incidents = archive.rows("incidents", "true", ["id", "camera", "changed_us", "bytes"], [("changed_us", "asc")])
        videos = archive.rows("videos", "true", ["id", "camera", "written_us", "bytes"], [("written_us", "asc")])

        def held() -> ArchiveUsage:
            tokens, pictures = (sum(row[column] for row in segments) for column in ("token_bytes", "picture_bytes"))
            oldest_ns = min((row["since_ns"] for row in segments), default=None)
            of_incidents, of_videos = (sum(row["bytes"] for row in rows) for rows in (incidents, videos))
            return ArchiveUsage(
                tokens,
                pictures,
                of_incidents,
                of_videos,
                archive.files.size("tables"),
                archive.count("moments"),
                oldest_ns,
                most,
            )

        before, room = held(), Room.of(archive.files, redis_bytes)
        most = min(most, room.most_bytes(before.bytes)) if room else most
        if not (room and room.is_full):  # compacting needs room before it gives any
            self.compact(thoroughly=before.bytes > most and before.table_bytes > most * _TABLES_SHARE)
        now = held()
        with_tokens = [row for row in segments if row["token_bytes"]]
        excess = min(now.bytes - most, now.token_bytes - most * _TOKENS_SHARE)
        sizes, too_old_ns = (
            [row["token_bytes"] for row in with_tokens],
            WALL_CLOCK.cutoff_ns(settings.archive_token_age),
        )
        self._drop_tokens(_oldest(with_tokens, sizes, excess, "written_ns", too_old_ns))
        now = held()
        excess = min(now.bytes - most, now.video_bytes - most * _VIDEOS_SHARE)
        dropped = _oldest(videos, [row["bytes"] for row in videos], excess, "written_us", expired_ns / 1000)
        self._drop_by_id(dropped, ("mp4",), ("videos",))
        del videos[: len(dropped)]
        now = held()
        excess = min(now.bytes - most, now.incident_bytes - most * _INCIDENTS_SHARE)
        dropped = _oldest(incidents, [row["bytes"] for row in incidents], excess, "changed_us", expired_ns / 1000)
        self.drop_incidents(dropped)
        del incidents[: len(dropped)]
        gone = {row["id"] for row in dropped}
        videos[:] = [row for row in videos if row["id"] not in gone]
        while True:  # dropping rows writes to the tables, which may leave the archive just over its limit
            now, sizes = held(), [row["token_bytes"] + row["picture_bytes"] for row in segments]
            if not (dropped := _oldest(segments, sizes, now.bytes - most, "written_ns", expired_ns)):
                return now
            self._drop_segments(dropped)
            del segments[: len(dropped)]


def index_moments(archive: Archive) -> None:
    """Made anew whenever there are four times as many. In between, compacting adds to it."""
    from lancedb.index import IvfRq

    table, count = archive.table("moments"), archive.count("moments")
    if count < INDEX_FROM:
        return
    partitions = 4 << ((count // INDEX_FROM).bit_length() - 1) // 2 * 2
    if f"vectors_{partitions}" not in (names := [index.name for index in table.list_indices()]):
        for name in names:
            table.drop_index(name)
        config = IvfRq(distance_type="cosine", num_partitions=partitions, num_bits=1)  # so that it fits the cache
        table.create_index("vector", config=config, name=f"vectors_{partitions}")
