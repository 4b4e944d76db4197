"""The archive's files, in a folder or on S3. None is changed once a table names it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from stillskip.errors import ArchiveError
from stillskip.records.archive.durability import sync_paths
from stillskip.redact import scrub_reply


@contextmanager
def storage(location: str) -> Iterator[None]:
    """Lance and Arrow raise whatever their layers do."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        cause = "No space left on device" if "No space left" in cause else scrub_reply(cause)
        raise ArchiveError(f"cannot use the archive {location}: {cause}") from None


class Files:
    """The file system under an archive."""

    def __init__(self, location: str) -> None:
        self.location, self.local = location, not location.startswith("s3://")
        self._root = location.removeprefix("s3://")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        with storage(location):
            self._system = (
                fs.LocalFileSystem() if self.local else fs.S3FileSystem(region=region, endpoint_override=endpoint)
            )

    def address(self, name: str) -> str:
        return f"{self.location}/{name}"

    def write(self, name: str, data: bytes) -> None:
        """Whole or not at all, and on the disk when this returns."""
        path = f"{self._root}/{name}"
        with storage(self.location):
            if not self.local:
                with self._system.open_output_stream(path, compression=None) as stream:
                    stream.write(data)
                return
            Path(self._root).mkdir(parents=True, exist_ok=True, mode=0o750)
            new_folders = [folder for folder in Path(path).parents if not folder.exists()]
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            draft = Path(f"{path}.{os.getpid()}.tmp")
            try:
                draft.write_bytes(data)
                sync_paths([draft])
                draft.replace(path)
                sync_paths(each.parent for each in (Path(path), *new_folders))
            finally:
                draft.unlink(missing_ok=True)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        """None if it has been removed."""
        path = f"{self._root}/{name}"
        with storage(self.location), suppress(FileNotFoundError), self._system.open_input_file(path) as file:
            return bytes(file.read() if size is None else file.read_at(size, offset))
        return None

    def _listed(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        with storage(self.location):
            return list(self._system.get_file_info(fs.FileSelector(f"{self._root}/{folder}", True, recursive)))

    def names(self, folder: str) -> list[str]:
        return [each.base_name for each in self._listed(folder, recursive=False)]

    def size(self, folder: str) -> int:
        return sum(each.size or 0 for each in self._listed(folder, recursive=True))

    def remove(self, name: str) -> None:
        """A file, or a folder with all in it."""
        path = f"{self._root}/{name}"
        with storage(self.location), suppress(FileNotFoundError):
            if (kind := self._system.get_file_info(path).type) == fs.FileType.Directory:
                self._system.delete_dir(path)
            elif kind == fs.FileType.File:
                self._system.delete_file(path)
