"""The source for RTMP servers."""

from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import network_options, open_target


def read_rtmp(feed: Feed) -> None:
    camera, secure = feed.camera, feed.camera.kind == "rtmps"
    chosen = network_options(camera, "rtmps,tcp,tls" if secure else "rtmp,tcp", tls=secure)
    read_container(feed, lambda gpu: open_target(camera, camera.url().reveal(), gpu, chosen))
