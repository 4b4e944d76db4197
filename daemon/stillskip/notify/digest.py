"""A digest of the night: what was raised, what else happened, and what could not be seen."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from stillskip.config.schedule import Schedule, parse_schedule
from stillskip.incidents.incident import Wanted
from stillskip.incidents.service import Register
from stillskip.llm.captions import shown_captions
from stillskip.notify.dispatcher import Courier
from stillskip.notify.sinks import Message, Sink
from stillskip.records import Reader
from stillskip.records.notes import AlertEvent
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import digest
from stillskip.watch.job import Context, Job
from stillskip.watch.state_store import Ledger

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


def compose(reader: Reader, register: Register, schedule: Schedule, since_ns: int, until_ns: int) -> AlertEvent:
    """Its words."""

    def when(time_ns: int) -> str:
        return datetime.fromtimestamp(time_ns / NS, schedule.zone).strftime("%a %d %b %H:%M")

    found = register.page(Wanted(since_ns=since_ns, before=(until_ns, ""), limit=_COUNTED))
    incidents = [each for each in reversed(found) if not each.wrong_by and not each.replay]
    raised = [
        f"{when(e.time_ns)}, {e.source}, {e.name or e.question}: {e.sentence or ''}".rstrip(": ") for e in incidents
    ]
    captions, blind, masks = [], [], register.masks()
    for camera in reader.cameras():
        notes = [n for n in shown_captions(reader, masks, camera, since_ns) if since_ns <= n["time_ns"] < until_ns]
        captions += [(note["time_ns"], f"{when(note['time_ns'])}, {camera}: {note.get('text')}") for note in notes]
        minutes: Counter[str] = Counter()
        for period in reader.coverage(camera, since_ns, until_ns):
            if period.kind in ("gap", "offline") and period.reason not in ("removed", "end of file"):
                minutes[period.cause or f"offline: {period.reason}"] += (period.until_ns - period.since_ns) // NS
        if (total_s := minutes.total()) >= 60:
            blind.append(f"{camera}: {round(total_s / 60)} min ({minutes.most_common(1)[0][0]})")
    lines = [f"{when(since_ns)} to {when(until_ns)}, {schedule.zone.key}"]
    lines += [
        *_some(raised, "Incidents"),
        *_some(blind, "Not seen"),
        *_some([t for _, t in sorted(captions)], "Activity"),
    ]
    title = {0: "No incidents", 1: "1 incident"}.get(len(incidents), f"{len(incidents)} incidents")
    return AlertEvent(type="digest", title=f"Digest: {title}", text="\n".join(lines), incidents=len(incidents))


def _due(since_ns: int, until_ns: int) -> AlertEvent:
    """It is stored without its words, which a mask or a deletion could not reach there."""
    note = AlertEvent(type="digest", key=digest(_TASK, until_ns))
    return note | {"since_ns": since_ns, "time_ns": until_ns, "time": iso_time(until_ns)}


class Digest(Job):
    kind, tasks = _TASK, frozenset({_TASK})

    def __init__(self, context: Context, sinks: Sequence[Sink]) -> None:
        super().__init__(context, SOURCE)
        self._ledger = Ledger(context.store.connection, SOURCE, context.settings.history_age)
        self.couriers = couriers = [Courier(context, SOURCE, sink, _TASK, lambda note: True) for sink in sinks]
        self._composed: tuple[object, Message] | None = None  # with what it rests on
        for courier in couriers:
            courier.message_of = self._message

    def _message(self, note: AlertEvent) -> Message:
        context, register = self.context, self.context.register
        register.fleet.sync()
        basis = note["key"], register.fleet.version
        if (composed := self._composed) is None or composed[0] != basis:
            schedule = parse_schedule(context.settings.digest or "")
            words = compose(context.reader, register, schedule, note["since_ns"], note["time_ns"])
            composed = self._composed = basis, Message(note | words)
        return composed[1]

    def spell(self, owned: frozenset[str]) -> None:
        schedule = parse_schedule(self.context.settings.digest or "")
        if not (stored := self._ledger.load([_TASK])[_TASK]):
            self._ledger.commit({_TASK: (stored := str(time.time_ns()))})
        looked_ns, ring = int(stored), True
        while self.owned():
            if stretch := ended_between(schedule, looked_ns, now_ns := time.time_ns()):
                ring = bool(self._ledger.commit({_TASK: str(now_ns)}, [_due(*stretch)]))
            for courier in self.couriers if ring else ():
                courier.ring()
            looked_ns, ring = now_ns, False
            self.stopping.wait(1)
