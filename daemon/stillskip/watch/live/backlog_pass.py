"""The pass of some watches over video that they have jumped over: from Redis, or else from the archive."""

from collections.abc import Iterator, Mapping, Sequence

from stillskip.errors import RecordError
from stillskip.records import AlertEvent, Reader, Record, parse_id
from stillskip.records.coverage.watches import STATE
from stillskip.records.problems import verified
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, AlertState
from stillskip.watch.frame_selection import FrameSelector
from stillskip.watch.items import Outcome, RecordDone
from stillskip.watch.job import Job
from stillskip.watch.live.backlog import Backlog
from stillskip.watch.live.live_pass import ATTEMPTS, UNDECIDED_S
from stillskip.watch.live.owned import OwnedWatches
from stillskip.watch.state_store import AlertStateStore
from stillskip.watch.steps import StepBuilder, WatchedStep
from stillskip.watch.tail import outage
from stillskip.watch.tracker import track

_AT_ONCE = 16  # steps in a turn
_HOLE_NS = 5 * NS


class BacklogPass:
    """The work on some backlogs that end together."""

    def __init__(
        self, job: Job, watches: OwnedWatches, backlogs: Sequence[Backlog], states: Mapping[str, str], first: bool
    ) -> None:
        """`states` are as stored. With `first`, this worker counts among the backlogs' `attempts`."""
        self._job, self._watches, self._source, context = job, watches, job.source, job.context
        self._backlogs = {each.identity: each for each in backlogs}
        self._after = min((each.entry for each in backlogs), key=parse_id)
        self._last_entry, self._until_ns = backlogs[0].last_entry, backlogs[0].until_ns or 0
        self._stored = {each.stored_as: states[each.stored_as] for each in backlogs}
        self._state_store = AlertStateStore(
            context.store.connection, watches.group.camera, context.settings.history_age
        )
        following = next(context.store.outlines(self._source, f"({self._after}", "+"), None)
        is_in_redis = self._after == "0-0" or (
            following and parse_id(following.previous or "0") <= parse_id(self._after)
        )
        self._reader: Reader = context.recent if is_in_redis else context.reader
        for backlog in backlogs:
            backlog.attempts += first
        self._tracker = watches.tracker(job, self._backlogs, self._reader, FrameSelector(watches.selector.anchor))

    def _has_expired_before(self, record: Record, last: Record | None, after: str) -> bool:
        """An archive leaves out records that hold nothing new, so there a hole need not be a loss."""
        reader = self._reader
        if reader is self._job.context.recent or reader.store.newest(self._source, after) is None:
            return parse_id(record.meta.get("previous", record.id)) > parse_id(after)
        since_ns, until_ns = last.time_ns[-1] if last else parse_id(after)[0] * 10**6, record.time_ns[0]
        hole = reader.coverage(self._source, since_ns, until_ns) if until_ns - since_ns > _HOLE_NS else []
        return any(period.kind == "expired" or period.cause == "archive_behind" for period in hole)

    def _items(self) -> Iterator[WatchedStep | RecordDone]:
        notices, masks, after = self._job.notices, self._job.context.incidents.masks(), self._after
        steps, last = StepBuilder(self._reader.resolve), None
        is_deadly = max(each.attempts for each in self._backlogs.values()) > ATTEMPTS
        for entry, fields in self._reader.store.entries(self._source, f"({after}", self._last_entry):
            record, lost = verified(self._source, entry, fields, notices.problem), "set_aside"
            if record and self._has_expired_before(record, last, after):
                yield RecordDone(max(after, f"{parse_id(entry)[0] - 1}-0", key=parse_id), "expired")
            try:
                if is_deadly:
                    raise RecordError("workers keep dying on it")
                if record and masks.withhold_record(record):
                    lost = "withheld"
                elif record:
                    own, lost = steps.of_record(record), ""
                    yield from (step for step in own if entry != self._last_entry or step.time_ns <= self._until_ns)
            except RecordError as error:
                notices.dead_letter(entry, str(error))
            if lost:
                steps.skip()
            yield RecordDone(entry, lost or None)
            after, last, is_deadly = entry, record or last, False
        if after == self._after:
            yield RecordDone(self._last_entry, "expired")

    def _commit(self, outcome: Outcome, live_states: Mapping[str, str] | None = None, done: bool = False) -> None:
        outcome.alerts = [alert | {"late": True} for alert in outcome.alerts]
        states = {each.stored_as: "" if done else each.dump() for each in self._backlogs.values()}
        self._state_store.expect(self._stored, self._stored)
        self._watches.commit(self._job, self._state_store, states | dict(live_states or {}), outcome, self._reader)
        self._stored = states
        for since_ns, until_ns in {
            (each.since_ns, each.until_ns) for each in outcome.lapses if each.cause == "expired"
        }:
            self._job.notices.skipped(since_ns, until_ns, "expired")

    def _commit_sifted(self, outcome: Outcome) -> None:
        alerts: list[AlertEvent] = []
        live_states = {}
        for alert in outcome.alerts:
            identity = alert["watch"]
            if not (backlog := self._backlogs[identity]).ends_inherited(alert):
                alerts += backlog.sift(alert)
                continue
            stored = self._state_store.load([STATE + identity])
            live = AlertState.parse(stored[STATE + identity] or "{}")
            if sent := backlog.hand_over(
                alert, Alerter(alert["camera"], identity, self._watches.watch(identity), live)
            ):
                alerts, self._stored = alerts + sent, self._stored | stored
                live_states[STATE + identity] = live.dump()  # the live pass then starts again from that
        outcome.alerts = alerts
        outcome.spans += self._tracker.spans.close()
        self._commit(outcome, live_states)

    def turns(self) -> Iterator[float]:
        """Yields, after each little work, the seconds until it can go on."""
        self._commit(Outcome())
        events = self._job.context.recent.events(self._source, min(each.reached_ns for each in self._backlogs.values()))
        outages = [each for each in filter(None, map(outage, events)) if each.time_ns < self._until_ns]
        for outcome in track(self._tracker, self._items(), outages, _AT_ONCE):
            self._commit_sifted(outcome)
            yield UNDECIDED_S if self._tracker.undecided else 0
        last = Outcome()
        for cursor in self._tracker.cursors:
            last.alerts += self._backlogs[cursor.alerter.identity].finish(cursor.alerter)
            cursor.end_lapse(self._until_ns, last)
        self._commit(last, done=True)
