"""Deletes what is stored of a camera's past, in Redis, the archive and the broker. Its settings stay."""

import time
from contextlib import suppress
from dataclasses import replace

from stillskip.archive.library import Library
from stillskip.config import zone_camera
from stillskip.coord import CAMERAS, key
from stillskip.errors import NotFound, StillskipError
from stillskip.fleet.store import Draft
from stillskip.fleet.store.documents import FORGOTTEN
from stillskip.incidents import Incident, IncidentQuery, picture_name
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.records import parse_geometry
from stillskip.runtime import wait_while

_WAIT_S, _LAST_CLIP_S = 90.0, 5.0
# Keys: state, the two lists of sizes, and then streams. Those keep their last ids, which the daemon counts on.
_EMPTY = """#!lua flags=allow-oom
if redis.call('DEL', KEYS[2]) == 1 then redis.call('HSET', KEYS[1], 'bytes', 0) end
if redis.call('DEL', KEYS[3]) == 1 then redis.call('HSET', KEYS[1], 'picture_bytes', 0) end
for n = 4, #KEYS do redis.call('XTRIM', KEYS[n], 'MAXLEN', 0) end
"""
_PARTS = ("state", "sizes", "picture_sizes", "clips", "pictures", "glimpses", "alerts", "captions")


def _in_redis(library: Library, camera: str) -> None:
    store = library.redis
    with store.connection.use() as client:
        scores = [name.decode() for name in client.hgetall(key(camera, "states")) if name.startswith(b"scores:")]
    store.connection.run(_EMPTY, [key(camera, part) for part in (*_PARTS, *scores)])


def _in_archive(library: Library, camera: str) -> None:
    from stillskip.archive.retention import EMPTY, Retention
    from stillskip.archive.segmenter import Position
    from stillskip.archive.writer import SHARED_PARTS, camera_folder, locked, position_of
    from stillskip.records.archive.tables import quoted

    archive, connection = library.incidents.archive, library.redis.connection
    assert archive is not None
    with (
        locked(connection, archive.location, camera, _WAIT_S),
        locked(connection, archive.location, SHARED_PARTS, _WAIT_S),
    ):
        _in_redis(library, camera)
        archive.files.remove(camera_folder(camera))
        where = f"camera = {quoted(camera)}"
        for table in ("moments", "episodes", "incidents", "videos"):
            archive.delete(table, where)
        retention, parent = Retention(archive, library.settings), camera.rpartition(".")[0]
        of_parent = archive.rows("incidents", f"camera = {quoted(parent)}", ["id", "camera", "data"])  # if it is a zone
        retention.drop_incidents([row for row in of_parent if Incident.parse(row["data"]).source == camera])
        extent, number = library.redis.extent(camera), position_of(archive, camera).segment + 1
        position = Position(number, extent.began_ns, extent.last_record, event=extent.last_event or "0-0")
        row = {"camera": camera, "segment": number, "since_ns": 0, "until_ns": 0, "written_ns": time.time_ns()}
        archive.add("segments", [row | EMPTY | {"position": position.dump()}])
        archive.delete("segments", f"{where} AND segment < {number}")
        retention.compact(thoroughly=True)


def camera_of_source(library: Library, name: str) -> str:
    """The camera that it is a zone of, or else itself. A name such as `gate.2` may be either."""
    fleet, (parent, _, zone) = library.incidents.fleet, name.rpartition(".")
    if not parent or name in fleet.names:
        return name
    if zone in (fleet.layers(parent).settings().get("zones") or ()):
        return parent
    if (record := library.reader.latest(name)) and (geometry := parse_geometry(record.meta.get("geometry"))):
        return geometry.camera
    return name if fleet.has_had(name) else parent


def _with_zones(library: Library, camera: str) -> list[str]:
    """Those that have a past. The zones need not be in its settings any more."""
    alike = [name for name in library.reader.cameras() if camera in (name, name.rpartition(".")[0])]
    return [name for name in alike if name == camera or camera_of_source(library, name) == camera]


def _in_incident_store(library: Library, camera: str, names: list[str]) -> None:
    """A zone's incidents are filed under its camera."""
    incident_store = library.incidents.store
    for parent in filter(None, (camera, camera.rpartition(".")[0])):
        wanted = IncidentQuery(parent, limit=200)
        while incidents := incident_store.page(wanted):
            for incident in incidents:
                if parent == camera or incident.source in names:
                    incident_store.remove(incident.id)
            wanted = replace(wanted, before=(incidents[-1].time_ns, incidents[-1].id))
        for mark in library.incidents.taught(parent).marks:  # that of a missed moment has a picture, and no incident
            if (source := zone_camera(parent, mark.zone)) in (camera, *names):
                incident_store.discard(picture_name(source, mark.time_ns))


def _unlist(library: Library, name: str) -> None:
    """A daemon lists it again when it starts it."""
    with library.redis.connection.use() as client:
        client.xtrim(key(name, "events"), maxlen=0, approximate=False)
        client.srem(CAMERAS, name)


def _on_broker(library: Library, camera: str) -> None:
    """A worker does so too, where only its settings name the broker."""
    fleet, parent = library.incidents.fleet, camera.rpartition(".")[0]

    def note(draft: Draft) -> None:
        for name in (camera, parent) if parent in fleet.names else (camera,):  # a zone's topics are its camera's
            draft.set(name, FORGOTTEN, {"time_ns": time.time_ns()})

    fleet.annotate(note)
    if broker := SinkFactory(library.settings).broker:
        from stillskip.notify.sinks.mqtt import clear_retained

        if failure := clear_retained(broker, camera):
            raise StillskipError(
                f"the history is deleted, but not the last pictures on {broker.shown}: {failure.problem}"
            )


def forget(library: Library, camera: str) -> list[str]:
    """With all the zones that it ever had. Returns the names."""
    fleet = library.incidents.fleet
    fleet.sync()
    if not (names := _with_zones(library, camera)) and FORGOTTEN not in fleet.documents.get(camera, {}):
        raise NotFound(f"nothing is stored for camera {camera}")
    if camera in fleet.documents and camera not in fleet.names:  # it was removed, and may still be sending its last
        wait_while(lambda: any(library.redis.extent(name).leased for name in names), _LAST_CLIP_S)
    _in_incident_store(library, camera, names)
    for name in dict.fromkeys([camera, *names]):
        (_in_redis if library.incidents.archive is None else _in_archive)(library, name)
        if not fleet.is_active(name) and not library.redis.extent(name).leased:
            _unlist(library, name)
    with suppress(StillskipError), library.redis.connection.use() as client:
        if client.info("persistence").get("aof_enabled"):  # its log on disk has all that was ever written
            client.bgrewriteaof()
    _on_broker(library, camera)
    return names
