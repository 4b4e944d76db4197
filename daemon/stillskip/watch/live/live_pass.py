"""The pass of some watches over a camera's newest video, for as long as nothing about them changes."""

import json
import math
import time
from collections.abc import Mapping, Sequence

from stillskip.records import Span, parse_id
from stillskip.records.coverage.watches import BACKLOG, STATE
from stillskip.units import NS
from stillskip.watch.alert_state import AlertState
from stillskip.watch.items import Outcome, RecordDone
from stillskip.watch.job import IDLE_S, Job
from stillskip.watch.live.backlog import Backlog, jump
from stillskip.watch.live.feeder import Feeder, Pace, is_worth_a_jump
from stillskip.watch.live.owned import OwnedWatches
from stillskip.watch.scores.criteria import stream_of
from stillskip.watch.state_store import AlertStateStore
from stillskip.watch.tail import Tail

ATTEMPTS = 5  # a record that this many workers died on has probably been killing them
_MAX_BACKLOGS = 1000  # of one camera. With so many, its watches stay behind rather than jump again.
_MAX_READ, _SLOW_ROUND_S = 8, 1.0
_QUIET_S = 1.0  # then no later step is waited for
UNDECIDED_S = 0.1  # between looks for a second opinion, or for another zone's record


class LivePass:
    """The live pass of a job's watches. It begins with a jump to the newest step, if they are far behind."""

    def __init__(
        self, job: Job, watches: OwnedWatches, states: Mapping[str, str], pace: Pace, first: bool, behind: bool
    ) -> None:
        """`states` are as stored. It is this worker's `first` pass, or follows one that fell `behind`."""
        self._job, self._watches, self._pace, context = job, watches, pace, job.context
        identities = [each.identity for each in watches.registered]
        self._states = {identity: AlertState.parse(states.get(STATE + identity, "{}")) for identity in identities}
        self._state_store = AlertStateStore(
            context.store.connection, watches.group.camera, context.settings.history_age
        )
        self._state_store.expect(states, [STATE + identity for identity in identities])
        backlogs = [Backlog.parse(text) for name, text in states.items() if name.startswith(BACKLOG)]
        self._unsettled = {
            each.identity: each for each in backlogs if each.joined is None and each.identity in identities
        }
        self._has_room = len(backlogs) < _MAX_BACKLOGS
        self.settled = False  # a backlog, since the caller last cleared this
        for state in self._states.values():
            state.attempts += first
        self._jump_if(behind)
        self._save(Outcome(spans=self._abandoned_spans(states)), list(self._unsettled.values()))
        self._tracker = watches.tracker(job, self._states, context.recent, watches.selector)
        since_ms = min(state.reached_ns // 10**6 or state.saved_ms or 1 for state in self._states.values())
        self._tail = Tail(context.store, job.source, self.position, job.notices, since_ms)
        self._feeder = Feeder(context, job.source, self._tail, self._tracker, job.notices, pace)
        self._most, self._fed_at, self._moved_on, self._interrupted = 1, -math.inf, False, False
        if max(state.attempts for state in self._states.values()) > ATTEMPTS:
            for clip in self._tail.read(1):
                job.notices.dead_letter(clip.entry, "workers keep dying on it")
                self._tracker.items.append(RecordDone(clip.entry, "set_aside"))

    @property
    def position(self) -> str:
        return min((state.entry for state in self._states.values()), key=parse_id)

    @property
    def blind(self) -> str | None:
        return last.blind if (last := self._feeder.steps.last) else None

    def problems(self) -> dict[str, str]:
        """Why some of its watches' questions cannot be relied on, by their ids."""
        last, watches = self._feeder.steps.last, self._watches
        found = {
            each.id: last and self._tracker.scorer.problem(watches.group.watches[each.id], last.picture.record)
            for each in watches.registered
        }
        return {stored_id: problem for stored_id, problem in found.items() if problem}

    def _jump_if(self, behind: bool) -> None:
        reader, source, now_ms = self._job.context.recent, self._job.source, time.time_ns() // 10**6
        if (newest := reader.latest(source)) is None:
            return
        before_newest = parse_id(newest.meta.get("previous", "0-0"))
        is_live = newest.meta.get("clock") != "file"
        for identity, state in self._states.items():
            if parse_id(state.entry) >= before_newest:
                continue
            waiting_s, stalled_s = (
                (newest.time_ns[0] - state.reached_ns) / NS,
                abs(now_ms - (state.saved_ms or 0)) / 1000,
            )
            trimmed = state.entry != "0-0" and reader.store.newest(source, state.entry) is None
            if behind or trimmed or (is_live and self._has_room and is_worth_a_jump(waiting_s, stalled_s)):
                self._unsettled[identity] = jump(identity, state, newest, self._unsettled.get(identity))

    def _abandoned_spans(self, states: Mapping[str, str]) -> list[tuple[str, Span]]:
        """Those that were growing when the last pass ended."""
        streams = {stream_of(self._watches.group.watches[each.id]) for each in self._watches.registered}
        spans = {stream: Span.parse(json.loads(states[stream])) for stream in streams & states.keys()}
        return [(stream, span) for stream, span in spans.items() if span]

    def _save(self, outcome: Outcome, backlogs: Sequence[Backlog], growing: Mapping[str, Span] | None = None) -> None:
        states = {stream: "" for stream, _ in outcome.spans}
        states |= {stream: span.dump() for stream, span in (growing or {}).items()}
        states |= {backlog.stored_as: backlog.dump() for backlog in backlogs}
        for identity, state in self._states.items():
            state.saved_ms = time.time_ns() // 10**6
            states[STATE + identity] = state.dump()
        self._watches.commit(self._job, self._state_store, states, outcome, self._job.context.recent)

    def feed(self) -> None:
        """Raises `FellBehind`. While the engine is down it reads nothing more, so that its memory is bounded."""
        if not self._interrupted and self._feeder.feed(self._most, may_jump=self._moved_on and self._has_room):
            self._fed_at = time.monotonic()

    @property
    def has_work(self) -> bool:
        return bool(self._tracker.items) or self._tracker.undecided

    def judge(self) -> None:
        tracker, llm = self._tracker, self._job.llm
        busy_s, self._interrupted = llm.busy_s, True
        outcome = tracker.advance(final=self._feeder.at_clip_end or time.monotonic() - self._fed_at > _QUIET_S)
        self._interrupted = False
        llm.note_outage(None)
        settled = [self._unsettled.pop(identity) for identity in outcome.junctions.keys() & self._unsettled.keys()]
        for backlog in settled:
            backlog.settle(outcome.junctions[backlog.identity])
        self._save(outcome, settled, tracker.spans.growing)
        self.settled |= bool(settled)
        self._moved_on |= outcome.steps > 0
        self._pace.spent(busy_s := llm.busy_s - busy_s, outcome.steps)
        self._most = 2 if busy_s > _SLOW_ROUND_S else min(_MAX_READ, 2 * self._most)

    @property
    def next_turn_s(self) -> float:
        if not self._tail.caught_up:
            return 0
        if self._tracker.undecided:
            return UNDECIDED_S
        return _QUIET_S / 4 if self._tracker.items or self._tail.outages else IDLE_S

    def leave(self) -> None:
        """The work in hand is dropped, but not by a death."""
        for state in self._states.values():
            state.attempts = 0
        self._save(Outcome(spans=self._tracker.spans.close()), [])
