"""Reads one open container, until it ends or fails."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

import av
import av.container

from stillskip.errors import SourceError
from stillskip.pipeline.ingest.decode.decoder import Clock
from stillskip.pipeline.ingest.decode.lazy import decoder_for
from stillskip.pipeline.ingest.feed import Feed, Frame
from stillskip.pipeline.ingest.sources.ffmpeg import explain
from stillskip.pipeline.ingest.sources.ffmpeg_log import FfmpegLog
from stillskip.pipeline.ingest.sources.tracks import live_track, video_tracks
from stillskip.pipeline.ingest.timing.backlog import Arrived, with_backlog_dated
from stillskip.pipeline.ingest.timing.demux_delay import LAGGING_CODECS, without_lag
from stillskip.pipeline.ingest.timing.drift import Arrival, Promptness

# These carry no clock, and FFmpeg makes up 25 frames a second.
_CLOCKLESS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
# These state their length. That of others is an estimate from what is there.
_OF_STATED_LENGTH = {"mov", "matroska", "avi", "flv", "asf", "ivf", "mxf", "rm", "wtv"}
_CUT_SHORT_S = 0.5
_UNSTAMPED_S = 1.0  # after that, frames go by arrival
_LOST_STAMPS = 4  # in a row; after those, the camera is slower than its timeout, and frames go by arrival
_FALSE_LOSSES = 8  # some cameras number their packets with holes, which the decoder never notices


class Demuxer:
    """The reader of one container's video packets, which it passes to a decoder."""

    def __init__(
        self,
        container: av.container.InputContainer,
        feed: Feed,
        recording: bool = False,
        log: FfmpegLog | None = None,
        opened_s: float = math.inf,
    ) -> None:
        """A `recording` behind a URL arrives as fast as the network allows, and is played at its own speed.

        `opened_s` is when the opening began, on the monotonic clock.
        """
        self._container, self._feed, self._log, self._opened_s = container, feed, log, opened_s
        self._kind, camera = container.format.name, feed.camera
        self._failure: str | None = None
        self.stream, self._demuxed = live_track(video_tracks(container, camera), self._demux(), camera.live)
        self._paced = camera.live and "rtsp" not in self._kind and (recording or bool(container.duration))
        clockless = camera.live and not self._paced and self._kind in _CLOCKLESS
        self._clock = Clock(None if clockless else self.stream.time_base, 1 / float(self.stream.guessed_rate or 25))
        self._lags = "rtsp" in self._kind and self.stream.codec_context.name in LAGGING_CODECS
        self._first_pts: float | None = None
        self._stamped_s = -math.inf  # the last frame that had a timestamp, from the first
        self._ends_s: dict[int, float] = {}  # by stream
        self._packets_read = self._losses = self._lost_stamps = 0
        self.reached_s = 0.0  # the end of the last frame, from the first

    def run(self, first_pts: float | None = None) -> None:
        """With `first_pts`, timestamps are moved so as to begin there."""
        feed = self._feed
        feed.timeline.bursty = self._kind == "hls"
        decoder, arrived = decoder_for(self.stream.codec_context, self._clock, feed), self._arrived()
        if self._lags:
            arrived = without_lag(arrived, feed.camera.timeout)
        if feed.camera.live and not self._paced and not feed.timeline.bursty:
            arrived = with_backlog_dated(arrived, self._opened_s)
        for each in arrived:
            if each.after_loss:
                self._deliver(decoder.lose(), first_pts)
            self._deliver(decoder.frames(each.packet, each.arrival), first_pts)
            if self._log and self._log.take():
                self._losses = 0
        if feed.stopping.is_set():
            return
        self._deliver(decoder.remaining(), first_pts)
        if self._failure:
            raise SourceError(self._failure)
        if not decoder.pictures:
            raise SourceError("no frame of it could be decoded")

    def _arrived(self) -> Iterator[Arrived]:
        promptness = Promptness()
        for packet in promptness.timed(self._packets()):
            arrival = Arrival.now(promptness.prompt)
            yield Arrived(packet, self._clock.seconds(packet.dts), arrival, self._lost_a_packet())

    def _lost_a_packet(self) -> bool:
        if self._log is None or "RTP: missed" not in self._log.take():
            return False
        self._losses += self._feed.transport == "tcp"
        return self._losses <= _FALSE_LOSSES

    @property
    def missing_s(self) -> float:
        """Of a file that was read to its end: how much more it says that it has."""
        container, stream, kind = self._container, self.stream, self._kind.partition(",")[0]
        if kind not in _OF_STATED_LENGTH or not self._ends_s:
            return 0.0
        stated_s = self._clock.seconds(stream.duration) or 0.0
        reached_s = self._ends_s.get(stream.index, 0.0) - (self._clock.seconds(stream.start_time) or 0.0)
        if kind == "avi":  # FFmpeg scales its duration down to what is there
            stated_s = self._clock.seconds(stream.frames) or 0.0
        elif kind == "ivf":  # its header counts frames or ticks, whichever its writer thought right
            stated_s = reached_s * stream.frames / self._packets_read if stream.frames < 2**31 else 0.0
            stated_s = min(stated_s, self._clock.seconds(stream.frames) or 0.0)
        elif kind != "mov":  # the length is that of the longest track, which may be the sound
            stated_s, reached_s = (container.duration or 0) / av.time_base, max(self._ends_s.values())
        missing_s = stated_s - reached_s
        return missing_s if missing_s > max(_CUT_SHORT_S, 2 * self._clock.frame_s) else 0.0

    def _demux(self) -> Iterator[av.Packet]:
        # Every stream is read: FFmpeg's timer restarts on audio that it drops, and would never notice lost video.
        try:
            for packet in self._container.demux():
                if self._feed.stopping.is_set():
                    return
                if packet.size:  # an empty one marks the end
                    yield packet
        except (av.FFmpegError, OSError) as error:  # its own message names the URL
            self._failure = explain(error, self._feed.camera)

    def _note_end(self, packet: av.Packet) -> None:
        if (ticks := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
            end_s, index = float((ticks + (packet.duration or 0)) * packet.time_base), packet.stream.index
            self._ends_s[index] = max(end_s, self._ends_s.get(index, -math.inf))

    def _packets(self) -> Iterator[av.Packet]:
        """The video's."""
        feed, camera, live = self._feed, self._feed.camera, self._feed.camera.live
        silence_s = camera.timeout * (2 if "rtsp" in self._kind else 6)
        heard, played_from, due_s = time.monotonic(), None, 0.0
        for packet in self._demuxed:
            if not live:
                self._note_end(packet)
            if packet.stream is not self.stream:
                if live and time.monotonic() - heard > silence_s:
                    self._failure = "it sends audio or data, but no video"
                    return
                continue
            if self._paced:
                stated_s = self._clock.seconds(packet.dts)
                due_s = due_s + self._clock.frame_s if stated_s is None else stated_s
                played_from = played_from or time.monotonic() - due_s
                feed.stopping.wait(min(5, played_from + due_s - time.monotonic()))
            self._packets_read += 1
            yield packet
            heard = time.monotonic()

    def _deliver(self, frames: Iterable[Frame], first_pts: float | None) -> None:
        feed, stream = self._feed, self.stream
        for frame in frames:
            if not feed.online:
                feed.nvdec.check_size(frame.decoded)
            if self._first_pts is None:
                self._first_pts = frame.pts
            at_s = self.reached_s if frame.pts is None else frame.pts - (self._first_pts or 0)
            self.reached_s = at_s + frame.duration_s
            if frame.pts is not None:
                self._stamped_s, self._lost_stamps = at_s, 0
            elif self._lags:  # it came in a stall, and nothing says when
                self._lost_stamps += 1
                if self._lost_stamps <= _LOST_STAMPS:
                    continue
            # MPEG program streams stamp only some frames.
            elif feed.camera.live and (self._paced or at_s - self._stamped_s < _UNSTAMPED_S):
                frame = replace(frame, pts=(self._first_pts or 0) + at_s)
            if frame.seen:
                realtime_us = self._container.start_time_realtime if "rtsp" in self._kind else None
                feed.camera_ns = realtime_us * 1000 if realtime_us else None
                feed.pixel_aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
            feed.put(frame if first_pts is None else replace(frame, pts=first_pts + at_s))


Opener = Callable[[int | None], AbstractContextManager[av.container.InputContainer]]
"""Takes the GPU to decode on."""


def read_container(feed: Feed, opener: Opener, recording: bool = False, said: FfmpegLog | None = None) -> None:
    """Until it ends or fails. One thread opens, reads and closes it: closing it from another crashes FFmpeg."""
    opened_s = time.monotonic()
    with opener(feed.nvdec.gpu_to_open()) as container:
        demuxer = Demuxer(container, feed, recording, said, opened_s)
        if demuxer.stream.width and demuxer.stream.height:
            feed.coded_size = demuxer.stream.width, demuxer.stream.height
        feed.duration_s = (container.duration or 0) / av.time_base
        demuxer.run()
        if not feed.camera.live and not feed.stopping.is_set():
            feed.file_ended(demuxer.missing_s)
