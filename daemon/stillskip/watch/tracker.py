"""Takes one camera's steps in order, and gives its watches' alerts and score spans. Its callbacks do all the I/O."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stillskip.config import Watch
from stillskip.incidents.false_positives import Scene
from stillskip.llm.scoring import Question
from stillskip.records.ids import parse_id
from stillskip.records.notes import AlertEvent
from stillskip.records.scores import Reading, Span, scores_stream
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, Seen, Standing
from stillskip.watch.frame_selection import Looking, Showing
from stillskip.watch.steps import Picture, Step
from stillskip.watch.suppression import Vetting

_RETRY_NS = 60 * NS  # a picture that was set aside, and still shows, is asked about again
_SPAN_NS = 600 * NS

Read = Callable[[Sequence[Picture], Sequence[Question]], None]
Known = Callable[[Watch, Step], Reading | None]


@dataclass(frozen=True)
class Outage:
    time_ns: int
    reason: str


@dataclass(frozen=True)
class Passed:
    """All of this record's steps have been given, or never will be."""

    entry: str


@dataclass
class Outcome:
    notes: list[AlertEvent] = field(default_factory=list)
    spans: list[tuple[str, Span]] = field(default_factory=list)  # those that ended, each with its stream
    scenes: dict[str, Scene] = field(default_factory=dict)  # by the incident that each raised
    steps: int = 0


def question_of(watch: Watch) -> Question:
    return Question(watch.question, watch.choices)


def stream_of(watch: Watch) -> str:
    return scores_stream(watch.question, watch.zone, watch.choices)


class Tracker:
    def __init__(
        self,
        camera: str,
        watches: Mapping[str, Watch],
        standings: Mapping[str, Standing],
        read: Read,
        known: Known = lambda watch, step: None,
        vetting: Vetting | None = None,
    ) -> None:
        """Both mappings are by a watch's id. `known` gives readings that need not be asked for."""
        self.alerters = [Alerter(camera, identity, watch, standings[identity]) for identity, watch in watches.items()]
        self.items: deque[Step | Outage | Passed] = deque()
        self.growing: dict[str, Span] = {}  # by stream
        self._streams = {alerter: stream_of(alerter.watch) for alerter in self.alerters}
        self._read, self._known, self._looking = read, known, Looking()
        self._vetting = vetting or Vetting()
        self._last: Step | None = None
        self._failed_ns = 0

    @staticmethod
    def _is_new(step: Step, standing: Standing) -> bool:
        if step.epoch == standing.epoch:
            return step.pts > standing.pts
        return parse_id(step.entry) > parse_id(standing.entry)

    def _wanted(self, step: Step) -> list[Question]:
        return [
            question_of(each.watch)
            for each in self.alerters
            if self._is_new(step, each.standing)
            and each.watch.is_on(step.time_ns)
            and self._known(each.watch, step) is None
        ]

    def _look(self, final: bool) -> None:
        items = [item for item in self.items if not isinstance(item, Passed)]
        questions: dict[Question, None] = {}
        showings: dict[Picture, Showing] = {}
        for item, following in zip(items, [*items[1:], None], strict=False):
            if not isinstance(item, Step):
                continue
            picture, wanted = item.picture, self._wanted(item)
            if picture.failed and abs(item.time_ns - self._failed_ns) > _RETRY_NS:
                picture.readings, picture.failed = {}, False
            questions |= dict.fromkeys(wanted)
            if picture not in showings and not picture.readings.keys() >= set(wanted):
                moves_on = isinstance(following, Step) and following.picture is not picture and self._wanted(following)
                showings[picture] = Showing(picture, item.time_ns, final if following is None else not moves_on)
        if showings:
            self._looking.look(list(showings.values()), list(questions), lambda own: self._read(own, list(questions)))
            self._failed_ns = max((each.time_ns for each in showings.values() if each.picture.failed), default=0)

    def advance(self, final: bool) -> Outcome:
        """Unless it is `final`, the last few steps may stay for the next call."""
        self._look(final)
        outcome = Outcome()
        while self.items:
            match item := self.items[0]:
                case Step() if not item.picture.readings.keys() >= set(self._wanted(item)):
                    break
                case Step():
                    self._observe(item, outcome)
                case Outage():
                    outcome.notes += self._go_offline(item)
                    outcome.spans += self.close_spans()
                case Passed():
                    for standing in (each.standing for each in self.alerters):
                        standing.entry, standing.attempts = max(standing.entry, item.entry, key=parse_id), 0
            self.items.popleft()
        return outcome

    def _observe(self, step: Step, outcome: Outcome) -> None:
        fresh: dict[str, Reading] = {}
        for alerter in (each for each in self.alerters if self._is_new(step, each.standing)):
            watch, standing = alerter.watch, alerter.standing
            if step.epoch != standing.epoch:
                standing.candidate = None
            standing.epoch, standing.pts = step.epoch, step.pts
            if reason := watch.why_off(step.time_ns):
                note = alerter.end("cleared", Seen(step.entry, step.pts, step.time_ns, 0.0), reason=reason)
            else:
                reading = self._known(watch, step)
                if reading is None and (reading := step.picture.readings[question_of(watch)]) is not None:
                    fresh[self._streams[alerter]] = reading
                note = None if reading is None else self._judge(alerter, step, reading, outcome)
            outcome.notes += [note] if note else []
        self._extend_spans(step, fresh, outcome)
        self._last = step
        outcome.steps += 1

    def _judge(self, alerter: Alerter, step: Step, reading: Reading, outcome: Outcome) -> AlertEvent | None:
        watch, standing, vetting = alerter.watch, alerter.standing, self._vetting
        if (
            not isinstance(reading, str)
            and reading >= alerter.clears_below
            and vetting.is_known_wrong(watch, step, reading)
        ):
            reading = 0.0
        raised_ns, candidate = standing.raised_ns, standing.candidate
        note = alerter.observe(Seen(step.entry, step.pts, step.time_ns, reading))
        if note is None or note["type"] != "raised":
            return note
        if watch.confirm:
            if (opinion := vetting.opinion(watch, step)).agrees is False:
                standing.raised, standing.incident = False, None
                standing.raised_ns, standing.candidate = raised_ns, candidate
                return None
            note |= {"confirmed": True} if opinion.agrees else {"confirmed": False, "unconfirmed": opinion.problem}
        outcome.scenes[note["key"]] = vetting.scene(step.picture)
        return note

    def _extend_spans(self, step: Step, readings: dict[str, Reading], outcome: Outcome) -> None:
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
        begun = [each for each in self.alerters if (each.standing.raised_ns or 0) <= outage.time_ns + 5 * NS]
        return [note for each in begun if (note := each.interrupt("offline", outage.reason, outage.time_ns))]
