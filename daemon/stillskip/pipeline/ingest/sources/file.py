"""Reads a file, folder or URL once, until it ends or fails. The calling thread opens, reads and closes a container:
closing it from another one crashes FFmpeg.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import av.container

from stillskip.config import Camera
from stillskip.errors import SourceError, TransportRefused
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources import recordings
from stillskip.pipeline.ingest.sources.demux import Reading
from stillskip.pipeline.ingest.sources.ffmpeg import open_file, open_stream
from stillskip.pipeline.ingest.sources.ffmpeg_log import FfmpegLog, ffmpeg_log
from stillskip.pipeline.ingest.sources.tracks import video_tracks

Opener = Callable[[int | None], AbstractContextManager[av.container.InputContainer]]
"""Takes the GPU to decode on."""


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


def read(feed: Feed, opener: Opener, recording: bool = False, said: FfmpegLog | None = None) -> None:
    opened_s = time.monotonic()
    with opener(feed.nvdec.gpu_to_open()) as container:
        reading = Reading(container, feed, recording, said, opened_s)
        if reading.stream.width and reading.stream.height:
            feed.coded_size = reading.stream.width, reading.stream.height
        feed.duration_s = (container.duration or 0) / av.time_base
        reading.run()
        if not feed.camera.live and not feed.stopping.is_set():
            feed.file_ended(reading.missing_s)


def _read_rtsp(feed: Feed) -> None:
    camera = feed.camera
    with ffmpeg_log() as said:
        try:
            read(feed, lambda gpu: open_stream(camera, gpu, feed.transport, said), said=said)
            return
        except TransportRefused:
            if camera.kind == "rtsps" and feed.transport == "tcp":
                raise SourceError("the camera refuses video over TCP, and over UDP it would not be encrypted") from None
        refused, feed.transport = feed.transport, "udp" if feed.transport == "tcp" else "tcp"
        try:
            pictured_ns = feed.last_ns
            read(feed, lambda gpu: open_stream(camera, gpu, feed.transport, said), said=said)
        except SourceError as error:
            if feed.last_ns != pictured_ns:
                raise
            other, feed.transport = feed.transport, refused
            raise SourceError(f"the camera refuses transport {refused}, and {other} failed too: {error}") from None


def pull(feed: Feed) -> None:
    """Returns at the end of the stream, or when the feed is stopping."""
    camera = feed.camera
    if camera.kind in ("http", "https"):
        from stillskip.pipeline.ingest.sources.http import (
            read_web,
        )  # the HTTP client is loaded only when a camera needs it

        read_web(feed)
    elif camera.kind in ("rtsp", "rtsps"):
        _read_rtsp(feed)
    elif camera.live:
        read(feed, lambda gpu: open_stream(camera, gpu))
    elif recordings.is_several(camera.path):
        recordings.read(feed)
    else:
        read(feed, lambda gpu: open_file(camera, camera.path, gpu))
