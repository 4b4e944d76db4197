"""Works through the records that a camera had stored when the replay began. It keeps no state between runs."""

import bisect
import threading
from collections.abc import Iterable, Iterator

from stillskip.config import Watch, zone_camera
from stillskip.errors import RecordError, StillskipError
from stillskip.fleet.store import WITHHELD
from stillskip.llm.scoring import scorer_name
from stillskip.records import Continuity, Reading, Record
from stillskip.runtime import log
from stillskip.watch.alert_state import AlertState
from stillskip.watch.job import WorkerContext
from stillskip.watch.llm_client import LlmClient
from stillskip.watch.notices import Notices
from stillskip.watch.plan import WatchGroup
from stillskip.watch.scores.scorer import WatchScorer
from stillskip.watch.state_store import AlertStateStore
from stillskip.watch.steps import StepBuilder, WatchedStep
from stillskip.watch.tail import outage
from stillskip.watch.tracker import Tracker, track


def stored_records(context: WorkerContext, camera: str, end: str | None, notices: Notices) -> Iterator[Record]:
    continuity = Continuity(camera, "0-0", notices.problem)
    for entry, fields in context.reader.store.entries(camera, "-", end) if end else ():
        if record := continuity.check(entry, fields):
            yield record


class _StoredReadings:
    """A lookup of the scores that are stored already, so that a replay need not ask again."""

    def __init__(self, context: WorkerContext, group: WatchGroup, scorer: WatchScorer) -> None:
        self._backends, self._scorer = context.llms.backends, scorer
        self._spans = {each: context.reader.scores(group.camera, **each.scored_as) for each in group.watches.values()}

    def __call__(self, watch: Watch, step: WatchedStep) -> Reading | None:
        spans = self._spans[watch]
        after = bisect.bisect_right(spans, step.time_ns, key=lambda span: span.time_ns)
        if not after or (span := spans[after - 1]).until_ns < step.time_ns:
            return None
        try:
            model_scorer = scorer_name(self._backends.for_record(step.picture.record))
        except StillskipError:  # asking then meets it too, and says so
            return None
        return span.reading if span.scorer == self._scorer.name(watch, model_scorer) else None


class Replay:
    """One pass of a group of watches over stored records."""

    def __init__(self, context: WorkerContext, group: WatchGroup) -> None:
        self._context, self._group, self._source = context, group, zone_camera(group.camera, group.zone)
        self._end = context.reader.store.newest(self._source)
        self._outages = list(filter(None, map(outage, context.reader.events(self._source))))
        self._notices = Notices(context.store.connection, group.camera, context.show, replay=True)
        self._state_store = AlertStateStore(context.store.connection, group.camera, context.settings.history_age)
        self.stopping = threading.Event()
        self.llm = LlmClient(context.llms, self._notices, self.stopping, patient=True)

    def _steps(self, records: Iterable[Record]) -> Iterator[WatchedStep]:
        steps, masks, withheld = StepBuilder(self._context.reader.resolve), self._context.incidents.masks(), 0
        for record in records:
            if masks.withhold_record(record):
                withheld += 1
                continue
            try:
                yield from steps.of_record(record)
            except RecordError as error:
                self._notices.dead_letter(record.id, str(error))
        if withheld:
            log.warning(f"some video is passed over: {WITHHELD}", camera=self._source, clips=withheld)

    def _tracker(self) -> Tracker:
        context, camera, watches = self._context, self._group.camera, self._group.by_identity()
        alert_states = {identity: AlertState() for identity in watches}
        scorer = context.scorer(self._group, context.reader, self.llm, patient=True)
        known, opinions = (
            _StoredReadings(context, self._group, scorer),
            context.second_opinions(self._source, context.reader, True),
        )
        return Tracker(camera, watches, alert_states, self.llm.read, known, scorer, opinions)

    def trial(self, since_ns: int, until_ns: int) -> Iterator[int]:
        """Stores the scores of that time, and raises nothing. Yields the time that it has got to."""
        context, tracker, reached_ns = self._context, self._tracker(), since_ns
        for outcome in track(tracker, self._steps(context.reader.range(self._source, since_ns, until_ns)), at_once=16):
            self._state_store.commit({}, [], spans := [*outcome.spans, *tracker.spans.close()])
            reached_ns = max([reached_ns, *(span.until_ns for _, span in spans)])
            yield reached_ns
        if self.llm.unserved and not self.llm.answers:
            raise self.llm.unserved

    def run(self) -> None:
        context = self._context
        steps = self._steps(stored_records(context, self._source, self._end, self._notices))
        for outcome in track(self._tracker(), steps, self._outages):
            alerts = [context.illustrated(alert, context.reader) | {"replay": True} for alert in outcome.alerts]
            if context.reader.store.growing:  # else there is only an archive, and no Redis
                self._state_store.commit({}, alerts, outcome.spans)
                context.keep_scenes(outcome.scenes)
            for alert in alerts:
                context.show(alert)
        self._notices.flush(now=True)
