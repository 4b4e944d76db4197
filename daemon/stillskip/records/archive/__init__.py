"""The archive's format, and reading it. `stillskip.archive` writes it; docs/archive.md describes it."""

import os
from pathlib import Path

from blake3 import blake3

MARKER = "archive.json"


def is_archive(location: str | os.PathLike[str]) -> bool:
    return str(location).startswith("s3://") or Path(location, MARKER).expanduser().is_file()


def whole_location(location: str | os.PathLike[str]) -> str:
    text = str(location)
    return text.rstrip("/") if text.startswith("s3://") else str(Path(text).expanduser().resolve())


def archive_name(location: str | None) -> str | None:
    """What the processes that share it call it in Redis."""
    return blake3(whole_location(location).encode()).hexdigest(6) if location else None
