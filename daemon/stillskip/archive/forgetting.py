"""Deletes what is stored of a camera's past, in Redis and in the archive. Its settings stay, and it goes on."""

import time

from stillskip.archive.library import Library
from stillskip.errors import NotFound
from stillskip.incidents.incident import Wanted
from stillskip.records.keys import key

_WAIT_S = 90.0
# Keys: state, the two lists of sizes, and then streams. Those keep their last ids, which the daemon counts on.
_EMPTY = """#!lua flags=allow-oom
if redis.call('DEL', KEYS[2]) == 1 then redis.call('HSET', KEYS[1], 'bytes', 0) end
if redis.call('DEL', KEYS[3]) == 1 then redis.call('HSET', KEYS[1], 'picture_bytes', 0) end
for n = 4, #KEYS do redis.call('XTRIM', KEYS[n], 'MAXLEN', 0) end
"""
_PARTS = ("state", "sizes", "picture_sizes", "clips", "pictures", "glimpses", "alerts", "captions")


def _in_redis(library: Library, camera: str) -> None:
    store, register = library.redis, library.register
    with store.connection.use() as client:
        scores = [name.decode() for name in client.hgetall(key(camera, "states")) if name.startswith(b"scores:")]
    store.connection.run(_EMPTY, [key(camera, part) for part in (*_PARTS, *scores)])
    while incidents := register.book.page(Wanted(camera, limit=200)):
        for incident in incidents:
            register.book.remove(incident.id)


def _in_archive(library: Library, camera: str) -> None:
    from stillskip.archive.gathering import Position
    from stillskip.archive.locks import TIDYING, locked
    from stillskip.archive.tidying import EMPTY, Tidier
    from stillskip.archive.writing import camera_folder, position_of
    from stillskip.records.archive.tables import quoted

    archive, connection = library.register.archive, library.redis.connection
    assert archive is not None
    with locked(connection, archive.location, camera, _WAIT_S), locked(connection, archive.location, TIDYING, _WAIT_S):
        _in_redis(library, camera)
        archive.files.remove(camera_folder(camera))
        where = f"camera = {quoted(camera)}"
        for table in ("moments", "episodes", "incidents"):
            archive.delete(table, where)
        extent, number = library.redis.extent(camera), position_of(archive, camera).segment + 1
        position = Position(number, extent.began_ns, extent.last_record, event=extent.last_event or "0-0")
        row = {"camera": camera, "segment": number, "since_ns": 0, "until_ns": 0, "written_ns": time.time_ns()}
        archive.add("segments", [row | EMPTY | {"position": position.dump()}])
        archive.delete("segments", f"{where} AND segment < {number}")
        Tidier(archive, library.settings).compact(thoroughly=True)


def forget(library: Library, camera: str) -> list[str]:
    """With the zones that its settings have. Returns the names."""
    zones = library.register.fleet.layers(camera).settings().get("zones", ())
    names = [name for name in library.reader.cameras() if name in (camera, *(f"{camera}.{zone}" for zone in zones))]
    if camera not in names:
        raise NotFound(f"nothing is stored for camera {camera}")
    for name in names:
        (_in_redis if library.register.archive is None else _in_archive)(library, name)
    return names
