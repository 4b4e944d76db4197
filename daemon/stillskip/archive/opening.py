"""Opens the archive for an archiver: it makes a first one, mends one after a power cut, and misses one that is gone."""

from stillskip.archive.embedder import Embedder
from stillskip.coord import Connection, common_key
from stillskip.errors import ArchiveError
from stillskip.records.archive import MARKER, archive_name, whole_location
from stillskip.records.archive.files import Files
from stillskip.records.archive.tables import Archive
from stillskip.runtime import log

_KNOWN = common_key("archives", "known")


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
    archive = Archive(location, search_model)
    for table, versions in archive.repair().items():
        log.warning("a table was damaged, and goes on from its last whole version", table=table, lost=versions)
    with connection.use() as client:
        client.sadd(_KNOWN, name)
    return archive
