"""Takes one camera's steps in order, and gives its watches' alerts and score spans. Its callbacks do all the I/O."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stillskip.config import Watch
from stillskip.incidents import Scene
from stillskip.llm.scoring import Question
from stillskip.records import AlertEvent, Reading, Span, parse_id
from stillskip.records.scores import scores_stream
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, AlertState, Observation
from stillskip.watch.frame_selection import FrameSelector, ShownFrame
from stillskip.watch.steps import TokenFrame, WatchedStep
from stillskip.watch.suppression import AlertFilter

_RETRY_NS = 60 * NS  # a picture that was dead-lettered, and still shows, is asked about again
_SPAN_NS = 600 * NS

Read = Callable[[Sequence[TokenFrame], Sequence[Question]], None]
Known = Callable[[Watch, WatchedStep], Reading | None]


@dataclass(frozen=True)
class Outage:
    """The moment at which a camera went offline."""

    time_ns: int
    reason: str


@dataclass(frozen=True)
class RecordDone:
    """A marker that all of this record's steps have been given, or never will be."""

    entry: str


@dataclass
class Outcome:
    """What some steps have led to."""

    alerts: list[AlertEvent] = field(default_factory=list)
    spans: list[tuple[str, Span]] = field(default_factory=list)  # those that ended, each with its stream
    scenes: dict[str, Scene] = field(default_factory=dict)  # by the incident that each raised
    steps: int = 0


def question_of(watch: Watch) -> Question:
    return Question(watch.question, watch.choices)


def stream_of(watch: Watch) -> str:
    return scores_stream(watch.question, watch.zone, watch.choices)


class Tracker:
    """The state machine of one camera's watches."""

    def __init__(
        self,
        camera: str,
        watches: Mapping[str, Watch],
        alert_states: Mapping[str, AlertState],
        read: Read,
        known: Known = lambda watch, step: None,
        alert_filter: AlertFilter | None = None,
    ) -> None:
        """Both mappings are by a watch's id. `known` gives readings that need not be asked for."""
        self.alerters = [
            Alerter(camera, identity, watch, alert_states[identity]) for identity, watch in watches.items()
        ]
        self.items: deque[WatchedStep | Outage | RecordDone] = deque()
        self.growing: dict[str, Span] = {}  # by stream
        self._streams = {alerter: stream_of(alerter.watch) for alerter in self.alerters}
        self._read, self._known, self._selector = read, known, FrameSelector()
        self._alert_filter = alert_filter or AlertFilter()
        self._last: WatchedStep | None = None
        self._failed_ns = 0

    @staticmethod
    def _is_new(step: WatchedStep, state: AlertState) -> bool:
        if step.epoch == state.epoch:
            return step.pts > state.pts
        return parse_id(step.entry) > parse_id(state.entry)

    def _wanted(self, step: WatchedStep) -> list[Question]:
        return [
            question_of(each.watch)
            for each in self.alerters
            if self._is_new(step, each.state)
            and each.watch.is_on(step.time_ns)
            and self._known(each.watch, step) is None
        ]

    def _select(self, final: bool) -> None:
        items = [item for item in self.items if not isinstance(item, RecordDone)]
        questions: dict[Question, None] = {}
        shown_frames: dict[TokenFrame, ShownFrame] = {}
        for item, following in zip(items, [*items[1:], None], strict=False):
            if not isinstance(item, WatchedStep):
                continue
            picture, wanted = item.picture, self._wanted(item)
            if picture.failed and abs(item.time_ns - self._failed_ns) > _RETRY_NS:
                picture.readings, picture.failed = {}, False
            questions |= dict.fromkeys(wanted)
            if picture not in shown_frames and not picture.readings.keys() >= set(wanted):
                moves_on = (
                    isinstance(following, WatchedStep) and following.picture is not picture and self._wanted(following)
                )
                shown_frames[picture] = ShownFrame(picture, item.time_ns, final if following is None else not moves_on)
        if shown_frames:
            self._selector.select(
                list(shown_frames.values()), list(questions), lambda own: self._read(own, list(questions))
            )
            self._failed_ns = max((each.time_ns for each in shown_frames.values() if each.picture.failed), default=0)

    def advance(self, final: bool) -> Outcome:
        """Unless it is `final`, the last few steps may stay for the next call."""
        self._select(final)
        outcome = Outcome()
        while self.items:
            match item := self.items[0]:
                case WatchedStep() if not item.picture.readings.keys() >= set(self._wanted(item)):
                    break
                case WatchedStep():
                    self._observe(item, outcome)
                case Outage():
                    outcome.alerts += self._go_offline(item)
                    outcome.spans += self.close_spans()
                case RecordDone():
                    for state in (each.state for each in self.alerters):
                        state.entry, state.attempts = max(state.entry, item.entry, key=parse_id), 0
            self.items.popleft()
        return outcome

    def _observe(self, step: WatchedStep, outcome: Outcome) -> None:
        fresh: dict[str, Reading] = {}
        for alerter in (each for each in self.alerters if self._is_new(step, each.state)):
            watch, state = alerter.watch, alerter.state
            if step.epoch != state.epoch:
                state.candidate = None
            state.epoch, state.pts = step.epoch, step.pts
            if reason := watch.why_off(step.time_ns):
                alert = alerter.end("cleared", Observation(step.entry, step.pts, step.time_ns, 0.0), reason=reason)
            else:
                reading = self._known(watch, step)
                if reading is None and (reading := step.picture.readings[question_of(watch)]) is not None:
                    fresh[self._streams[alerter]] = reading
                alert = None if reading is None else self._judge(alerter, step, reading, outcome)
            outcome.alerts += [alert] if alert else []
        self._extend_spans(step, fresh, outcome)
        self._last = step
        outcome.steps += 1

    def _judge(self, alerter: Alerter, step: WatchedStep, reading: Reading, outcome: Outcome) -> AlertEvent | None:
        watch, state, alert_filter = alerter.watch, alerter.state, self._alert_filter
        if (
            not isinstance(reading, str)
            and reading >= alerter.clears_below
            and alert_filter.is_false_positive(watch, step, reading)
        ):
            reading = 0.0
        raised_ns, candidate = state.raised_ns, state.candidate
        alert = alerter.observe(Observation(step.entry, step.pts, step.time_ns, reading))
        if alert is None or alert["type"] != "raised":
            return alert
        if watch.confirm:
            if (opinion := alert_filter.opinion(watch, step)).agrees is False:
                state.raised, state.incident = False, None
                state.raised_ns, state.candidate = raised_ns, candidate
                return None
            alert |= {"confirmed": True} if opinion.agrees else {"confirmed": False, "unconfirmed": opinion.problem}
        outcome.scenes[alert["key"]] = alert_filter.scene(step.picture)
        return alert

    def _extend_spans(self, step: WatchedStep, readings: dict[str, Reading], outcome: Outcome) -> None:
        unbroken, scorer = self._last is not None and self._last.epoch == step.epoch, step.picture.scorer
        earlier, self.growing = self.growing, {}
        for stream, reading in readings.items():
            span = earlier.get(stream) if unbroken else None
            if span and (span.reading, span.scorer) == (reading, scorer) and step.time_ns - span.time_ns < _SPAN_NS:
                self.growing[stream] = replace(earlier.pop(stream), until_ns=step.time_ns, steps=span.steps + 1)
            else:
                self.growing[stream] = Span(step.time_ns, step.time_ns, step.pts, 1, reading, scorer)
        outcome.spans += earlier.items()

    def close_spans(self) -> list[tuple[str, Span]]:
        spans, self.growing = list(self.growing.items()), {}
        return spans

    def _go_offline(self, outage: Outage) -> list[AlertEvent]:
        """It ends the incidents that had begun by then. A camera's clock may be some seconds from ours."""
        begun = [each for each in self.alerters if (each.state.raised_ns or 0) <= outage.time_ns + 5 * NS]
        return [alert for each in begun if (alert := each.interrupt("offline", outage.reason, outage.time_ns))]
