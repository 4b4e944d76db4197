"""Keeps one group's registrations in line with its settings: where new watches start, and how removed ones end."""

import time
from collections.abc import Collection

from stillskip.config import Watch, validate, zone_camera
from stillskip.records import AlertEvent, Record, parse_id
from stillskip.records.coverage.watches import STATE, Registration, passes_of, registrations
from stillskip.units import NS
from stillskip.watch.alert_state import Alerter, AlertState, EarlierWatch
from stillskip.watch.job import WorkerContext
from stillskip.watch.live.backlog import Backlog
from stillskip.watch.plan import WatchGroup, new_identity
from stillskip.watch.state_store import AlertStateStore

_EARLIER_KEPT = 16


def _made_ns(group: WatchGroup, stored_id: str) -> int | None:
    """None if the store did not see it come."""
    return max((until_ns for until_ns, rules in group.earlier.get(stored_id, ()) if rules is None), default=None)


def earlier_watches(group: WatchGroup, registration: Registration) -> list[EarlierWatch]:
    stored = group.earlier.get(registration.id, [])
    if stored and stored[0][1] is None and stored[0][0] > registration.since_ns:
        stored = stored[1:]  # the store is younger than the watch, which was there all along
    present, earlier = group.watches[registration.id], []
    for until_ns, rules in sorted([*stored, *registration.earlier], key=lambda each: each[0]):
        was_here = rules is not None and rules.get("zone") == group.zone
        earlier.append(EarlierWatch(until_ns, present.with_rules(rules) if rules and was_here else None))
    return earlier


def _state_within(record: Record, time_ns: int) -> AlertState:
    """Past its steps up to that time."""
    passed = [pts for pts, at_ns in zip(record.pts, record.time_ns, strict=True) if at_ns < time_ns]
    entry = record.id if len(passed) == len(record.pts) else record.meta.get("previous", "0-0")
    return AlertState(entry=entry, epoch=record.epoch, pts=passed[-1] if passed else record.pts[0] - 1)


class Registrar:
    """One change to a camera's registrations, which `commit` stores whole."""

    def __init__(
        self,
        context: WorkerContext,
        group: WatchGroup,
        states: dict[str, str],
        shared: Collection[str],
        had: Collection[str],
    ) -> None:
        """By their ids, `shared` are the watches that other workers have, and `had` those that this one has had."""
        self._context, self._group, self._source = context, group, zone_camera(group.camera, group.zone)
        self.states = states
        self._changes: dict[str, str] = {}
        self._alerts: list[AlertEvent] = []
        every = registrations(self.states)
        self._identities = {each.identity for each in every}
        self.registered = {each.id: each for each in every if each.zone == group.zone}
        wanted = {*group.watches, *group.left_out}
        ours = (each for each in self.registered.values() if each.origin == group.origin or each.id in had)
        unwanted = [each for each in ours if each.id not in wanted]
        self.gone = [each for each in unwanted if each.id not in shared]
        self.going = len(self.gone) < len(unwanted)  # others have yet to follow

    def _start_now(self, from_start: bool) -> AlertState:
        reader = self._context.recent
        if not from_start and (latest := reader.latest(self._source)):
            return AlertState(entry=latest.id, reached_ns=latest.time_ns[-1] + 1)
        first = next(reader.range(self._source), None)
        return AlertState(reached_ns=first.time_ns[0] if first else 0)

    def _start_at(self, made_ns: int) -> AlertState:
        """No earlier than what Redis holds. If that has lost the watch's state, older video has had its alerts."""
        reader = self._context.recent
        entry = reader.store.newest(self._source, str(made_ns // 10**6))
        if entry and (record := reader.get(self._source, entry)):
            state = _state_within(record, made_ns)
        else:
            state = self._start_now(from_start=True)
        state.reached_ns, state.saved_ms = max(state.reached_ns, made_ns), made_ns // 10**6
        state.made_ns = made_ns
        return state

    def _predecessor(self, stored_id: str, watch: Watch) -> Registration | None:
        """A watch of a file or a command line has no id of its own, so an edit may give it another."""
        made_ns = _made_ns(self._group, stored_id)
        for each in self.gone:
            before = validate(Watch, each.rules)
            removed_ns = max((until_ns for until_ns, _ in self._group.earlier.get(each.id, ())), default=0)
            at_once = made_ns is None or abs(made_ns - removed_ns) < NS
            if at_once and before.scored_as == watch.scored_as:
                return each
        return None

    def _new(self, stored_id: str, watch: Watch, from_start: bool) -> Registration:
        identity, made_ns = new_identity(stored_id, watch, self._identities), _made_ns(self._group, stored_id)
        self._identities.add(identity)
        if text := self.states.get(STATE + identity):  # of an earlier release, which registered nothing
            state = AlertState.parse(text)
            state.reached_ns = state.reached_ns or parse_id(state.entry)[0] * 10**6
        else:
            state = self._start_now(from_start) if made_ns is None else self._start_at(made_ns)
            state.saved_ms = state.saved_ms or time.time_ns() // 10**6
        self._changes[STATE + identity] = state.dump()
        group = self._group
        return Registration(stored_id, identity, state.reached_ns, group.origin, group.zone, watch.name, watch.rules)

    def add_missing(self, from_start: bool) -> None:
        """With `from_start`, a watch of unknown age starts at the oldest record, and otherwise after the newest."""
        for stored_id, watch in self._group.watches.items():
            if stored_id in self.registered:
                continue
            if registration := self._predecessor(stored_id, watch):
                self.gone.remove(registration)
                self._changes[registration.stored_as] = ""
                earlier = self._group.earlier.get(registration.id, ())
                registration.earlier += [(until_ns, rules) for until_ns, rules in earlier if rules]
                del self.registered[registration.id]
                registration.id = stored_id
            self.registered[stored_id] = registration or self._new(stored_id, watch, from_start)
            self._note(self.registered[stored_id])

    def _note(self, registration: Registration) -> None:
        if (text := registration.dump()) != self.states.get(registration.stored_as):
            self._changes[registration.stored_as] = text

    def revise(self, stored_id: str, sinks: list[str]) -> None:
        """For its owner. An edit that the store did not see, as of a worker's own file, counts from now."""
        registration, watch, now_ns = self.registered[stored_id], self._group.watches[stored_id], time.time_ns()
        if registration.rules != watch.rules:
            stored_ns = (until_ns for until_ns, _ in self._group.earlier.get(stored_id, ()))
            if max(stored_ns, default=0) <= max(registration.noted_ns, registration.since_ns):
                registration.earlier.append((now_ns, registration.rules))
            registration.rules, registration.noted_ns = watch.rules, now_ns
        registration.earlier = registration.earlier[-_EARLIER_KEPT:]
        registration.name, registration.origin, registration.sinks = watch.name, self._group.origin, sinks
        self._note(registration)

    def remove(self, registration: Registration) -> None:
        """A watch that is gone will never clear its incidents."""
        camera, identity = self._group.camera, registration.identity
        watch = validate(Watch, registration.rules | {"name": registration.name})
        for name, text in passes_of(self.states, identity).items():
            state = Backlog.parse(text)
            alerter = Alerter(camera, identity, watch, state)
            if name == STATE + identity:
                self._alerts += filter(None, [alerter.interrupt("cleared", "removed", time.time_ns())])
            elif state.joined is False:  # of any other, all that has been sent is the live pass's
                self._alerts += state.finish(alerter, "removed")
            self._changes[name] = ""
        self._changes[registration.stored_as] = ""
        del self.registered[registration.id]

    def commit(self) -> None:
        """Raises `TakenOver` if another worker was first."""
        if not self._changes:
            return
        context = self._context
        state_store = AlertStateStore(context.store.connection, self._group.camera, context.settings.history_age)
        state_store.expect(self.states, self._changes)
        alerts = [context.illustrated(alert, context.recent) for alert in self._alerts]
        for written in state_store.commit(self._changes, alerts):
            context.show(written)
        self.states = {name: text for name, text in (self.states | self._changes).items() if text}
        self._changes, self._alerts = {}, []
