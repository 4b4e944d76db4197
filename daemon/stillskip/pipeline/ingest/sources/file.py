"""The source for a file, or for a folder or glob of recordings."""

from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources import recordings
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import open_file
from stillskip.pipeline.ingest.sources.tracks import video_tracks


def check_file(camera: Camera) -> str | None:
    """Why the file cannot be read, if its header shows that already."""
    try:
        if recordings.is_several(camera.path):
            recordings.listed(camera.path)
        else:
            with open_file(camera, camera.path) as container:
                video_tracks(container, camera)
    except SourceError as error:
        return f"cannot read {camera.shown_source}: {error}"
    return None


def read_file(feed: Feed) -> None:
    camera = feed.camera
    if recordings.is_several(camera.path):
        recordings.read(feed)
    else:
        read_container(feed, lambda gpu: open_file(camera, camera.path, gpu))
