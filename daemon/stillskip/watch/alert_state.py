"""When readings become alerts: hysteresis, a least duration and a cool-down, in the video's own time. Pure logic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from blake3 import blake3

from stillskip.config import Watch
from stillskip.config.watch import RAISE_AT
from stillskip.records.notes import AlertEvent, AlertType
from stillskip.records.scores import Reading, Span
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


class Seen(NamedTuple):
    """A step, and what was read off it."""

    entry: str
    pts: float
    time_ns: int
    reading: Reading


@dataclass
class Standing(StoredJson):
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
    candidate: Seen | None = None  # the first step of a run that has yet to last long enough


def _lasted(since_ns: int, until_ns: int, seconds: float) -> bool:
    return abs(until_ns - since_ns) >= seconds * NS


class Alerter:
    """One watch on one camera."""

    def __init__(self, camera: str, identity: str, watch: Watch, standing: Standing) -> None:
        self.camera, self.identity, self.watch, self.standing = camera, identity, watch, standing

    @property
    def clears_below(self) -> float:
        return (self.watch.threshold or RAISE_AT) * _CLEAR_SHARE

    def _note(self, kind: AlertType, seen: Seen) -> AlertEvent:
        watch = self.watch
        plain = self.identity == digest(watch.question, watch.threshold)
        about = (watch.question, watch.threshold) if plain else (self.identity,)
        note = AlertEvent(type=kind, camera=self.camera, name=watch.name, question=watch.question)
        if watch.zone:
            note["zone"] = watch.zone
        if isinstance(seen.reading, str):
            note["value"] = seen.reading
        else:
            note["score"] = seen.reading
        note |= {"pts": seen.pts, "time_ns": seen.time_ns, "time": iso_time(seen.time_ns), "entry": seen.entry}
        return note | {"watch": self.identity, "key": digest(self.camera, *about, kind, seen.time_ns)}

    def observe(self, seen: Seen) -> AlertEvent | None:
        if isinstance(seen.reading, str):
            return self._observe_value(seen)
        standing, threshold = self.standing, self.watch.threshold or RAISE_AT
        if seen.reading < self.clears_below:
            standing.low_ns = seen.time_ns if standing.low_ns is None else standing.low_ns
            return self.end("cleared", seen) if _lasted(standing.low_ns, seen.time_ns, _STEADY_S) else None
        standing.low_ns = None
        if standing.raised or seen.reading < threshold:
            return None
        if standing.raised_ns is not None and 0 <= seen.time_ns - standing.raised_ns < self.watch.cooldown * NS:
            return None
        first = standing.candidate = standing.candidate or seen
        if not _lasted(first.time_ns, seen.time_ns, self.watch.least_s - _JITTER_S):
            return None
        note = self._note("raised", first)
        standing.raised, standing.raised_ns = True, first.time_ns
        standing.incident, standing.candidate = note["key"], None
        return note | {"incident": standing.incident}

    def _observe_value(self, seen: Seen) -> AlertEvent | None:
        standing = self.standing
        if seen.reading == standing.value:
            standing.candidate = None
            return None
        if standing.candidate is None or standing.candidate.reading != seen.reading:
            standing.candidate = seen
        first = standing.candidate
        if not _lasted(first.time_ns, seen.time_ns, max(_STEADY_S, self.watch.least_s - _JITTER_S)):
            return None
        previous, standing.value, standing.candidate = standing.value, str(seen.reading), None
        return self._note("changed", first) | {"previous": previous}

    def interrupt(self, kind: AlertType, reason: str, time_ns: int) -> AlertEvent | None:
        """Ends the incident for a reason other than a score."""
        return self.end(kind, Seen(self.standing.entry, self.standing.pts, time_ns, 0.0), reason=reason)

    def end(self, kind: AlertType, seen: Seen, reason: str | None = None) -> AlertEvent | None:
        """Of the incident, if there is one."""
        standing = self.standing
        note = self._note(kind, seen) | {"incident": standing.incident} if standing.raised else None
        if note and reason:
            note["reason"] = reason
        standing.raised, standing.incident, standing.candidate, standing.low_ns = False, None, None, None
        return note


def alerts_of(camera: str, watch: Watch, spans: Sequence[Span]) -> Iterator[AlertEvent]:
    """Those that the watch would have given, from stored readings alone."""
    alerter, reached_ns = Alerter(camera, watch_id(watch), watch, Standing()), -1
    for span in spans:
        for step in range(span.steps):
            later_ns = (span.until_ns - span.time_ns) * step // max(1, span.steps - 1)
            if (time_ns := span.time_ns + later_ns) <= reached_ns:  # another scorer has read the same step
                continue
            reached_ns = time_ns
            if note := alerter.observe(Seen("", round(span.pts + later_ns / NS, 6), time_ns, span.reading)):
                yield note | {"replay": True}
