"""Watches on one live camera: where they start, what they are fed, and what is skipped when they fall behind."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stillskip.config.camera import zone_camera
from stillskip.errors import RedisUnavailable
from stillskip.records.ids import parse_id
from stillskip.records.notes import AlertEvent
from stillskip.records.scores import Span
from stillskip.watch import metrics
from stillskip.watch.alert_state import Alerter, Standing
from stillskip.watch.feeder import Feeder
from stillskip.watch.job import Context, Delivery, Job
from stillskip.watch.llm_client import Stopped
from stillskip.watch.notices import Notices
from stillskip.watch.plan import Post
from stillskip.watch.state_store import Ledger, TakenOver
from stillskip.watch.tail import Tail
from stillskip.watch.tracker import Passed, Tracker, stream_of

STALE_MS = 10_000  # a watch that nobody kept for longer starts again from now
_ATTEMPTS = 5  # a record that this many workers died on has probably been killing them
_MOST_READ, _SLOW_ROUND_S = 8, 1.0
_QUIET_S = 1.0  # then no later step is waited for


def _state_name(identity: str) -> str:
    return f"watch:{identity}"


class LiveWatches(Job):
    kind = "watch"

    def __init__(self, context: Context, post: Post, couriers: Sequence[Delivery], from_start: bool) -> None:
        """`from_start` is for a camera that began to publish after the worker did."""
        notices = Notices(context.store.connection, post.camera, context.show, post.zone)
        super().__init__(context, zone_camera(post.camera, post.zone), notices)
        self.post, self.tasks, self._from_start = post, frozenset(post.watches), from_start
        self._counted = False  # this worker is among the `attempts`
        self.removed: frozenset[str] = frozenset()  # set it before stopping: no worker has these any more
        self._ledger = Ledger(context.store.connection, post.camera, context.settings.history_age)
        self.couriers = couriers

    def _now_ms(self) -> int:
        return self.context.roster.share(self.source).now_ms or time.time_ns() // 10**6

    def begin(self) -> None:
        super().begin()
        start = None if self._from_start else self.context.store.newest(self.source)
        for identity in self.tasks:
            with suppress(TakenOver):
                if not any(self._ledger.load([name := _state_name(identity)]).values()):
                    self._ledger.commit({name: Standing(start or "0-0", saved_ms=self._now_ms()).dump()})
        if owned := self.owned():
            self._save(self._take_up(owned))

    def _take_up(self, owned: frozenset[str]) -> dict[str, Standing]:
        stored = self._ledger.load([_state_name(identity) for identity in owned])
        share, newest = self.context.roster.share(self.source), self.context.store.newest(self.source) or "0-0"
        standings, skipped = {}, set()
        for identity in owned:
            # If Redis has lost the state, what it still has came since.
            text = stored[_state_name(identity)] or Standing(saved_ms=share.now_ms).dump()
            standing = standings[identity] = Standing.parse(text)
            saved_ms = parse_id(standing.entry)[0] if standing.saved_ms is None else standing.saved_ms
            if saved_ms < share.since_ms.get(identity, 0) - STALE_MS:
                if parse_id(newest) > parse_id(standing.entry):
                    skipped.add(standing.entry)
                    standing.entry, standing.candidate = newest, None
                standing.saved_ms, standing.attempts = share.now_ms, 0
        if skipped:
            self._skipped(min(skipped, key=parse_id), newest)
        return standings

    def _skipped(self, after: str, last: str) -> None:
        since, until = (self.context.reader.get(self.source, entry) for entry in (after, last))
        since_ns = since.time_ns[-1] if since else parse_id(after)[0] * 10**6
        since_ns = since_ns or next((record.time_ns[0] for record in self.context.reader.range(self.source)), 0)
        self.notices.skipped(since_ns, until.time_ns[-1] if until else parse_id(last)[0] * 10**6, "stopped")

    def _save(
        self,
        standings: Mapping[str, Standing],
        notes: Sequence[AlertEvent] = (),
        spans: Sequence[tuple[str, Span]] = (),
        growing: Mapping[str, Span] | None = None,
    ) -> None:
        states = {stream: "" for stream, _ in spans} | {stream: span.dump() for stream, span in (growing or {}).items()}
        for identity, standing in standings.items():
            standing.saved_ms = self._now_ms()
            states[_state_name(identity)] = standing.dump()
        for note in self._ledger.commit(states, list(map(self.context.illustrated, notes)), spans):
            self.context.show(note)
        if notes:
            self._ring(standings)

    def _ring(self, identities: Mapping[str, Standing]) -> None:
        for courier in self.couriers:
            if courier.identity in identities:
                courier.ring()

    def _abandoned_spans(self, owned: frozenset[str]) -> list[tuple[str, Span]]:
        """Those that were growing when a worker died."""
        streams = list({stream_of(self.post.watches[identity]) for identity in owned})
        stored = Ledger(self.context.store.connection, self.post.camera, 0).load(streams)
        spans = {stream: Span.parse(json.loads(text)) for stream, text in stored.items() if text}
        return [(stream, span) for stream, span in spans.items() if span]

    def spell(self, owned: frozenset[str]) -> None:
        standings = self._take_up(owned)
        for standing in standings.values():
            standing.attempts += not self._counted
        self._counted = True
        since_ms = min(standing.saved_ms or 0 for standing in standings.values())
        self._save(standings, spans=self._abandoned_spans(owned))
        self._ring(standings)
        after = min((standing.entry for standing in standings.values()), key=parse_id)
        watches = {each: self.post.watches[each] for each in owned}
        vetting = self.context.vetting(self.post.camera, self.source)
        tracker = Tracker(self.post.camera, watches, standings, self.asker.read, vetting=vetting)
        tail = Tail(self.context.store, self.source, after, self.notices, since_ms)
        if max(standing.attempts for standing in standings.values()) > _ATTEMPTS:
            for clip in tail.read(1):
                self.notices.set_aside(clip.entry, "workers keep dying on it")
                tracker.items.append(Passed(clip.entry))
        try:
            self._follow(owned, standings, tracker, tail)
        except Stopped:
            with suppress(TakenOver, RedisUnavailable):
                self._leave_as_stored(owned)
            raise

    def _leave_as_stored(self, owned: frozenset[str]) -> None:
        """The work in hand is dropped, but not by a death."""
        standings = self._take_up(owned)
        for standing in standings.values():
            standing.attempts = 0
        self._save(standings)

    def _follow(self, owned: frozenset[str], standings: dict[str, Standing], tracker: Tracker, tail: Tail) -> None:
        feeder, most = Feeder(self.context, self.source, tail, tracker, self.notices), 1
        fed_at = -math.inf
        while self.owned() == owned:
            self.position = min((standing.entry for standing in standings.values()), key=parse_id)
            self.notices.flush()
            if feeder.feed(most):
                fed_at = time.monotonic()
            if not tracker.items:
                continue
            busy_s = self.asker.busy_s
            outcome = tracker.advance(final=feeder.at_clip_end or time.monotonic() - fed_at > _QUIET_S)
            self._save(standings, outcome.notes, outcome.spans, tracker.growing)
            self.context.keep_scenes(outcome.scenes)
            busy_s = self.asker.busy_s - busy_s
            feeder.spent(busy_s, outcome.steps)
            most = 2 if busy_s > _SLOW_ROUND_S else min(_MOST_READ, 2 * most)
            metrics.STEPS.labels(self.source).inc(outcome.steps)
        for standing in standings.values():
            standing.attempts = 0
        self._save(standings, spans=tracker.close_spans())

    def run(self) -> None:
        super().run()
        for identity in self.removed:
            with suppress(TakenOver, RedisUnavailable):
                self._forget(identity)

    def _forget(self, identity: str) -> None:
        """A watch that is gone will never clear its incident."""
        if stored := self._ledger.load([name := _state_name(identity)])[name]:
            standing = Standing.parse(stored)
            alerter = Alerter(self.post.camera, identity, self.post.watches[identity], standing)
            note = alerter.interrupt("cleared", "removed", time.time_ns())
            for written in self._ledger.commit({name: ""}, [self.context.illustrated(note)] if note else []):
                self.context.show(written)
            self._ring({identity: standing})
