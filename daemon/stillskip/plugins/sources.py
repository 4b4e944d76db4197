"""What a plug-in needs to add a source."""

from typing import Any

from stillskip.errors import LoginRefused, SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import read_container
from stillskip.pipeline.ingest.sources.ffmpeg import network_options, open_target

__all__ = ["Feed", "LoginRefused", "SourceError", "read_stream"]


def read_stream(feed: Feed, target: Any, protocols: str = "") -> None:
    """Decodes a URL that FFmpeg can open, or an object with `read`, until it ends or fails.

    `protocols` are those that FFmpeg may use for it, separated by commas.
    """
    options = network_options(feed.camera, protocols, tls="tls" in protocols.split(","))
    read_container(feed, lambda gpu: open_target(feed.camera, target, gpu, options))
