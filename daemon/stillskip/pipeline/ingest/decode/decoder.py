"""Packets to frames, for any source: the keyframe gate, decoder errors, and the no-picture deadline."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av

from stillskip import limits
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.decode.corruption import CorruptionFilter
from stillskip.pipeline.ingest.feed import Feed, Frame
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.ingest.video.buffer import Track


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


class PacketDecoder:
    """One stream's video decoder."""

    def __init__(self, codec: av.VideoCodecContext, clock: Clock, feed: Feed) -> None:
        self._codec, self._clock, self._feed = codec, clock, feed
        codec.thread_count = 1  # cameras are the parallelism; more threads would only fight the tower's
        # H.265 with intra refresh has only frames that its decoder calls corrupt.
        refreshed = {"flags": "+output_corrupt"} if feed.camera.live and codec.name == "hevc" else {}
        codec.options = {"max_pixels": str(limits.FRAME_PIXELS)} | refreshed | codec.options
        if feed.camera.keyframes_only:
            codec.skip_frame = "NONKEY"
        self._corruption = CorruptionFilter(codec.name) if feed.camera.live else None
        self._arrival = Arrival.now()  # the latest
        self._key_arrivals: deque[tuple[int | None, Arrival]] = deque(maxlen=8)
        self._pictured_at = time.monotonic()
        self.pictures = self.errors = 0
        feed.codec = codec.name
        feed.packets.begin(Track(codec.name, codec.extradata or b""))

    @property
    def wants_keyframe(self) -> bool:
        """For a sender that makes them only on request."""
        return False

    def frames(self, packet: av.Packet, arrival: Arrival) -> Iterator[Frame]:
        """Give each to the feed before asking for the next."""
        if self._feed.packets.wanted:
            self._keep(packet, arrival)
        return self._frames(packet, arrival)

    def _keep(self, packet: av.Packet, arrival: Arrival) -> None:
        is_timed = not self._feed.timeline.drift.wrong
        pts_s, dts_s = (self._clock.seconds(ticks) if is_timed else None for ticks in (packet.pts, packet.dts))
        self._feed.packets.add(bytes(packet), pts_s, dts_s, packet.is_keyframe, arrival)

    def _frames(self, packet: av.Packet, arrival: Arrival) -> Iterator[Frame]:
        if self._feed.camera.keyframes_only and packet.is_keyframe:  # it may be decoded several keyframes later
            self._key_arrivals.append((packet.pts, arrival))
        elif self._feed.camera.keyframes_only:
            self._feed.progress()
        yield from self._decode(packet, arrival)
        self.check_deadline()

    def check_deadline(self) -> None:
        camera = self._feed.camera
        if camera.live and time.monotonic() - self._pictured_at > camera.frame_timeout:
            raise SourceError(f"data arrives, but gave no picture for {camera.frame_timeout:g} s (frame_timeout)")

    def lose(self) -> Iterator[Frame]:
        """A packet never came, so there is no picture until the next keyframe. Gives what was held back until now."""
        if self._corruption:
            self._corruption.lose()
        return iter(())

    def remaining(self) -> Iterator[Frame]:
        """What is still held back when the stream ends or fails."""
        yield from self._drain(self._arrival)

    def _drain(self, arrival: Arrival, late: bool = False) -> list[Frame]:
        """Empties the decoder, which can then start again at any keyframe."""
        frames = self._decode(None, arrival, late)
        self._codec.flush_buffers()
        return frames

    def _decode(self, packet: av.Packet | None, arrival: Arrival, late: bool = False) -> list[Frame]:
        self._arrival = arrival
        if self._corruption and packet is not None:
            self._corruption.note(packet)
        try:
            with self._feed.nvdec.watched(), self._feed.permit():
                decoded = self._codec.decode(packet)
        except av.FFmpegError:  # usual when joining between keyframes, or after packet loss
            self.errors += 1
            self._feed.damage()
            return []
        frames, clock = [], self._clock
        for each in decoded:
            if not self._accepts(each):
                self._feed.damage()
                continue
            pts = clock.seconds(each.pts)
            own = arrival if each.pts is None else dict(self._key_arrivals).get(each.pts, arrival)
            frames.append(Frame(each, pts, clock.duration_s(each.duration), own, late=late))
            self.pictures += 1
            self._pictured_at = time.monotonic()
        return frames

    def _accepts(self, frame: av.VideoFrame) -> bool:
        return self._corruption.accepts(frame, time.monotonic()) if self._corruption else not frame.is_corrupt
