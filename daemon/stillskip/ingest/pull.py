"""Reads a file or URL once, until it ends or fails. The calling thread opens, reads and closes the container:
closing it from another one crashes FFmpeg.
"""

import time
from collections.abc import Iterable, Iterator

import av
import av.container
import av.stream

from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.ingest import nvdec
from stillskip.ingest.decoding import Clock
from stillskip.ingest.feed import Feed, Frame
from stillskip.ingest.lazy import decoding_for
from stillskip.ingest.opening import explain, open_source
from stillskip.ingest.picture import check_frame_size
from stillskip.ingest.timeline import Arrival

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
    gpu = nvdec.gpu_for(feed.camera, feed.gpu, feed.coded_size)
    with open_source(feed.camera, gpu) as container:
        stream = _video_stream(container)
        if stream.width and stream.height:
            feed.coded_size = stream.width, stream.height
        if gpu is not None or nvdec.gpu_for(feed.camera, feed.gpu, feed.coded_size) is None:
            return _Reading(container, stream, feed).run()
    pull(feed)  # the decoder is chosen on opening, and only now is it known that NVDEC is the faster


class _Reading:
    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream, feed: Feed) -> None:
        self._container, self._stream, self._feed = container, stream, feed
        self._kind = kind = container.format.name
        clockless = feed.camera.live and kind in _CLOCKLESS
        self._clock = Clock(None if clockless else stream.time_base, 1 / float(stream.guessed_rate or 25))
        self._decoding = decoding_for(stream.codec_context, self._clock, feed)
        self._first_pts: float | None = None
        self._reached_s = 0.0
        self._failure: str | None = None
        feed.timeline.bursty = kind == "hls"
        feed.duration_s = (container.duration or 0) / av.time_base

    def run(self) -> None:
        feed = self._feed
        for packet in self._packets():
            self._deliver(self._decoding.frames(packet, Arrival.now()))
        if feed.stopping.is_set():
            return
        self._deliver(self._decoding.remaining())
        if self._failure:
            raise SourceError(self._failure)
        if not self._decoding.pictures:
            raise SourceError("no frame of it could be decoded")
        if not feed.camera.live:
            expected_s = self._clock.seconds(self._stream.duration) or 0
            cut_short = "mp4" in self._kind and not feed.camera.keyframes_only and self._reached_s < expected_s - 1
            if self._decoding.errors or cut_short:
                feed.damaged(self._decoding.errors, expected_s - self._reached_s if cut_short else 0)

    def _packets(self) -> Iterator[av.Packet]:
        """The video's, until the stream ends or fails."""
        feed, camera = self._feed, self._feed.camera
        # A recording behind a URL arrives as fast as the network allows, and is played at its own speed.
        paced = camera.live and "rtsp" not in self._kind and bool(self._container.duration)
        silence_s = camera.timeout * (2 if "rtsp" in self._kind else 6)
        heard, played_from, live = time.monotonic(), None, camera.live
        try:
            # Every stream is read: FFmpeg's timer restarts on audio that it drops, and would never notice lost video.
            for packet in self._container.demux():
                if feed.stopping.is_set():
                    return
                if packet.stream is not self._stream:
                    if live and time.monotonic() - heard > silence_s:
                        self._failure = "it sends audio or data, but no video"
                        return
                    continue
                if paced and (due_s := self._clock.seconds(packet.dts)) is not None:
                    played_from = played_from or time.monotonic() - due_s
                    feed.stopping.wait(min(5, played_from + due_s - time.monotonic()))
                if packet.size:  # an empty one marks the end
                    yield packet
                heard = time.monotonic()
        except (av.FFmpegError, OSError) as error:  # its own message names the URL
            self._failure = explain(error, camera)

    def _deliver(self, frames: Iterable[Frame]) -> None:
        feed, stream = self._feed, self._stream
        for frame in frames:
            if self._first_pts is None:
                self._first_pts = frame.pts
            self._reached_s = (frame.pts or 0) - (self._first_pts or 0) + frame.duration_s
            if frame.seen:
                realtime_us = self._container.start_time_realtime if "rtsp" in self._kind else None
                feed.camera_ns = realtime_us * 1000 if realtime_us else None
                feed.pixel_aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
            feed.put(frame)
