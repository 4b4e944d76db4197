"""The archive's tables, in LanceDB. A row of `segments` is written last, and makes the others of its number count."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from stillskip.errors import ArchiveError, ConfigError
from stillskip.records.archive import MARKER, whole_location

os.environ.setdefault("LANCEDB_LOG", "error")
try:
    import lancedb
    import pyarrow as pa
except ModuleNotFoundError:
    raise ConfigError("an archive needs the extra stillskip[worker], or pip install lancedb") from None

from functools import partial
from pathlib import Path

from stillskip.records.archive.durability import TableFolder
from stillskip.records.archive.files import Files, storage

VERSION = 1
Row = dict[str, Any]
_CACHE_BYTES = 256 * 2**20
_TEXT, _WHOLE = pa.string(), pa.int64()
_SPAN = {"camera": _TEXT, "segment": _WHOLE, "since_ns": _WHOLE, "until_ns": _WHOLE}
_COLUMNS: dict[str, dict[str, Any]] = {
    "segments": _SPAN
    | {"written_ns": _WHOLE, "folder": _TEXT, "token_bytes": _WHOLE, "picture_bytes": _WHOLE}
    | dict.fromkeys(("records", "pictures", "periods", "tail", "events", "alerts", "position"), _TEXT),
    "episodes": _SPAN
    | {"picture_ns": _WHOLE}
    | dict.fromkeys(("entry", "model", "revision", "caption", "geometry"), _TEXT),
    "incidents": {"id": _TEXT, "camera": _TEXT, "time_ns": _WHOLE, "changed_us": _WHOLE, "bytes": _WHOLE}
    | dict.fromkeys(("state", "words", "data"), _TEXT),
    "videos": {"id": _TEXT, "camera": _TEXT, "written_us": _WHOLE, "bytes": _WHOLE, "data": _TEXT},
}
TABLES = (*_COLUMNS, "moments")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def among(column: str, texts: Iterable[str]) -> str:
    listed = ", ".join(map(quoted, texts))
    return f"{column} IN ({listed})" if listed else "false"


def overlapping(since_ns: int | None, until_ns: int | None) -> str:
    return f"until_ns >= {int(since_ns or 0)} AND since_ns <= {2**63 - 1 if until_ns is None else int(until_ns)}"


class Archive:
    """An archive's tables and files. Any thread may use it, and it sees what other processes have written."""

    def __init__(self, location: str | os.PathLike[str], search_model: str | None = None) -> None:
        """With `search_model`, it is made if it is not there."""
        self.location = whole_location(location)
        self.files = Files(self.location)
        if (marker := self.files.read(MARKER)) is None:
            if search_model is None:
                raise ArchiveError(f"there is no archive at {self.location} yet; stillskip archive makes it")
            self.files.write(MARKER, marker := json.dumps({"version": VERSION, "search_model": search_model}).encode())
        try:
            about = json.loads(marker.decode("utf-8-sig"))
            version, self.search_model = about["version"], str(about["search_model"])
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"{self.files.address(MARKER)} is damaged") from None
        if version != VERSION:
            raise ConfigError(f"the archive at {self.location} has version {version}, and this reads {VERSION}")
        plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://") and not self.files.local
        self._storage_options = {"allow_http": "true"} if plain_http else None
        self._folders = {name: TableFolder(Path(self.location, "tables", f"{name}.lance")) for name in TABLES}
        self._connect()

    def _connect(self) -> None:
        """With nothing cached."""
        session = lancedb.Session(index_cache_size_bytes=_CACHE_BYTES, metadata_cache_size_bytes=_CACHE_BYTES // 8)
        with storage(self.location):
            self._database = lancedb.connect(
                f"{self.location}/tables",
                read_consistency_interval=timedelta(0),
                storage_options=self._storage_options,
                session=session,
            )
        self._tables: dict[str, Any] = {}

    def check_present(self) -> None:
        if self.files.read(MARKER) is None:
            raise ArchiveError(f"the archive at {self.location} has vanished; is its disk mounted?")

    def sync(self, name: str) -> None:
        if self.files.local:
            with storage(self.location):
                self._folders[name].sync()

    def _is_readable(self, name: str) -> bool:
        self._connect()
        try:
            self.select(name, "true", ["camera"])
        except ArchiveError:
            return False
        return True

    def repair(self) -> dict[str, int]:
        """Goes back to each table's last whole version, as after a power cut. Returns how many it has passed over."""
        damaged = [name for name in TABLES if self.files.local and not self._is_readable(name)]
        with storage(self.location):
            passed_over = {name: self._folders[name].roll_back(partial(self._is_readable, name)) for name in damaged}
        self._connect()
        return {name: count for name, count in passed_over.items() if count}

    def table(self, name: str) -> Any:
        """None until it has had a row."""
        if name not in self._tables:
            with storage(self.location):
                try:
                    self._tables[name] = self._database.open_table(name)
                except ValueError as error:
                    if "not found" not in str(error):
                        raise
        return self._tables.get(name)

    def present(self, name: str, columns: Sequence[str]) -> list[str]:
        """A table of an earlier release gets the column `geometry` only with its next row."""
        if "geometry" not in columns:
            return list(columns)
        with storage(self.location):
            stored = self.table(name).schema.names
        return [column for column in columns if column in stored]

    def select(
        self,
        name: str,
        where: str,
        columns: Sequence[str],
        order: Sequence[tuple[str, str]] = (),
        limit: int | None = None,
    ) -> Any:
        """An Arrow table, or None."""
        if (table := self.table(name)) is None:
            return None
        columns = self.present(name, columns)
        with storage(self.location):
            return table.search().where(where).select(columns).order_by(list(order)).limit(limit).to_arrow()

    def rows(
        self,
        name: str,
        where: str,
        columns: Sequence[str],
        order: Sequence[tuple[str, str]] = (),
        limit: int | None = None,
    ) -> list[Row]:
        found = self.select(name, where, columns, order, limit)
        return [] if found is None else list(found.to_pylist())

    def count(self, name: str, where: str | None = None) -> int:
        with storage(self.location):
            return 0 if (table := self.table(name)) is None else int(table.count_rows(where))

    def _made(self, name: str, rows: Sequence[Row]) -> tuple[Any, Any]:
        columns = _COLUMNS.get(name) or {
            **{"camera": _TEXT, "segment": _WHOLE, "time_ns": _WHOLE, "file": _TEXT},
            "vector": pa.list_(pa.float16(), len(rows[0]["vector"])),
            "geometry": _TEXT,
        }
        schema = pa.schema(columns)
        if self.table(name) is None:
            self._tables[name] = self._database.create_table(name, schema=schema, exist_ok=True)
        if "geometry" in columns and not self.present(name, ["geometry"]):
            self._tables[name].add_columns(schema.field("geometry"))
        return self._tables[name], pa.Table.from_pylist(list(rows), schema)

    def add(self, name: str, rows: Sequence[Row], replacing: str | None = None) -> None:
        """In one step. `replacing` is a column: rows that have one of these values there give way."""
        if not rows:
            return
        with storage(self.location):
            table, data = self._made(name, rows)
            if replacing:
                table.merge_insert(replacing).when_matched_update_all().when_not_matched_insert_all().execute(data)
            else:
                table.add(data)
        self.sync(name)

    def update(self, name: str, where: str, values: Row) -> None:
        with storage(self.location):
            if (table := self.table(name)) is not None:
                table.update(where, values)
        self.sync(name)

    def delete(self, name: str, where: str) -> None:
        if self.count(name, where):
            with storage(self.location):
                self.table(name).delete(where)
            self.sync(name)
