"""Takes one camera's steps in order, and gives its watches' alerts and score spans. Its callbacks do all the I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from stillskip.config import Watch
from stillskip.llm.readings import Question
from stillskip.records import Reading
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, AlertState, EarlierWatch
from stillskip.watch.cursor import Cursor, ReadStep
from stillskip.watch.frame_selection import FrameSelector, ShownFrame
from stillskip.watch.items import Item, Outage, Outcome, RecordDone
from stillskip.watch.scores.scorer import WatchScorer
from stillskip.watch.scores.span_log import SpanLog
from stillskip.watch.second_opinions import SecondOpinions
from stillskip.watch.steps import TokenFrame, WatchedStep

_RETRY_NS = 60 * NS  # a picture that was dead-lettered, and still shows, is asked about again
_REST_NS = 2 * NS
Read = Callable[[Sequence[TokenFrame], Sequence[Question]], None]
Known = Callable[[Watch, WatchedStep], Reading | None]


def _each_next(items: Sequence[Item]) -> list[Item | None]:
    """What follows each. A thinned step does not count, or steady movement would look like stops, each worth a look."""
    following: list[Item | None] = [None]
    for item in reversed(items):
        following.append(following[-1] if isinstance(item, WatchedStep) and item.thinned else item)
    return following[-2::-1] if items else []


class Tracker:
    """The state machine of one camera's watches."""

    def __init__(
        self,
        camera: str,
        watches: Mapping[str, Watch],
        alert_states: Mapping[str, AlertState],
        read: Read,
        known: Known = lambda watch, step: None,
        scorer: WatchScorer | None = None,
        opinions: SecondOpinions | None = None,
        earlier: Mapping[str, Sequence[EarlierWatch]] | None = None,
        selector: FrameSelector | None = None,
    ) -> None:
        """The mappings are by a watch's identity. `known` gives readings that need not be asked for."""
        self.scorer, self.spans = scorer or WatchScorer(), SpanLog()
        opinions, earlier = opinions or SecondOpinions(), earlier or {}
        alerters = (
            Alerter(camera, identity, watch, alert_states[identity], earlier.get(identity, ()))
            for identity, watch in watches.items()
        )
        self.cursors = [Cursor(alerter, self.scorer, opinions, self.spans) for alerter in alerters]
        self.items: deque[Item] = deque()
        self._read, self._known, self._selector = read, known, selector or FrameSelector()
        self._last: WatchedStep | None = None
        self._failed_ns = self._moved_ns = self._number = 0

    @property
    def undecided(self) -> bool:
        """Whether a watch waits for a second opinion, or for another zone."""
        return any(cursor.queue for cursor in self.cursors)

    @staticmethod
    def _watch_on(cursor: Cursor, step: WatchedStep) -> Watch | None:
        watch = cursor.watch_for(step)
        return watch if watch and watch.is_on(step.time_ns) else None

    def _wanted(self, step: WatchedStep) -> list[Question]:
        watches = (self._watch_on(cursor, step) for cursor in self.cursors if cursor.is_new(step))
        unknown = (watch for watch in watches if watch and self._known(watch, step) is None)
        return [question for watch in unknown for question in self.scorer.criteria(watch).own_questions]

    def _select(self, final: bool) -> None:
        items = [item for item in self.items if not isinstance(item, RecordDone)]
        questions: dict[Question, None] = {}
        shown_frames: dict[TokenFrame, ShownFrame] = {}
        for item, following in zip(items, _each_next(items), strict=True):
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
        self._drain(outcome)
        while self.items:
            if not isinstance(item := self.items[0], WatchedStep):
                for cursor in self.cursors:
                    cursor.queue.append(item)
                outcome.spans += self.spans.close() if isinstance(item, Outage) else []
            elif item.picture.readings.keys() >= set(self._wanted(item)):
                self._hand_out(item, outcome)
            else:
                break
            self.items.popleft()
            self._drain(outcome)
        return outcome

    def _drain(self, outcome: Outcome) -> None:
        for cursor in self.cursors:
            cursor.drain(outcome)
        outcome.spans += [] if self.undecided else self.spans.close(before=self._number)

    def _hand_out(self, step: WatchedStep, outcome: Outcome) -> None:
        moves = self._last is None or step.picture is not self._last.picture
        stirred = moves and self._last is not None and step.time_ns - self._moved_ns >= _REST_NS
        self._number += 1 if self._last and self._last.epoch == step.epoch else 2
        for cursor in (each for each in self.cursors if each.is_new(step)):
            watch = self._watch_on(cursor, step)
            known = self._known(watch, step) if watch else None
            cursor.queue.append(ReadStep(step, self._number, step.picture.readings, known, stirred))
        self._last, self._moved_ns = step, step.time_ns if moves else self._moved_ns
        outcome.steps += 1


def track(
    tracker: Tracker, items: Iterable[WatchedStep | RecordDone], outages: Iterable[Outage] = (), at_once: int = 64
) -> Iterator[Outcome]:
    """Takes it through stored video, to the end of `items`."""
    waiting, epoch = sorted(outages, key=lambda each: -each.time_ns), None
    for item in items:
        if isinstance(item, WatchedStep):
            while item.epoch != epoch and waiting and waiting[-1].time_ns < item.time_ns:
                if (outage := waiting.pop()).lasts_until(item):
                    tracker.items.append(outage)
            epoch = item.epoch
        tracker.items.append(item)
        if len(tracker.items) >= at_once:
            yield tracker.advance(final=False)
        while tracker.undecided:
            yield tracker.advance(final=False)
    tracker.items += waiting[-1:]
    outcome = tracker.advance(final=True)
    while tracker.undecided:
        yield outcome
        outcome = tracker.advance(final=True)
    outcome.spans += tracker.spans.close()
    yield outcome
