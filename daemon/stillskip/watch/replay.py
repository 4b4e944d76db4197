"""Works through the records that a camera had stored when the replay began. It keeps no state between runs."""

import bisect
import threading
from collections.abc import Iterable, Iterator, Mapping

from stillskip.config import Watch, zone_camera
from stillskip.errors import RecordError, StillskipError
from stillskip.fleet.store import WITHHELD
from stillskip.llm.scoring import scorer_name
from stillskip.records import Continuity, Reading, Record, Span
from stillskip.runtime import log
from stillskip.watch.alert_state import AlertState
from stillskip.watch.job import WorkerContext
from stillskip.watch.llm_client import LlmClient
from stillskip.watch.notices import Notices
from stillskip.watch.plan import WatchGroup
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

    def __init__(self, context: WorkerContext, camera: str, watches: Mapping[str, Watch]) -> None:
        self._backends = context.llms.backends
        self._spans: dict[Watch, dict[str, list[Span]]] = {watch: {} for watch in watches.values()}  # by scorer
        for watch, own in self._spans.items():
            for span in context.reader.scores(camera, watch.question, watch.zone, watch.choices):
                own.setdefault(span.scorer, []).append(span)

    def __call__(self, watch: Watch, step: WatchedStep) -> Reading | None:
        if not self._spans[watch]:
            return None
        try:
            spans = self._spans[watch].get(scorer_name(self._backends.for_record(step.picture.record)), [])
        except StillskipError:  # asking then meets it too, and says so
            return None
        after = bisect.bisect_right(spans, step.time_ns, key=lambda span: span.time_ns)
        return next((span.reading for span in spans[max(0, after - 2) : after] if step.time_ns <= span.until_ns), None)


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
        known, alert_filter = (
            _StoredReadings(context, camera, watches),
            context.alert_filter(camera, self._source, context.reader, True),
        )
        return Tracker(camera, watches, alert_states, self.llm.read, known, alert_filter)

    def trial(self, since_ns: int, until_ns: int) -> Iterator[int]:
        """Stores the scores of that time, and raises nothing. Yields the time that it has got to."""
        context, tracker, reached_ns = self._context, self._tracker(), since_ns
        for outcome in track(tracker, self._steps(context.reader.range(self._source, since_ns, until_ns)), at_once=16):
            self._state_store.commit({}, [], spans := [*outcome.spans, *tracker.close_spans()])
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
