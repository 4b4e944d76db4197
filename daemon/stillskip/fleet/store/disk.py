"""A member's own copy of the documents, and what it must remember across a restart."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stillskip.errors import StillskipError

FILE_NAME = "fleet.db"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (scope TEXT, key TEXT, revision INTEGER, text TEXT, PRIMARY KEY (scope, key));
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = 1;
"""
_KEEP_THE_LATER = """
INSERT INTO documents VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET revision = excluded.revision, text = excluded.text
WHERE excluded.revision > revision
"""


class DiskDocuments:
    """The documents on a daemon's disk, in SQLite.

    Daemons may share a state folder, so documents are kept by `scope`.
    """

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.path, self.read_only = folder / FILE_NAME, read_only

    @contextmanager
    def _open(self, writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            if writing:
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path, timeout=5)) as database, database:
                if writing and not database.execute("PRAGMA user_version").fetchone()[0]:
                    database.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
                yield database
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            what = "save the change in" if writing else "read the saved cameras in"
            raise StillskipError(f"cannot {what} {self.path}: {cause}") from None

    def _select(self, query: str, value: str) -> list[Any]:
        if not os.path.isfile(self.path) or not self.path.stat().st_size:
            return []
        with self._open(writing=False) as database:
            return database.execute(query, [value]).fetchall()

    def documents(self, scope: str) -> dict[str, str]:
        return dict(self._select("SELECT key, text FROM documents WHERE scope = ?", scope))

    def write(self, rows: list[tuple[str, str, int, str]]) -> None:
        """Of scope, key, revision and text."""
        if rows and not self.read_only:
            with self._open(writing=True) as database:
                database.executemany(_KEEP_THE_LATER, rows)

    def recall(self, name: str) -> Any:
        rows = self._select("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def remember(self, name: str, value: Any) -> None:
        if not self.read_only:
            with self._open(writing=True) as database:
                database.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])
