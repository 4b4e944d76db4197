"""An incident's own video as it is served: from Redis or the archive, in parts, and under the masks as they are now."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from stillskip.fleet.store import Masks
from stillskip.incidents.incident import Incident, incident_file
from stillskip.records.videos import Video, VideoStore, is_growing
from stillskip.regions import Region

if TYPE_CHECKING:
    from stillskip.records.archive.tables import Archive

ReadRange = Callable[[int, int], bytes | None]
"""From a byte up to another. None if the file has gone meanwhile."""
_REMASKED_KEPT = 4
_remasked: dict[object, bytes | None] = {}  # a player asks for many parts of what takes seconds to make
_remasking = threading.Lock()


@dataclass(frozen=True)
class Clip:
    """An MP4 that can be read in parts. Two of one `series` begin with the same bytes, and differ only in size."""

    series: str
    size: int
    read: ReadRange

    @classmethod
    def of(cls, data: bytes) -> "Clip":
        return cls(blake3(data).hexdigest(8), len(data), lambda start, end: data[start:end])


@dataclass(frozen=True)
class StoredVideo:
    """A video, and the way to its bytes."""

    video: Video
    growing: bool
    read: ReadRange

    def shown(self) -> dict[str, Any]:
        video = self.video
        return {"since_ns": video.since_ns, "until_ns": video.until_ns, "bytes": video.bytes, "growing": self.growing}

    def _blacked_out(self, size: int, regions: tuple[Region, ...]) -> bytes | None:
        from stillskip.incidents.clips import blacked_out

        with _remasking:
            if (key := (self.video.maker, size, regions)) not in _remasked:
                _remasked[key] = (data := self.read(0, size)) and blacked_out(data, regions)
                for oldest in list(_remasked)[:-_REMASKED_KEPT]:
                    del _remasked[oldest]
            return _remasked[key]

    def clip(self, masks: Masks, most_bytes: int | None) -> Clip | None:
        """None if it must be withheld."""
        video, size = self.video, 0
        for part_size in video.sizes:
            if size and size + part_size > (most_bytes or video.bytes):
                break
            size += part_size
        if (regions := masks.to_black_out(video.camera, video.since_ns, video.geometry)) is None:
            return None
        if not regions:
            return Clip(video.maker, size, self.read)
        return Clip.of(data) if (data := self._blacked_out(size, regions)) else None


def stored_video(store: VideoStore, archive: "Archive | None", incident: Incident) -> StoredVideo | None:
    if found := store.get(incident.id):
        return StoredVideo(found[0], is_growing(*found), partial(store.read, found[0]))
    if archive is None or not (rows := archive.rows("videos", f"id = '{incident.id}'", ["data"])):
        return None
    file = incident_file(incident.camera, incident.id, "mp4")
    return StoredVideo(
        Video.parse(rows[0]["data"]), False, lambda start, end: archive.files.read(file, start, end - start)
    )
