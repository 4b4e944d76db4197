"""A digest of the night: what was raised, what else happened, and what could not be seen."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from stillskip.config.schedule import Schedule, parse_schedule
from stillskip.incidents import IncidentQuery, IncidentService
from stillskip.llm.captions import shown_captions
from stillskip.notify.dispatcher import Dispatcher, place
from stillskip.notify.sinks import Notification, Sink
from stillskip.records import AlertEvent, Period, Reader
from stillskip.records.coverage.watches import registrations, unrecorded
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import digest
from stillskip.watch.job import Job, WorkerContext
from stillskip.watch.state_store import AlertStateStore

SOURCE = "-digest"  # no camera has this name
_TASK = "digest"
_MINUTE_NS = 60 * NS
_LONGEST = 7 * 24 * 60  # minutes
_LINES, _COUNTED = 12, 10_000


def ended_between(schedule: Schedule, after_ns: int, now_ns: int) -> tuple[int, int] | None:
    """The last of its stretches that did, within a day."""
    minutes = range(now_ns // _MINUTE_NS, max(after_ns // _MINUTE_NS, now_ns // _MINUTE_NS - 24 * 60), -1)
    for end in minutes:
        if schedule.ends_at(end * _MINUTE_NS):
            earlier = (m for m in range(end - 1, end - _LONGEST, -1) if schedule.begins_at(m * _MINUTE_NS))
            return next(earlier, end - _LONGEST) * _MINUTE_NS, end * _MINUTE_NS
    return None


def _some(lines: Sequence[str], heading: str) -> Iterator[str]:
    if lines:
        yield from ("", heading, *lines[:_LINES])
    if len(lines) > _LINES:
        yield f"and {len(lines) - _LINES} more"


def _unwatched_lines(
    reader: Reader, camera: str, coverage: Sequence[Period], since_ns: int, until_ns: int
) -> Iterator[str]:
    """Of time that was recorded, but that a watch was not on for, has yet to judge, or never will."""
    lost = {period.cause for period in filter(None, map(unrecorded, coverage))}
    for watch in registrations(reader.store.watch_states(camera)):
        seconds: Counter[str] = Counter()
        for period in reader.watched(camera, watch.identity, since_ns, until_ns):
            if period.kind != "watched" and period.cause not in (*lost, "schedule"):
                seconds[f"{period.kind}: {period.cause}".replace("_", " ")] += (period.until_ns - period.since_ns) // NS
        for why, total_s in seconds.most_common():
            if total_s >= 60:
                yield f"{camera}, {watch.title}: {round(total_s / 60)} min ({why})"


def compose(reader: Reader, incidents: IncidentService, schedule: Schedule, since_ns: int, until_ns: int) -> AlertEvent:
    """Its words."""

    def when(time_ns: int) -> str:
        return datetime.fromtimestamp(time_ns / NS, schedule.zone).strftime("%a %d %b %H:%M")

    found = incidents.page(IncidentQuery(since_ns=since_ns, before=(until_ns, ""), limit=_COUNTED))
    real = [each for each in reversed(found) if not each.wrong_by and not each.replay]
    raised = [f"{when(e.time_ns)}, {e.source}, {e.name or e.question}: {e.sentence or ''}".rstrip(": ") for e in real]
    captions, blind, masks = [], [], incidents.masks()
    for camera in reader.cameras():
        notes = [n for n in shown_captions(reader, masks, camera, since_ns) if since_ns <= n["time_ns"] < until_ns]
        captions += [(note["time_ns"], f"{when(note['time_ns'])}, {camera}: {note.get('text')}") for note in notes]
        minutes: Counter[str] = Counter()
        coverage = reader.coverage(camera, since_ns, until_ns)
        for period in coverage:
            if period.kind in ("gap", "offline") and period.reason not in ("removed", "end of file"):
                minutes[period.cause or f"offline: {period.reason}"] += (period.until_ns - period.since_ns) // NS
        if (total_s := minutes.total()) >= 60:
            blind.append(f"{camera}: {round(total_s / 60)} min ({minutes.most_common(1)[0][0]})")
        blind += _unwatched_lines(reader, camera, coverage, since_ns, until_ns)
    lines = [f"{when(since_ns)} to {when(until_ns)}, {schedule.zone.key}"]
    lines += [
        *_some(raised, "Incidents"),
        *_some(blind, "Not seen"),
        *_some([t for _, t in sorted(captions)], "Activity"),
    ]
    title = {0: "No incidents", 1: "1 incident"}.get(len(real), f"{len(real)} incidents")
    return AlertEvent(type="digest", title=f"Digest: {title}", text="\n".join(lines), incidents=len(real))


def _due(since_ns: int, until_ns: int) -> AlertEvent:
    """It is stored without its words, which a mask or a deletion could not reach there."""
    note = AlertEvent(type="digest", key=digest(_TASK, until_ns))
    return note | {"since_ns": since_ns, "time_ns": until_ns, "time": iso_time(until_ns)}


class DigestJob(Job):
    """The job that sends a digest at the end of each scheduled period."""

    kind, tasks = _TASK, frozenset({_TASK})

    def __init__(self, context: WorkerContext, sinks: Sequence[Sink]) -> None:
        super().__init__(context, SOURCE)
        self._state_store = AlertStateStore(context.store.connection, SOURCE, context.settings.history_age)
        self.dispatchers = [Dispatcher(context, SOURCE, sink, _TASK) for sink in sinks]
        self._looked_ns: int | None = None
        self._composed: tuple[object, Notification] | None = None  # with what it rests on
        for dispatcher in self.dispatchers:
            dispatcher.wanted, dispatcher.message_of = lambda note: note["type"] == "digest", self._message

    def _message(self, note: AlertEvent) -> Notification:
        context, incidents = self.context, self.context.incidents
        incidents.fleet.sync()
        basis = note["key"], incidents.fleet.version
        if (composed := self._composed) is None or composed[0] != basis:
            schedule = parse_schedule(context.settings.digest or "")
            words = compose(context.reader, incidents, schedule, note["since_ns"], note["time_ns"])
            composed = self._composed = basis, Notification(note | words)
        return composed[1]

    def reset(self) -> None:
        self._looked_ns = None

    def _take_up(self) -> int:
        place(self.context.store.connection, SOURCE, self.dispatchers)
        if not (stored := self._state_store.load([_TASK])[_TASK]):
            self._state_store.commit({_TASK: (stored := str(time.time_ns()))})
        return int(stored)

    def work(self) -> float:
        self.begun = True
        if not self.owned():
            self.reset()
            return 1
        schedule, now_ns = parse_schedule(self.context.settings.digest or ""), time.time_ns()
        if stretch := ended_between(schedule, self._looked_ns or self._take_up(), now_ns):
            self._state_store.commit({_TASK: str(now_ns)}, [_due(*stretch)])
            for dispatcher in self.dispatchers:
                dispatcher.wake()
        self._looked_ns = now_ns
        return 1
