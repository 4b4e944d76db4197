"""Watches on one live camera: where they start, what they are fed, and what is skipped when they fall behind."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stillskip.config import zone_camera
from stillskip.errors import RedisUnavailable
from stillskip.records import AlertEvent, Span, parse_id
from stillskip.watch import metrics
from stillskip.watch.alert_state import Alerter, AlertState
from stillskip.watch.feeder import Feeder
from stillskip.watch.job import Delivery, Job, WorkerContext
from stillskip.watch.llm_client import Stopped
from stillskip.watch.notices import Notices
from stillskip.watch.plan import WatchGroup
from stillskip.watch.state_store import AlertStateStore, TakenOver
from stillskip.watch.tail import Tail
from stillskip.watch.tracker import RecordDone, Tracker, stream_of

STALE_MS = 10_000  # a watch that nobody kept for longer starts again from now
_ATTEMPTS = 5  # a record that this many workers died on has probably been killing them
_MAX_READ, _SLOW_ROUND_S = 8, 1.0
_QUIET_S = 1.0  # then no later step is waited for


def _state_name(identity: str) -> str:
    return f"watch:{identity}"


class WatchJob(Job):
    """The job that runs one group of watches on a live camera."""

    kind = "watch"

    def __init__(
        self, context: WorkerContext, group: WatchGroup, dispatchers: Sequence[Delivery], from_start: bool
    ) -> None:
        """`from_start` is for a camera that began to publish after the worker did."""
        notices = Notices(context.store.connection, group.camera, context.show, group.zone)
        super().__init__(context, zone_camera(group.camera, group.zone), notices)
        self.group, self.tasks, self._from_start = group, frozenset(group.watches), from_start
        self._counted = False  # this worker is among the `attempts`
        self.removed: frozenset[str] = frozenset()  # set it before stopping: no worker has these any more
        self._state_store = AlertStateStore(context.store.connection, group.camera, context.settings.history_age)
        self.dispatchers = dispatchers

    def _now_ms(self) -> int:
        return self.context.assignment.share(self.source).now_ms or time.time_ns() // 10**6

    def begin(self) -> None:
        super().begin()
        start = None if self._from_start else self.context.store.newest(self.source)
        for identity in self.tasks:
            with suppress(TakenOver):
                if not any(self._state_store.load([name := _state_name(identity)]).values()):
                    self._state_store.commit({name: AlertState(start or "0-0", saved_ms=self._now_ms()).dump()})
        if owned := self.owned():
            self._save(self._take_up(owned))

    def _take_up(self, owned: frozenset[str]) -> dict[str, AlertState]:
        stored = self._state_store.load([_state_name(identity) for identity in owned])
        share, newest = self.context.assignment.share(self.source), self.context.store.newest(self.source) or "0-0"
        alert_states, skipped = {}, set()
        for identity in owned:
            # If Redis has lost the state, what it still has came since.
            text = stored[_state_name(identity)] or AlertState(saved_ms=share.now_ms).dump()
            state = alert_states[identity] = AlertState.parse(text)
            saved_ms = parse_id(state.entry)[0] if state.saved_ms is None else state.saved_ms
            if saved_ms < share.since_ms.get(identity, 0) - STALE_MS:
                if parse_id(newest) > parse_id(state.entry):
                    skipped.add(state.entry)
                    state.entry, state.candidate = newest, None
                state.saved_ms, state.attempts = share.now_ms, 0
        if skipped:
            self._skipped(min(skipped, key=parse_id), newest)
        return alert_states

    def _skipped(self, after: str, last: str) -> None:
        since, until = (self.context.reader.get(self.source, entry) for entry in (after, last))
        since_ns = since.time_ns[-1] if since else parse_id(after)[0] * 10**6
        since_ns = since_ns or next((record.time_ns[0] for record in self.context.reader.range(self.source)), 0)
        self.notices.skipped(since_ns, until.time_ns[-1] if until else parse_id(last)[0] * 10**6, "stopped")

    def _save(
        self,
        alert_states: Mapping[str, AlertState],
        alerts: Sequence[AlertEvent] = (),
        spans: Sequence[tuple[str, Span]] = (),
        growing: Mapping[str, Span] | None = None,
    ) -> None:
        states = {stream: "" for stream, _ in spans} | {stream: span.dump() for stream, span in (growing or {}).items()}
        for identity, state in alert_states.items():
            state.saved_ms = self._now_ms()
            states[_state_name(identity)] = state.dump()
        for alert in self._state_store.commit(states, list(map(self.context.illustrated, alerts)), spans):
            self.context.show(alert)
        if alerts:
            self._wake(alert_states)

    def _wake(self, identities: Mapping[str, AlertState]) -> None:
        for dispatcher in self.dispatchers:
            if dispatcher.identity in identities:
                dispatcher.wake()

    def _abandoned_spans(self, owned: frozenset[str]) -> list[tuple[str, Span]]:
        """Those that were growing when a worker died."""
        streams = list({stream_of(self.group.watches[identity]) for identity in owned})
        stored = AlertStateStore(self.context.store.connection, self.group.camera, 0).load(streams)
        spans = {stream: Span.parse(json.loads(text)) for stream, text in stored.items() if text}
        return [(stream, span) for stream, span in spans.items() if span]

    def run_while_owner(self, owned: frozenset[str]) -> None:
        alert_states = self._take_up(owned)
        for state in alert_states.values():
            state.attempts += not self._counted
        self._counted = True
        since_ms = min(state.saved_ms or 0 for state in alert_states.values())
        self._save(alert_states, spans=self._abandoned_spans(owned))
        self._wake(alert_states)
        after = min((state.entry for state in alert_states.values()), key=parse_id)
        watches = {each: self.group.watches[each] for each in owned}
        alert_filter = self.context.alert_filter(self.group.camera, self.source)
        tracker = Tracker(self.group.camera, watches, alert_states, self.llm.read, alert_filter=alert_filter)
        tail = Tail(self.context.store, self.source, after, self.notices, since_ms)
        if max(state.attempts for state in alert_states.values()) > _ATTEMPTS:
            for clip in tail.read(1):
                self.notices.dead_letter(clip.entry, "workers keep dying on it")
                tracker.items.append(RecordDone(clip.entry))
        try:
            self._follow(owned, alert_states, tracker, tail)
        except Stopped:
            with suppress(TakenOver, RedisUnavailable):
                self._leave_as_stored(owned)
            raise

    def _leave_as_stored(self, owned: frozenset[str]) -> None:
        """The work in hand is dropped, but not by a death."""
        alert_states = self._take_up(owned)
        for state in alert_states.values():
            state.attempts = 0
        self._save(alert_states)

    def _follow(self, owned: frozenset[str], alert_states: dict[str, AlertState], tracker: Tracker, tail: Tail) -> None:
        feeder, most = Feeder(self.context, self.source, tail, tracker, self.notices), 1
        fed_at = -math.inf
        while self.owned() == owned:
            self.position = min((state.entry for state in alert_states.values()), key=parse_id)
            self.notices.flush()
            if feeder.feed(most):
                fed_at = time.monotonic()
            if not tracker.items:
                continue
            busy_s = self.llm.busy_s
            outcome = tracker.advance(final=feeder.at_clip_end or time.monotonic() - fed_at > _QUIET_S)
            self._save(alert_states, outcome.alerts, outcome.spans, tracker.growing)
            self.context.keep_scenes(outcome.scenes)
            busy_s = self.llm.busy_s - busy_s
            feeder.spent(busy_s, outcome.steps)
            most = 2 if busy_s > _SLOW_ROUND_S else min(_MAX_READ, 2 * most)
            metrics.STEPS.labels(self.source).inc(outcome.steps)
        for state in alert_states.values():
            state.attempts = 0
        self._save(alert_states, spans=tracker.close_spans())

    def run(self) -> None:
        super().run()
        for identity in self.removed:
            with suppress(TakenOver, RedisUnavailable):
                self._forget(identity)

    def _forget(self, identity: str) -> None:
        """A watch that is gone will never clear its incident."""
        if stored := self._state_store.load([name := _state_name(identity)])[name]:
            state = AlertState.parse(stored)
            alerter = Alerter(self.group.camera, identity, self.group.watches[identity], state)
            alert = alerter.interrupt("cleared", "removed", time.time_ns())
            for written in self._state_store.commit({name: ""}, [self.context.illustrated(alert)] if alert else []):
                self.context.show(written)
            self._wake({identity: state})
