"""The source for a webcam on this machine, through Video4Linux."""

from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import open_target


def read_webcam(feed: Feed) -> None:
    read_container(feed, lambda gpu: open_target(feed.camera, str(feed.camera.path), gpu, {}, format="v4l2"))
