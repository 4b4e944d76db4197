"""When readings become alerts: hysteresis, a least duration and a cool-down, in the video's own time. Pure logic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from blake3 import blake3

from stillskip.config import RAISE_AT, Watch
from stillskip.records import AlertEvent, AlertType, Reading, Span
from stillskip.stored_json import StoredJson
from stillskip.units import NS, iso_time

_CLEAR_SHARE = 0.7  # of the raising threshold
_STEADY_S = 0.45  # at two steps a second, one step alone neither clears nor changes a value
_JITTER_S = 0.05


def digest(*parts: object) -> str:
    return blake3(repr(parts).encode()).hexdigest(16)


def watch_id(watch: Watch) -> str:
    """Its state outlasts a change to its cool-down or its webhook, and to nothing else."""
    more = watch.name, watch.zone, watch.least_s, watch.schedule, watch.choices
    return digest(watch.question, watch.threshold, *(more if any(more) else ()))


class Observation(NamedTuple):
    """A step, and what was read off it."""

    entry: str
    pts: float
    time_ns: int
    reading: Reading


@dataclass
class AlertState(StoredJson):
    """Where a watch stands on a camera. It is stored as JSON."""

    entry: str = "0-0"  # the last record that it is through with
    epoch: int | None = None  # with `pts`: its last step, which may lie beyond that record
    pts: float = 0
    saved_ms: int | None = None
    attempts: int = 0  # of workers that took it up here, and died
    raised: bool = False
    raised_ns: int | None = None
    low_ns: int | None = None
    incident: str | None = None
    value: str | None = None
    candidate: Observation | None = None  # the first step of a run that has yet to last long enough


def _lasted(since_ns: int, until_ns: int, seconds: float) -> bool:
    return abs(until_ns - since_ns) >= seconds * NS


class Alerter:
    """One watch on one camera."""

    def __init__(self, camera: str, identity: str, watch: Watch, state: AlertState) -> None:
        self.camera, self.identity, self.watch, self.state = camera, identity, watch, state

    @property
    def clears_below(self) -> float:
        return (self.watch.threshold or RAISE_AT) * _CLEAR_SHARE

    def _alert(self, kind: AlertType, seen: Observation) -> AlertEvent:
        watch = self.watch
        plain = self.identity == digest(watch.question, watch.threshold)
        about = (watch.question, watch.threshold) if plain else (self.identity,)
        alert = AlertEvent(type=kind, camera=self.camera, name=watch.name, question=watch.question)
        if watch.zone:
            alert["zone"] = watch.zone
        if isinstance(seen.reading, str):
            alert["value"] = seen.reading
        else:
            alert["score"] = seen.reading
        alert |= {"pts": seen.pts, "time_ns": seen.time_ns, "time": iso_time(seen.time_ns), "entry": seen.entry}
        return alert | {"watch": self.identity, "key": digest(self.camera, *about, kind, seen.time_ns)}

    def observe(self, seen: Observation) -> AlertEvent | None:
        if isinstance(seen.reading, str):
            return self._observe_value(seen)
        state, threshold = self.state, self.watch.threshold or RAISE_AT
        if seen.reading < self.clears_below:
            state.low_ns = seen.time_ns if state.low_ns is None else state.low_ns
            return self.end("cleared", seen) if _lasted(state.low_ns, seen.time_ns, _STEADY_S) else None
        state.low_ns = None
        if state.raised or seen.reading < threshold:
            return None
        if state.raised_ns is not None and 0 <= seen.time_ns - state.raised_ns < self.watch.cooldown * NS:
            return None
        first = state.candidate = state.candidate or seen
        if not _lasted(first.time_ns, seen.time_ns, self.watch.least_s - _JITTER_S):
            return None
        alert = self._alert("raised", first)
        state.raised, state.raised_ns = True, first.time_ns
        state.incident, state.candidate = alert["key"], None
        return alert | {"incident": state.incident}

    def _observe_value(self, seen: Observation) -> AlertEvent | None:
        state = self.state
        if seen.reading == state.value:
            state.candidate = None
            return None
        if state.candidate is None or state.candidate.reading != seen.reading:
            state.candidate = seen
        first = state.candidate
        if not _lasted(first.time_ns, seen.time_ns, max(_STEADY_S, self.watch.least_s - _JITTER_S)):
            return None
        previous, state.value, state.candidate = state.value, str(seen.reading), None
        return self._alert("changed", first) | {"previous": previous}

    def interrupt(self, kind: AlertType, reason: str, time_ns: int) -> AlertEvent | None:
        """Ends the incident for a reason other than a score."""
        return self.end(kind, Observation(self.state.entry, self.state.pts, time_ns, 0.0), reason=reason)

    def end(self, kind: AlertType, seen: Observation, reason: str | None = None) -> AlertEvent | None:
        """Of the incident, if there is one."""
        state = self.state
        alert = self._alert(kind, seen) | {"incident": state.incident} if state.raised else None
        if alert and reason:
            alert["reason"] = reason
        state.raised, state.incident, state.candidate, state.low_ns = False, None, None, None
        return alert


def alerts_of(camera: str, watch: Watch, spans: Sequence[Span]) -> Iterator[AlertEvent]:
    """Those that the watch would have given, from stored readings alone."""
    alerter, reached_ns = Alerter(camera, watch_id(watch), watch, AlertState()), -1
    for span in spans:
        for step in range(span.steps):
            later_ns = (span.until_ns - span.time_ns) * step // max(1, span.steps - 1)
            if (time_ns := span.time_ns + later_ns) <= reached_ns:  # another scorer has read the same step
                continue
            reached_ns = time_ns
            if alert := alerter.observe(Observation("", round(span.pts + later_ns / NS, 6), time_ns, span.reading)):
                yield alert | {"replay": True}
