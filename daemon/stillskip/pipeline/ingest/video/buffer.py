"""The last seconds of a camera's packets, as they came. They are unmasked, and stay in this process."""

import threading
from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction

from stillskip.pipeline.ingest.picture import Orientation
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.regions import Region
from stillskip.units import NS

BUFFER_BYTES, BUFFER_S = 7 * 10**6, 60
_REACH_S = 12  # what an incident needs: the time before its raise, and that which the raise takes to get here
_THINNED_S = 0.5
_PACKET_OVERHEAD = 250  # bytes of Python's
_TAP_BYTES = 32 * 10**6  # an encoder that is so far behind has failed to keep up
_BACKWARDS_S, _JUMP_S = 1.0, 5.0
_SLACK_NS = 2 * NS


@dataclass(frozen=True, slots=True)
class CodedFrame:
    """One packet. Its timestamps are seconds that run on without a jump."""

    data: bytes
    pts_s: float
    dts_s: float
    time_ns: int  # its capture time, as records have it
    is_key: bool
    masks: tuple[Region, ...]  # the camera's when it came

    @property
    def cost(self) -> int:
        return len(self.data) + _PACKET_OVERHEAD


@dataclass(frozen=True)
class Shape:
    """What decoding has shown of a stream's pictures."""

    size: tuple[int, int]
    pixel_format: str
    pixel_aspect: Fraction | None
    orientation: Orientation


@dataclass(eq=False)
class Track:
    """One connection's stream, and the clock of its packets."""

    codec: str
    extradata: bytes
    shape: Shape | None = None
    anchor: tuple[float, int] | None = None  # a decoded frame's timestamp, and its capture time
    _shift_s: float = 0.0
    _last: tuple[float, float] | None = None  # the last packet's `dts_s`, and when it came

    def timed(self, pts_s: float | None, dts_s: float | None, arrival: Arrival) -> tuple[float, float, int]:
        """A packet's `pts_s`, `dts_s` and `time_ns`. One without a timestamp goes by its arrival."""
        last_s, came_s = self._last or (dts_s or pts_s or 0.0, arrival.monotonic_s)
        waited_s, time_ns = arrival.monotonic_s - came_s, arrival.wall_ns
        if pts_s is None:
            shown_s = decoded_s = last_s + waited_s
        else:
            dts_s = pts_s if dts_s is None else min(dts_s, pts_s)
            if not -_BACKWARDS_S < dts_s + self._shift_s - last_s < waited_s + _JUMP_S:
                self._shift_s, self.anchor = last_s + waited_s - dts_s, None
            shown_s, decoded_s = pts_s + self._shift_s, dts_s + self._shift_s
            time_ns = self.anchor[1] + round((pts_s - self.anchor[0]) * NS) if self.anchor else time_ns
        self._last = decoded_s, arrival.monotonic_s
        return shown_s, decoded_s, time_ns


@dataclass(eq=False)
class _Group:
    """A keyframe, and the frames up to the next."""

    track: Track
    frames: list[CodedFrame]
    is_thinned: bool = False


@dataclass(eq=False)
class Tap:
    """One track's frames from a keyframe on, and those that are yet to come. One other thread takes them."""

    track: Track
    frames: deque[CodedFrame] = field(default_factory=deque)
    ended: bool = False  # no more will come
    _bytes_put: int = 0
    _bytes_taken: int = 0

    def put(self, frame: CodedFrame) -> None:
        self._bytes_put += frame.cost
        self.frames.append(frame)
        self.ended |= self._bytes_put - self._bytes_taken > _TAP_BYTES

    def take(self) -> CodedFrame:
        self._bytes_taken += (frame := self.frames.popleft()).cost
        return frame


class PacketBuffer:
    """A camera's latest packets, within `BUFFER_BYTES` and `BUFFER_S`. Any thread may use it.

    They outlast a lost connection, since whoever cuts a camera off is what an incident is about.
    """

    def __init__(self, masks: tuple[Region, ...] = (), wanted: bool = False) -> None:
        self.masks, self.wanted, self.bytes = masks, wanted, 0
        self.track: Track | None = None
        self._groups: deque[_Group] = deque()
        self._taps: list[Tap] = []
        self._lock = threading.Lock()

    def want(self, wanted: bool) -> None:
        with self._lock:
            self.wanted = wanted
            if not wanted:
                self._groups, self.bytes = deque(), 0
                self._end_taps()

    def _end_taps(self) -> None:
        for tap in self._taps:
            tap.ended = True
        self._taps = []

    def begin(self, track: Track | None) -> None:
        """The packets that follow are of another connection. With None, there is none for now."""
        with self._lock:
            self.track = track
            self._end_taps()

    def add(self, data: bytes, pts_s: float | None, dts_s: float | None, is_key: bool, arrival: Arrival) -> None:
        with self._lock:
            if (track := self.track) is None or not self.wanted:
                return
            frame = CodedFrame(data, *track.timed(pts_s, dts_s, arrival), is_key, self.masks)
            self._taps = [tap for tap in self._taps if not tap.ended]
            for tap in self._taps:
                tap.put(frame)
            if is_key:
                self._groups.append(_Group(track, []))
            if self._groups and self._groups[-1].track is track and not self._groups[-1].is_thinned:
                self._groups[-1].frames.append(frame)
                self.bytes += frame.cost
                self._trim(frame.time_ns)

    def _cut(self, group: _Group, keep: int) -> None:
        self.bytes -= sum(frame.cost for frame in group.frames[keep:])
        group.frames, group.is_thinned = group.frames[:keep], True
        if not group.frames:
            self._groups.remove(group)

    def _trim(self, now_ns: int) -> None:
        """A stream that is too rich to reach back far enough keeps only keyframes of its oldest part."""
        groups = self._groups

        def reach_s() -> float:
            """Without the oldest group."""
            return abs(now_ns - groups[1].frames[0].time_ns) / NS if len(groups) > 1 else 0

        while groups and (self.bytes > BUFFER_BYTES or reach_s() > BUFFER_S):
            place = next((at for at in range(len(groups) - 1) if not groups[at].is_thinned), None)
            if place is None or reach_s() >= _REACH_S:
                self._cut(groups[0], keep=0)
                continue
            apart_ns = groups[place].frames[0].time_ns - groups[place - 1].frames[0].time_ns
            self._cut(groups[place], keep=int(place == 0 or apart_ns >= _THINNED_S * NS))

    def tap(self, since_ns: int, raised_ns: int) -> Tap | None:
        """From the last keyframe by `since_ns`, or the first that there is. None if the raise is not in the buffer."""
        with self._lock:
            begun = [group for group in self._groups if group.frames[0].time_ns <= raised_ns + _SLACK_NS // 10]
            if not begun or (track := begun[-1].track).shape is None:
                return None
            groups = [group for group in self._groups if group.track is track]
            if groups[-1].frames[-1].time_ns < raised_ns - _SLACK_NS:
                return None
            first = max((at for at, group in enumerate(groups) if group.frames[0].time_ns <= since_ns), default=0)
            tap = Tap(track, ended=track is not self.track)
            for frame in (frame for group in groups[first:] for frame in group.frames):
                tap.put(frame)
            self._taps.append(tap)
            return tap
