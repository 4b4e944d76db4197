"""One watch's pass over a camera's steps. It has a queue of its own, so that what it waits for holds no other."""

import time
from collections import deque
from typing import Literal, NamedTuple

from stillskip.config import Watch
from stillskip.records import AlertEvent, Reading, parse_id
from stillskip.records.coverage.watches import Lapse
from stillskip.records.scores import JsonAnswer
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, Observation
from stillskip.watch.items import HOLE_NS, Junction, Outage, Outcome, RecordDone, Undecided
from stillskip.watch.json_answers import held
from stillskip.watch.scores.criteria import stream_of
from stillskip.watch.scores.scorer import Readings, Scored, WatchScorer
from stillskip.watch.scores.span_log import SpanLog
from stillskip.watch.second_opinions import SecondOpinions
from stillskip.watch.steps import WatchedStep

LATE_NS = 10 * NS  # after the step that decides it
_CLOCKS_APART_NS = 5 * NS  # a camera's may be this far from ours
_FROZEN_NS = 300 * NS  # then an incident ends, since the picture that keeps it open may be long out of date
_JITTER_NS = NS // 10
_MAX_QUEUED = 256  # beyond this, alerts go out without their second opinion


class ReadStep(NamedTuple):
    """A step whose frame has been read."""

    step: WatchedStep
    number: int  # as `SpanLog` counts
    readings: Readings  # as they were then: the frame may be asked other questions while this waits
    known: Reading | None  # a stored reading, in place of the frame's
    stirred: bool  # something moves in it, after a rest


class Cursor:
    """A watch's place in the video. It turns readings into alerts, and notes the time that it could not watch."""

    def __init__(self, alerter: Alerter, scorer: WatchScorer, opinions: SecondOpinions, spans: SpanLog) -> None:
        self.alerter, self.state = alerter, alerter.state
        self._scorer, self._opinions, self._spans = scorer, opinions, spans
        self._criteria = scorer.criteria(alerter.watch)  # as at the latest step
        self.queue: deque[ReadStep | Outage | RecordDone] = deque()

    def is_new(self, step: WatchedStep) -> bool:
        if step.epoch == self.state.epoch:
            return step.pts > self.state.pts
        return parse_id(step.entry) > parse_id(self.state.entry)

    def watch_for(self, step: WatchedStep) -> Watch | None:
        """As it was at that time."""
        return self.alerter.watch_at(step.time_ns if step.is_live else 2**63)

    def drain(self, outcome: Outcome) -> None:
        """Works through the queue, as far as it can without waiting."""
        while self.queue:
            match item := self.queue[0]:
                case ReadStep():
                    self._end_at_hole(item.step, outcome)
                    before = dict(vars(self.state))
                    try:
                        self._take_step(item, outcome)
                    except Undecided:
                        vars(self.state).update(before)
                        return
                case Outage():
                    self._take_outage(item, outcome)
                case RecordDone():
                    self._take_record_end(item, outcome)
            self.queue.popleft()

    def _end_at_hole(self, step: WatchedStep, outcome: Outcome) -> None:
        """Without an outage, as a daemon that dies announces none."""
        state = self.state
        if (step.resumed or step.epoch != state.epoch) and step.time_ns - state.reached_ns > HOLE_NS:
            outcome.alerts += filter(None, [self.alerter.interrupt("offline", "its video broke off", state.reached_ns)])

    def _score(self, watch: Watch, item: ReadStep, outcome: Outcome) -> Scored:
        scored = self._scorer.score(watch, item.step, item.readings, item.known)
        if isinstance(scored.reading, JsonAnswer):
            scored = scored._replace(reading=held(scored.reading, self.state.value))
        if scored.reading is not None and scored.scorer:
            outcome.spans += self._spans.add(stream_of(watch), item.number, item.step, scored.reading, scored.scorer)
        return scored

    def _take_step(self, item: ReadStep, outcome: Outcome) -> None:
        alerter, state, step = self.alerter, self.state, item.step
        watch = self.watch_for(step)
        off = watch.why_off(step.time_ns) if watch else "removed"
        reading, _, unwatched = self._score(watch, item, outcome) if watch and not off else Scored(None, "")
        if watch:
            self._criteria = self._scorer.criteria(watch)
            alerter.watch = self._criteria.in_force
            alerter.threshold = self._scorer.threshold(watch, step.picture.record)
        if step.epoch != state.epoch or unwatched:
            state.candidate = None
        if state.jumped_ns and state.raised and not (isinstance(reading, float) and reading >= alerter.clears_below):
            self._leave_incident_to_backlog()
        if alert := self._judge(item, reading, off, outcome):
            is_late = step.is_live and time.time_ns() - step.until_ns > LATE_NS
            outcome.alerts.append(alert | {"late": True} if is_late else alert)
        if state.jumped_ns and self._is_settled(state.jumped_ns, step):
            state.jumped_ns = None
            seen = Observation(step.entry, step.pts, step.time_ns, reading or 0.0)
            outcome.junctions[alerter.identity] = Junction(state.raised or alerter.watch.reports_values, seen)
        if off:
            self._lapse("off", off, step.time_ns, step.until_ns, outcome)
        elif cause := step.blind or ("set_aside" if step.picture.failed else unwatched):
            self._lapse("unwatched", cause, step.time_ns, step.until_ns, outcome)
        else:
            self.end_lapse(step.time_ns, outcome)
        alerter.reach(step.time_ns)
        state.epoch, state.pts, state.reached_ns = step.epoch, step.pts, step.until_ns

    def _judge(self, item: ReadStep, reading: Reading | None, off: str | None, outcome: Outcome) -> AlertEvent | None:
        alerter, state, step = self.alerter, self.state, item.step
        seen = Observation(step.entry, step.pts, step.time_ns, reading or 0.0)
        lapse = state.lapse
        long_frozen = lapse and step.blind == lapse.cause == "frozen" and step.time_ns - lapse.since_ns > _FROZEN_NS
        now_reports_values = alerter.watch.reports_values and state.raised
        if reason := off or ("frozen" if long_frozen else "edited" if now_reports_values else None):
            return alerter.end("cleared", seen._replace(reading=0.0), reason)
        if reading is None:
            return None
        if isinstance(reading, float) and reading < alerter.clears_below:
            self._opinions.forget_denial(alerter.watch)
        before = dict(vars(state))
        if (alert := alerter.observe(seen, step.blind)) is None:
            outcome.visits += filter(None, [alerter.further_visit(seen, item.stirred)])
        elif alert["type"] == "raised":
            if alerter.watch.confirm and (alert := self._confirmed(alert, step)) is None:
                vars(state).update(before)
                return None
            outcome.scenes[alert["key"]] = self._scorer.scene(step.picture)
            alert["looks_for"] = self._criteria.topic.looks_for
        return alert

    def _confirmed(self, alert: AlertEvent, step: WatchedStep) -> AlertEvent | None:
        """None if the other model says no."""
        opinion = self._opinions.opinion(self._criteria, step, may_wait=len(self.queue) <= _MAX_QUEUED)
        if opinion is None:
            raise Undecided
        if opinion.agrees is None:
            return alert | {"confirmed": False, "unconfirmed": opinion.problem}
        return alert | {"confirmed": True} if opinion.agrees else None

    def _is_settled(self, jumped_ns: int, step: WatchedStep) -> bool:
        """An event that began just before the jump needs the time after it too, to show that it lasts."""
        if self.state.raised:
            return self.alerter.has_lasted(jumped_ns, step.time_ns)
        return self.state.candidate is None or self.alerter.watch.reports_values

    def _leave_incident_to_backlog(self) -> None:
        """It ended somewhere in there, and the pass over the backlog finds where."""
        self.state.raised, self.state.incident = False, None

    def _take_outage(self, outage: Outage, outcome: Outcome) -> None:
        state = self.state
        in_backlog = state.jumped_ns and outage.time_ns < state.jumped_ns - NS
        if in_backlog or (state.raised_ns or 0) > outage.time_ns + _CLOCKS_APART_NS:  # the camera has been back since
            return
        if state.jumped_ns:
            self._leave_incident_to_backlog()
            state.jumped_ns, outcome.junctions[self.alerter.identity] = None, Junction(False, None)
        outcome.alerts += filter(None, [self.alerter.interrupt("offline", outage.reason, outage.time_ns)])
        self.end_lapse(state.reached_ns, outcome)

    def _take_record_end(self, done: RecordDone, outcome: Outcome) -> None:
        state = self.state
        if done.lost and state.reached_ns and parse_id(done.entry) > parse_id(state.entry):
            self._lapse("unwatched", done.lost, state.reached_ns, state.reached_ns, outcome)
        state.entry, state.attempts = max(state.entry, done.entry, key=parse_id), 0

    def _lapse(
        self, kind: Literal["off", "unwatched"], cause: str, since_ns: int, until_ns: int, outcome: Outcome
    ) -> None:
        lapse = self.state.lapse
        if lapse and (lapse.kind, lapse.cause) == (kind, cause) and lapse.until_ns <= until_ns:
            self.state.lapse = lapse._replace(until_ns=until_ns)
        else:
            self.end_lapse(since_ns, outcome)
            self.state.lapse = Lapse(self.alerter.identity, kind, cause, since_ns, until_ns)

    def end_lapse(self, time_ns: int, outcome: Outcome) -> None:
        """At the next step. A watch is known to have been off only for as long as there were steps."""
        lapse, self.state.lapse = self.state.lapse, None
        if lapse is None:
            return
        until_ns = time_ns if time_ns > lapse.since_ns else lapse.until_ns
        if lapse.kind == "off":
            until_ns = min(until_ns, lapse.until_ns + _CLOCKS_APART_NS)
        if until_ns - lapse.since_ns > _JITTER_NS:
            outcome.lapses.append(lapse._replace(until_ns=until_ns))
