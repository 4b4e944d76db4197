"""Chooses frames by timestamp, finds breaks and holes in a stream, and gives each chosen frame its capture time.

Pure logic: the clocks are arguments.
"""

import math

from stillskip.pipeline.ingest.timing.drift import Arrival, ClockDrift
from stillskip.pipeline.ingest.timing.gaps import GapFinder
from stillskip.pipeline.ingest.timing.stalls import JITTER_S, Lateness, Staleness
from stillskip.pipeline.messages import Stamp
from stillskip.units import NS

_BACKWARDS_S = 0.5  # a smaller step back is reordering, and the frame is passed over
_JUMP_S = 5.0  # live timestamps that run this far ahead of real time have jumped
_FILE_JUMP_S = 60.0
_BEHIND_S = 30.0
_CLOCK_STEP_S = 2.0
_CREEP = 0.01  # how fast a camera's timestamps may fall behind our clock
_FILE_HOLE_S = 5.0  # a shorter one is a variable frame rate


class CameraClock:
    """A gradual switch of capture times to the camera's own clock, so that they never go back.

    There is one per epoch.
    """

    _SANE_NS, _DRIFT_NS, _SETTLED_NS, _SLEW = 5 * NS, NS // 2, 5 * NS, 0.25

    def __init__(self) -> None:
        self._lead_ns = self._first_ns = self._last_ns = 0
        self._settled_lead_ns: int | None = None

    def time(self, host_ns: int, camera_ns: int | None) -> tuple[int, bool]:
        """And whether that is the camera's. It is believed while it is close to ours, and keeps its distance."""
        self._first_ns = self._first_ns or host_ns
        lead_ns = 0 if camera_ns is None else camera_ns - host_ns
        if camera_ns is not None and self._settled_lead_ns is None and host_ns - self._first_ns > self._SETTLED_NS:
            self._settled_lead_ns = lead_ns
        drifts = self._settled_lead_ns is not None and abs(lead_ns - self._settled_lead_ns) > self._DRIFT_NS
        believed = camera_ns is not None and abs(lead_ns) < self._SANE_NS and not drifts
        max_ns = round((host_ns - self._last_ns) * self._SLEW)
        self._lead_ns += max(-max_ns, min(max_ns, (lead_ns if believed else 0) - self._lead_ns))
        self._last_ns = host_ns
        return host_ns + self._lead_ns, believed and self._lead_ns == lead_ns


class Timeline:
    """The sampler of a camera's frames, and the source of their capture times.

    There is one per camera, across reconnects. For a file, `file_start_ns` is the capture time of its first frame.
    """

    def __init__(self, fps: float, file_start_ns: int | None = None, sparse: bool = False) -> None:
        """A `sparse` stream is only keyframes, which come when they like."""
        self.fps, self.drift, self.gaps = fps, ClockDrift(), GapFinder(fps)
        self.bursty = False  # whole segments arrive at once, so arrival says little about the timestamps
        self._file_ns, self._live, self._sparse = file_start_ns, file_start_ns is None, sparse
        self._epoch = self._last_ns = 0
        self.frame_ns = 0  # of the last frame, sampled or not
        self._broken, self._placed = True, True
        self._given: float | None = None
        self._pts = self._origin = self._due = self._offset = self._shift = self._heard_s = 0.0
        self._arrival, self._clock = Arrival(0, 0), CameraClock()
        self._stamped_ns = 0  # of the last sampled frame
        self._asked_s: float | None = None  # when a stream was asked for, until its first frame
        self._lateness: Lateness | None = None
        self._staleness = Staleness()
        self._passed_over = False  # stale frames, since the last that was used

    def cut(self, file_ns: int | None = None) -> None:
        """The next frame starts a new epoch: in a file, at `file_ns` if that is given."""
        self._broken = True
        if file_ns is not None:
            self._file_ns, self._placed, self._last_ns = file_ns, True, 0  # its caller declares the hole

    def expect(self, asked_s: float) -> None:
        """A stream without timestamps was asked for then, on the monotonic clock. Its first frame may be that old."""
        self._asked_s, self._staleness = asked_s, Staleness()

    def _jumped(self, pts: float, arrival: Arrival) -> bool:
        advance = pts - self._pts
        if not self._live:
            return not -_BACKWARDS_S <= advance <= _FILE_JUMP_S
        elapsed = arrival.monotonic_s - self._arrival.monotonic_s
        return (
            advance < -_BACKWARDS_S
            or advance - elapsed > (_FILE_JUMP_S if self.bursty else _JUMP_S)
            or arrival.monotonic_s - pts - self._offset > _BEHIND_S
            or abs((arrival.wall_ns - self._arrival.wall_ns) / NS - elapsed) > _CLOCK_STEP_S
        )

    def _start_epoch(self, pts: float, arrival: Arrival) -> None:
        if not self._live and not self._placed:
            self._file_ns = self._last_ns + round(NS / self.fps)
        self._epoch = max(self._epoch + 1, arrival.wall_ns // 10**6)
        self._pts = self._origin = self._due = pts
        self._offset, self._lateness, self._clock = math.inf, None, CameraClock()
        self._broken = self._placed = False

    def _by_arrival(self, arrival: Arrival, heard_s: float, wanted: bool) -> float | None:
        if not wanted:
            usual_s = max(self.gaps.usual_s, self.gaps.settled_s)
            self._staleness.observe(arrival, arrival.monotonic_s - heard_s, usual_s, 1 / self.fps)
            if self._staleness.stale:
                self._passed_over = True
                return None
        if self.drift.wrong and not self._broken:
            return max(self._pts, arrival.monotonic_s - self._offset)
        return self._pts + arrival.monotonic_s - self._arrival.monotonic_s if self._epoch else 0.0

    def _by_timestamp(self, pts: float, arrival: Arrival) -> float | None:
        """A late stream either catches up, or has paused and goes on from now. Until that is clear, it is not used."""
        if self._broken or self.bursty:
            return pts
        if self.drift.leaping:
            return None
        now_s = arrival.monotonic_s
        late_s = now_s - pts - self._offset
        if not JITTER_S < late_s < _BEHIND_S or pts < self._pts - _BACKWARDS_S:
            self._lateness = None
            return pts
        if not arrival.prompt:
            self._lateness = Lateness(now_s, late_s, catching_up=True)
        elif self._lateness is None:
            self._lateness = Lateness(now_s, late_s)
        else:
            self._lateness.observe(now_s, late_s, self.gaps.usual_s or math.inf)
        if paused_s := self._lateness.paused_s:
            self._shift, self._lateness = self._shift + paused_s, None
            return pts + paused_s
        return pts if self._lateness.catching_up else None

    def _position(self, given: float | None, arrival: Arrival, duration_s: float, wanted: bool) -> float | None:
        """The frame's time in the stream. None if that cannot be told."""
        stuck, self._given = given == self._given and not self._broken, given
        if not self._live:
            return (self._pts + duration_s if self._epoch else 0.0) if given is None or stuck else given
        heard_s, self._heard_s = self._heard_s, arrival.monotonic_s
        if self._broken and not self._staleness.stale:
            heard_s = self._asked_s or arrival.monotonic_s
        self._asked_s = None
        if self._broken:
            self._shift = 0.0
            self.drift.restart()
        if given is None or stuck:
            return self._by_arrival(arrival, heard_s, wanted)
        if not self.bursty:
            self.drift.observe(given, arrival)
        if not self.drift.wrong:
            return self._by_timestamp(given + self._shift, arrival)
        if (pts := self._by_arrival(arrival, heard_s, wanted)) is not None:
            self._shift = pts - given
        return pts

    def _note_interval(self, time_ns: int, exact: bool, lost: bool) -> None:
        interval_s, self.frame_ns = (time_ns - self.frame_ns) / NS, time_ns
        if not self._last_ns:
            return
        live_least_s = 0.0 if exact else JITTER_S
        least_s = math.inf if self._sparse else live_least_s if self._live else _FILE_HOLE_S
        self.gaps.note(interval_s, least_s, lost)

    def stamp(
        self,
        pts: float | None,
        arrival: Arrival,
        duration_s: float = 0.04,
        camera_ns: int | None = None,
        damaged: bool = False,
        wanted: bool = False,
    ) -> Stamp | None:
        """Called for every frame. None means that the frame is not sampled, unless it is `wanted`.

        A frame without a new `pts` follows the last by `duration_s` in a file, and by its arrival when live.
        `camera_ns` is the camera's own clock at pts 0. `damaged` says that something before it could not be decoded.
        """
        given, pts = pts, self._position(pts, arrival, duration_s, wanted)
        if pts is None:
            return None
        if begins := self._broken or self._jumped(pts, arrival):
            self._start_epoch(pts, arrival)
        # The least delay yet seen is the best guess at when frames are taken.
        self._offset = min(self._offset + _CREEP * max(0, pts - self._pts), arrival.monotonic_s - pts)
        self._pts, self._arrival = max(self._pts, pts), arrival
        if self._file_ns is not None:
            host_ns = self._file_ns + round((pts - self._origin) * NS)
        else:
            host_ns = arrival.wall_ns - round((arrival.monotonic_s - pts - self._offset) * NS)
        exact = given is not None and not self.drift.wrong
        self._note_interval(host_ns, exact, damaged or self._passed_over)
        self._passed_over = False
        slack = min(0.001, 0.01 / self.fps)  # containers round timestamps
        if pts < self._due - slack and not wanted:
            return None
        self._due += (math.floor((pts - self._due + slack) * self.fps) + 1) / self.fps
        self._last_ns = host_ns if begins else max(host_ns, self._last_ns + 1)
        on_camera_ns = camera_ns + round(pts * NS) if camera_ns is not None and exact else None
        time_ns, by_camera = self._clock.time(self._last_ns, on_camera_ns)
        resumed = self.gaps.between(self._stamped_ns, time_ns, self._epoch if self._live and not begins else None)
        self._stamped_ns = time_ns
        return Stamp(self._epoch, pts, time_ns, by_camera, resumed=resumed)
