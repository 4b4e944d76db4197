"""What it takes for an archive in a folder to outlast a power cut. Lance itself syncs nothing."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

_VERSIONS_TRIED = 64


def sync_paths(paths: Iterable[Path | str]) -> None:
    """Files, or the lists of folders. Another process may have removed some."""
    for path in paths:
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class TableFolder:
    """One table's folder. Lance adds files to it, and changes none but a hint that it can do without."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._synced: set[str] = set()

    def sync(self) -> None:
        """What is new. The manifests come last, as they name the rest."""
        present = {os.path.join(folder, name) for folder, _, names in os.walk(self._path) for name in names}
        new = sorted(present - self._synced, key=lambda path: path.endswith(".manifest"))
        folders = {Path(path).parent for path in new}
        sync_paths([*new, *folders, *{each.parent for each in folders}, *self._path.parents[:2]] if new else [])
        self._synced = present

    def roll_back(self, is_readable: Callable[[], bool]) -> int:
        """Sets aside its newest versions until one can be read, and returns how many. If none can, all stay."""
        versions = self._path / "_versions"
        newest_first = sorted(versions.glob("*.manifest"))  # their names count down
        for count, manifest in enumerate(newest_first[:_VERSIONS_TRIED], 1):
            was_empty = not manifest.stat().st_size
            manifest.rename(manifest.with_suffix(".damaged"))
            (versions / "latest_version_hint.json").unlink(missing_ok=True)
            if is_readable() if count < len(newest_first) else was_empty:
                for each in newest_first[:count]:
                    each.with_suffix(".damaged").rename(self._path.parent / f"{self._path.stem}-{each.stem}.damaged")
                sync_paths([versions])
                return count
        for manifest in newest_first[:_VERSIONS_TRIED]:
            manifest.with_suffix(".damaged").rename(manifest)
        return 0
