"""Packets to frames, for any source: the keyframe gate, decoder errors, and the no-picture deadline."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av

from stillskip.errors import SourceError
from stillskip.ingest.feed import Feed, Frame
from stillskip.ingest.opening import DECODER_OPTIONS
from stillskip.ingest.timeline import Arrival


@dataclass(frozen=True)
class Clock:
    """How a stream tells the time."""

    time_base: Fraction | None  # None if its timestamps mean nothing
    frame_s: float = 0.04  # for a frame that gives no duration

    def seconds(self, ticks: int | None) -> float | None:
        if ticks is None or self.time_base is None:
            return None
        return ticks * self.time_base.numerator / self.time_base.denominator

    def duration_s(self, ticks: int | None) -> float:
        return self.seconds(ticks) or self.frame_s


class Decoding:
    def __init__(self, codec: av.VideoCodecContext, clock: Clock, feed: Feed) -> None:
        self._codec, self._clock, self._feed = codec, clock, feed
        codec.thread_count = 1  # cameras are the parallelism; more threads would only fight the tower's
        codec.options = DECODER_OPTIONS | codec.options
        if feed.camera.keyframes_only:
            codec.skip_frame = "NONKEY"
        self._synced = False
        self._pictured_at = time.monotonic()
        self.pictures = self.errors = 0
        feed.codec = codec.name

    @property
    def wants_keyframe(self) -> bool:
        """For a sender that makes them only on request."""
        return False

    def frames(self, packet: av.Packet, arrival: Arrival) -> Iterator[Frame]:
        """Give each to the feed before asking for the next."""
        yield from self._decode(packet, arrival)
        camera = self._feed.camera
        if camera.live and time.monotonic() - self._pictured_at > camera.frame_timeout:
            raise SourceError(f"data arrives, but gave no picture for {camera.frame_timeout:g} s (frame_timeout)")

    def remaining(self) -> Iterator[Frame]:
        """What is still held back when the stream ends or fails."""
        yield from self._drain(Arrival.now())

    def _drain(self, arrival: Arrival, late: bool = False) -> list[Frame]:
        """Empties the decoder, which can then start again at any keyframe."""
        frames = self._decode(None, arrival, late)
        self._codec.flush_buffers()
        return frames

    def _decode(self, packet: av.Packet | None, arrival: Arrival, late: bool = False) -> list[Frame]:
        try:
            with self._feed.sink.turn():
                decoded = self._codec.decode(packet)
        except av.FFmpegError:  # usual when joining between keyframes, or after packet loss
            self.errors += 1
            return []
        frames, clock = [], self._clock
        for each in decoded:
            if each.is_corrupt or not self._accepts(each):
                continue
            pts = clock.seconds(each.pts)
            if pts is None and clock.time_base and self._feed.camera.live and not self.pictures:
                pts = 0.0  # RTSP's first frame has no timestamp, and its clock starts there
            frames.append(Frame(each, pts, clock.duration_s(each.duration), arrival, late=late))
            self.pictures += 1
            self._pictured_at = time.monotonic()
        return frames

    def _accepts(self, frame: av.VideoFrame) -> bool:
        # Before its first keyframe the H.265 decoder can give grey guesses. The others give nothing.
        self._synced |= bool(frame.key_frame) or self._codec.name != "hevc"
        return self._synced
