"""`decode = "lazy"`: while a scene is quiet, only keyframes are decoded, and the packets between them are held.

If the next keyframe looks the same, the first stands in for the held packets. Otherwise they are all decoded, so that
the event is seen from its first step. Either way the timeline gets every frame's time, and so samples the same ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import av
from av.video.frame import PictureType

from stillskip.pipeline.ingest.decode.decoder import Clock, PacketDecoder
from stillskip.pipeline.ingest.feed import Feed, Frame
from stillskip.pipeline.ingest.timing.drift import Arrival

QUIET_S = 1.0  # before decoding may rest
_ASKED_INTERVAL_S = 2.0
HELD_BYTES, HELD_S, HELD_PACKETS = 16 * 2**20, 30.0, 4096  # past one of these, the held packets are decoded


@dataclass
class _Interval:
    """The packets from a keyframe up to the next."""

    keyframe: Frame
    packets: list[tuple[av.Packet, Arrival]]  # the keyframe's own comes first
    times: list[tuple[float, float, Arrival]] = field(default_factory=list)  # the others' pts, duration and arrival
    size: int = 0

    def stand_ins(self) -> Iterator[Frame]:
        """In the order of display, which in an open interval begins before the keyframe."""
        unseen = [Frame(self.keyframe.decoded, *each, seen=False, late=True) for each in self.times]
        return iter(sorted([self.keyframe, *unseen], key=lambda frame: frame.pts or 0))


class LazyDecoder(PacketDecoder):
    """A `PacketDecoder` that decodes only keyframes while the scene is quiet."""

    def __init__(self, codec: av.VideoCodecContext, clock: Clock, feed: Feed) -> None:
        super().__init__(codec, clock, feed)
        self._held: _Interval | None = None
        self._pts = self._key_pts = -math.inf
        self._keyframe: av.VideoFrame | None = None  # the latest
        self._whole_keyframes = 0  # in a row. With intra refresh, a packet marked as a keyframe is not one.

    @property
    def wants_keyframe(self) -> bool:
        return self._feed.sink.quiet_s >= QUIET_S and self._pts - self._key_pts >= _ASKED_INTERVAL_S

    def _frames(self, packet: av.Packet, arrival: Arrival) -> Iterator[Frame]:
        pts = self._clock.seconds(packet.pts)
        self._pts = self._pts if pts is None else pts
        if pts is None:
            yield from self._wake()
        elif packet.is_keyframe:
            # Where keyframes come faster than steps, looking at each would cost more than it saves.
            sparse, self._key_pts = pts - self._key_pts >= 0.9 / self._feed.camera.fps, pts
            may_rest = sparse and self._whole_keyframes >= 2 and self._feed.sink.quiet_s >= QUIET_S
            if self._held or may_rest:
                yield from self._look(packet, arrival)
                if self._held:
                    return
        elif self._held:
            if self._hold(self._held, packet, arrival, pts):
                return
            yield from self._wake()
        for frame in super()._frames(packet, arrival):
            if frame.pts == self._key_pts or frame.decoded.key_frame:
                self._keyframe, whole = frame.decoded, frame.decoded.pict_type == PictureType.I
                self._whole_keyframes = self._whole_keyframes + 1 if whole else 0
            yield frame

    def lose(self) -> Iterator[Frame]:
        yield from self._wake()
        self._whole_keyframes = 0
        yield from super().lose()

    def remaining(self) -> Iterator[Frame]:
        yield from self._wake()
        yield from super().remaining()

    def _hold(self, held: _Interval, packet: av.Packet, arrival: Arrival, pts: float) -> bool:
        """False if there is no room for it."""
        held.size += packet.size
        if held.size > HELD_BYTES or len(held.packets) >= HELD_PACKETS or abs(pts - self._key_pts) > HELD_S:
            return False
        self._feed.progress()
        held.packets.append((packet, arrival))
        held.times.append((pts, self._clock.duration_s(packet.duration), arrival))
        return True

    def _look(self, packet: av.Packet, arrival: Arrival) -> Iterator[Frame]:
        """Decodes a keyframe alone. It begins the next held interval, unless it differs from the one before."""
        if self._held is None:
            yield from self._drain(arrival)
        alone = self._decode(packet, arrival) + self._drain(arrival)
        if len(alone) != 1:
            self._whole_keyframes = 0
        if len(alone) != 1 or self._keyframe is None or self._feed.differ(self._keyframe, alone[0].decoded):
            yield from self._wake()
            return
        if self._held:
            yield from self._held.stand_ins()
        self._keyframe, self._held = alone[0].decoded, _Interval(alone[0], [(packet, arrival)], size=packet.size)

    def _wake(self) -> Iterator[Frame]:
        held, self._held = self._held, None
        for packet, arrival in held.packets if held else ():
            yield from self._decode(packet, arrival, late=True)


def decoder_for(codec: av.VideoCodecContext, clock: Clock, feed: Feed) -> PacketDecoder:
    lazy = feed.camera.decode == "lazy" and not feed.camera.keyframes_only
    return (LazyDecoder if lazy else PacketDecoder)(codec, clock, feed)
