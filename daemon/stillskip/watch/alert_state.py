"""When readings become alerts: hysteresis, a least duration and a cool-down, in the video's own time. Pure logic."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from blake3 import blake3

from stillskip.config import Watch
from stillskip.config.watch import CLEAR_SHARE
from stillskip.records import AlertEvent, AlertType, Reading, Span
from stillskip.records.coverage.watches import Progress
from stillskip.units import NS, iso_time
from stillskip.watch import json_answers

_STEADY_S = 0.45  # at two steps a second, one step alone neither clears nor changes a value
_JITTER_S = 0.05
_VISITS_APART_S = 3.0
_CLOCK_STEP_NS = 60 * NS


def digest(*parts: object) -> str:
    return blake3(repr(parts).encode()).hexdigest(16)


def watch_id(watch: Watch) -> str:
    """The `watch` of its alerts. A live watch keeps the one that it began with through every edit."""
    more = watch.name, watch.zone, watch.least_s, watch.schedule, watch.choices
    conditions = (watch.negate, watch.rules.get("all")) if watch.negate or watch.also else ()
    schema = [json.dumps(watch.answer_schema.as_given, sort_keys=True)] if watch.answer_schema else []
    return digest(watch.question, watch.threshold, *(more if any(more) else ()), *conditions, *schema)


class Observation(NamedTuple):
    """A step, and what was read off it."""

    entry: str
    pts: float
    time_ns: int
    reading: Reading


@dataclass
class AlertState(Progress):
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
    made_ns: int = 0  # if the store has seen the watch come
    passed_ns: int = 0  # rules that ended by then are behind it
    jumped_ns: int | None = None  # where it has jumped to, until it has settled whether an event runs across that
    last_incident: str | None = None
    visited_ns: int | None = None  # the last further visit that was noted on that
    visiting: bool = False  # that visit goes on


class EarlierWatch(NamedTuple):
    """A watch as it was up to an edit."""

    until_ns: int
    watch: Watch | None  # None if it was not there


def _lasted(since_ns: int, until_ns: int, seconds: float) -> bool:
    return abs(until_ns - since_ns) >= seconds * NS


class Alerter:
    """One watch on one camera."""

    def __init__(
        self, camera: str, identity: str, watch: Watch, state: AlertState, earlier: Sequence[EarlierWatch] = ()
    ) -> None:
        """`earlier` is in the order of time."""
        self.camera, self.identity, self.state = camera, identity, state
        self.watch = self._present = watch  # the first is as at the latest step
        self.threshold = watch.raises_at  # likewise. It may have been learned.
        self._earlier = [each for each in earlier if each.until_ns > state.passed_ns]

    def _went_back(self, time_ns: int) -> bool:
        return time_ns < max(self.state.reached_ns, self.state.made_ns) - _CLOCK_STEP_NS

    def watch_at(self, time_ns: int) -> Watch | None:
        """Once the clock has gone back, every edit lies in the past, whatever its date."""
        if self._went_back(time_ns):
            return self._present
        return next((each.watch for each in self._earlier if time_ns < each.until_ns), self._present)

    def reach(self, time_ns: int) -> None:
        """Leaves the rules behind that had ended by then."""
        went_back = self._went_back(time_ns)
        while self._earlier and (went_back or self._earlier[0].until_ns <= time_ns):
            self.state.passed_ns = self._earlier.pop(0).until_ns

    @property
    def clears_below(self) -> float:
        return self.threshold * CLEAR_SHARE

    def _alert(self, kind: AlertType | Literal["visit"], seen: Observation) -> AlertEvent:
        watch = self.watch
        plain = self.identity == digest(watch.question, watch.threshold)
        about = (watch.question, watch.threshold) if plain else (self.identity,)
        alert = AlertEvent(type=kind, camera=self.camera, name=watch.name, question=watch.question)
        if watch.zone:
            alert["zone"] = watch.zone
        if isinstance(seen.reading, str):
            alert["value"] = seen.reading
            if watch.answer_schema:
                alert["answer"] = json.loads(seen.reading)
        else:
            alert["score"] = seen.reading
        alert |= {"pts": seen.pts, "time_ns": seen.time_ns, "time": iso_time(seen.time_ns), "entry": seen.entry}
        return alert | {"watch": self.identity, "key": digest(self.camera, *about, kind, seen.time_ns)}

    def observe(self, seen: Observation, blind: str | None = None) -> AlertEvent | None:
        """`blind` is why the picture shows nothing, if it does not."""
        if isinstance(seen.reading, str):
            return self._observe_value(seen)
        state, threshold = self.state, self.threshold
        if seen.reading < self.clears_below:
            state.low_ns = seen.time_ns if state.low_ns is None else state.low_ns
            return self.end("cleared", seen, blind) if _lasted(state.low_ns, seen.time_ns, _STEADY_S) else None
        state.low_ns = None
        if state.raised or seen.reading < threshold or self._cools_down(seen.time_ns):
            return None
        first = state.candidate = state.candidate or seen
        if not self.has_lasted(first.time_ns, seen.time_ns):
            return None
        return self.open_incident(first)

    def open_incident(self, first: Observation) -> AlertEvent:
        state, alert = self.state, self._alert("raised", first)
        state.raised, state.raised_ns = True, first.time_ns
        state.incident = state.last_incident = alert["key"]
        state.candidate, state.visited_ns = None, first.time_ns
        return alert | {"incident": state.incident}

    def further_visit(self, seen: Observation, stirred: bool) -> AlertEvent | None:
        """For a step that has led to no alert. `stirred` says that something moves in it, after a rest."""
        state = self.state
        if isinstance(seen.reading, str) or seen.reading < self.threshold:
            return None
        if state.raised:
            is_visit = stirred and _lasted(state.visited_ns or 0, seen.time_ns, _VISITS_APART_S)
        else:
            is_visit = not state.visiting and self._cools_down(seen.time_ns)
        if not is_visit or state.last_incident is None:
            return None
        state.visiting, state.visited_ns = True, seen.time_ns
        return self._alert("visit", seen) | {"incident": state.last_incident}

    def has_lasted(self, since_ns: int, until_ns: int) -> bool:
        """Long enough for a raise."""
        return _lasted(since_ns, until_ns, self.watch.least_s - _JITTER_S)

    def _cools_down(self, time_ns: int) -> bool:
        return self.state.raised_ns is not None and 0 <= time_ns - self.state.raised_ns < self.watch.cooldown * NS

    def _observe_value(self, seen: Observation) -> AlertEvent | None:
        state = self.state
        if seen.reading == state.value:
            state.candidate = None
            return None
        earlier, steady_s = state.candidate and str(state.candidate.reading), _STEADY_S
        goes_on = earlier == seen.reading
        if self.watch.answer_schema:
            goes_on = bool(earlier) and json_answers.goes_on(state.value, str(earlier), str(seen.reading))
            steady_s = 0 if json_answers.turned_true(state.value, str(seen.reading)) else steady_s
        first = state.candidate = state.candidate if state.candidate and goes_on else seen
        if not _lasted(first.time_ns, seen.time_ns, max(steady_s, self.watch.least_s - _JITTER_S)):
            return None
        previous, state.value, state.candidate = state.value, str(first.reading), None
        return self._alert("changed", first) | {"previous": previous}

    def interrupt(self, kind: AlertType, reason: str | None, time_ns: int) -> AlertEvent | None:
        """Ends the incident for a reason other than a score."""
        return self.end(kind, Observation(self.state.entry, self.state.pts, time_ns, 0.0), reason=reason)

    def end(self, kind: AlertType, seen: Observation, reason: str | None = None) -> AlertEvent | None:
        """Of the incident, if there is one."""
        state = self.state
        alert = self._alert(kind, seen) | {"incident": state.incident} if state.raised else None
        if alert and reason:
            alert["reason"] = reason
        state.raised, state.incident, state.candidate, state.low_ns = False, None, None, None
        state.visiting = False
        return alert


def alerts_of(camera: str, watch: Watch, spans: Sequence[Span], learned: float | None = None) -> Iterator[AlertEvent]:
    """Those that the watch would have given, from stored readings alone. `learned` is a threshold."""
    alerter = Alerter(camera, watch_id(watch), watch, AlertState())
    alerter.threshold = learned or alerter.threshold
    for span in spans:
        for step in (span.part(number, number + 1) for number in range(span.steps)):
            if alert := alerter.observe(Observation("", step.pts, step.time_ns, span.reading)):
                yield alert | {"replay": True}
