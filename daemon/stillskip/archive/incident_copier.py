"""Copies incidents into the archive as they change, each with its picture, its scene and its video."""

from collections.abc import Iterator
from itertools import islice, takewhile

from stillskip.incidents import Incident, IncidentStore, incident_file, picture_name
from stillskip.records.archive.tables import Archive, Row
from stillskip.records.videos import Video, is_growing

_VIDEOS_AT_ONCE = 4  # then the archiver sees to its disk's room again


def incident_row(incident: Incident, size: int) -> Row:
    row = {key: getattr(incident, key) for key in ("id", "camera", "time_ns", "changed_us", "words")}
    return row | {"bytes": size, "state": incident.states[0], "data": incident.dump()}


class IncidentCopier:
    """The copier of incidents from Redis to the archive, which remembers how far it has got."""

    def __init__(self, archive: Archive, incident_store: IncidentStore) -> None:
        self._archive, self._incident_store = archive, incident_store
        self._reached_us = self._video_reached_us = 0

    def behind(self) -> bool:
        return bool(self._incident_store.changed_after(self._reached_us) or next(self._finished_videos(), None))

    def _finished_videos(self) -> Iterator[tuple[Video, int]]:
        """The next few, each with the time of its last write."""
        videos = self._incident_store.videos
        found = filter(None, map(videos.get, videos.written_after(self._video_reached_us)))
        return takewhile(lambda each: not is_growing(*each), found)

    def _copy_videos(self) -> None:
        for row in self._archive.rows("videos", "true", ["written_us"], [("written_us", "desc")], limit=1):
            self._video_reached_us = max(self._video_reached_us, row["written_us"])
        for video, written_us in islice(self._finished_videos(), _VIDEOS_AT_ONCE):
            if data := self._incident_store.videos.read(video, 0, video.bytes):
                self._archive.files.write(incident_file(video.camera, video.incident, "mp4"), data)
                row = {"id": video.incident, "camera": video.camera, "written_us": written_us, "bytes": len(data)}
                self._archive.add("videos", [row | {"data": video.dump()}], replacing="id")
            self._video_reached_us = written_us

    def _row(self, incident: Incident) -> Row:
        size, files = 0, self._archive.files
        for kind, name in (("jpg", picture_name(incident.source, incident.time_ns)), ("scene", f"scene {incident.id}")):
            stored = files.read(file := incident_file(incident.camera, incident.id, kind))
            if stored is None and (stored := self._incident_store.kept(name)):
                files.write(file, stored)
            size += len(stored or b"")
        return incident_row(incident, size)

    def copy(self) -> None:
        """Under the lock. Another archiver may have got further."""
        for row in self._archive.rows("incidents", "true", ["changed_us"], [("changed_us", "desc")], limit=1):
            self._reached_us = max(self._reached_us, row["changed_us"])
        while incidents := self._incident_store.changed_after(self._reached_us):
            self._archive.add("incidents", list(map(self._row, incidents)), replacing="id")
            self._reached_us = incidents[-1].changed_us
        self._copy_videos()
