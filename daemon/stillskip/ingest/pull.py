"""Reads a file or URL once, until it ends or fails. The calling thread opens, reads and closes the container:
closing it from another one crashes FFmpeg.
"""

import time

import av
import av.container
import av.stream

from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.ingest.decoding import Decoding
from stillskip.ingest.feed import Feed
from stillskip.ingest.opening import explain, open_source
from stillskip.ingest.picture import check_frame_size

# These carry no clock, and FFmpeg makes up 25 frames a second.
_CLOCKLESS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


def _video_stream(container: av.container.InputContainer) -> av.VideoStream:
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams or container.format.name == "tty":
        raise SourceError("it has no video stream")
    if streams[0].codec_context is None:
        raise SourceError("its video codec is not one that FFmpeg can decode")
    check_frame_size(streams[0].width, streams[0].height)
    return streams[0]


def check_file(camera: Camera) -> str | None:
    """Why the file cannot be read, if its header shows that already."""
    try:
        with open_source(camera) as container:
            _video_stream(container)
    except SourceError as error:
        return f"cannot read {camera.shown_source}: {error}"
    return None


def pull(feed: Feed) -> None:
    """Returns at the end of the stream, or when the feed is stopping."""
    with open_source(feed.camera, feed.gpu) as container:
        try:
            _read(container, feed)
            return
        except (av.FFmpegError, OSError) as error:
            problem = explain(error, feed.camera)
    raise SourceError(problem)  # outside the handler: the original names the URL


def _read(container: av.container.InputContainer, feed: Feed) -> None:
    camera, stream = feed.camera, _video_stream(container)
    decoding = Decoding(stream.codec_context, feed)
    kind = container.format.name
    feed.timeline.bursty = kind == "hls"
    feed.health.duration_s = (container.duration or 0) / av.time_base
    clockless = camera.live and kind in _CLOCKLESS
    # A recording behind a URL arrives as fast as the network allows, and is played at its own speed.
    paced = camera.live and "rtsp" not in kind and bool(container.duration)
    silence_s = camera.timeout * (2 if "rtsp" in kind else 6)
    started = heard = time.monotonic()
    first_pts, reached_s = None, 0.0
    # Every stream is read: FFmpeg's timer restarts on audio that it drops, and would never notice lost video.
    for packet in container.demux():
        if feed.stopping.is_set():
            return
        if packet.stream is not stream:
            if camera.live and time.monotonic() - heard > silence_s:
                raise SourceError("it sends audio or data, but no video")
            continue
        heard = time.monotonic()
        for frame in decoding.decode(packet):
            pts = None if clockless else frame.time
            if pts is None and camera.live and not clockless and decoding.pictures == 1:
                pts = 0.0  # RTSP's first frame has no timestamp, and its clock starts there
            duration_s = float((frame.duration or 0) * (frame.time_base or 0)) or 1 / float(stream.guessed_rate or 25)
            first_pts = pts if first_pts is None else first_pts
            reached_s = (pts or 0) - (first_pts or 0) + duration_s
            if paced:
                feed.stopping.wait(min(5, started + reached_s - time.monotonic()))
            realtime_us = container.start_time_realtime if "rtsp" in kind else None
            aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
            feed.picture(frame, pts, duration_s, aspect, realtime_us * 1000 if realtime_us else None)
    if not decoding.pictures:
        raise SourceError("no frame of it could be decoded")
    if not camera.live:
        expected_s = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0
        cut_short = "mp4" in kind and not camera.keyframes_only and reached_s < expected_s - 1
        if decoding.errors or cut_short:
            feed.damaged(decoding.errors, expected_s - reached_s if cut_short else 0)
