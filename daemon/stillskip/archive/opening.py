"""Opens the archive for an archiver: it makes a first one, mends one after a power cut, and misses one that is gone."""

import errno
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from stillskip.archive.embedder import Embedder
from stillskip.coord import Connection, common_key
from stillskip.errors import ArchiveError
from stillskip.records.archive import MARKER, archive_name, whole_location
from stillskip.records.archive.files import Files
from stillskip.records.archive.tables import Archive
from stillskip.runtime import log

_KNOWN = common_key("archives", "known")


def _check_hard_links(location: str) -> None:
    """Lance commits each write by making one."""
    if not Files(location).local:
        return
    with suppress(OSError):  # a disk that is full or read-only is told of when the archive is written
        Path(location).mkdir(parents=True, exist_ok=True, mode=0o750)
        with tempfile.TemporaryDirectory(dir=location) as folder:
            (original := Path(folder, "original")).touch()
            try:
                os.link(original, Path(folder, "link"))
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK):
                    raise
                cure = "use one such as ext4, XFS or NFS, or a bucket"
                raise ArchiveError(f"the archive at {location} needs a file system with hard links; {cure}") from None


def open_archive(connection: Connection, location: str, embedder: Embedder, search_model: str, anew: bool) -> Archive:
    """With `anew`, one that has vanished is begun again."""
    name, location = archive_name(location), whole_location(location)
    if Files(location).read(MARKER) is None:
        with connection.use() as client:
            was_there = str(name).encode() in client.smembers(_KNOWN)
        if was_there and not anew:
            raise ArchiveError(
                f"the archive at {location} has vanished; mount or restore it, or begin again: stillskip archive --new"
            )
        embedder.fetch()  # an archive keeps its first model, so that had better be one
    _check_hard_links(location)
    archive = Archive(location, search_model)
    for table, versions in archive.repair().items():
        log.warning("a table was damaged, and goes on from its last whole version", table=table, lost=versions)
    with connection.use() as client:
        client.sadd(_KNOWN, name)
    return archive
