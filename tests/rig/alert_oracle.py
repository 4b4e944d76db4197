"""Judges what reached the sinks against the visits that the cameras really showed."""

from collections import Counter
from typing import NamedTuple

from stillskip.notify.troubles import LOSING

from rig.visited import shows_visitor

_DATED_S = 1.5  # how far a frame's time may be from the truth
_SEEN_S = 1.5  # of a visit. With so much recorded, some step lies inside it.


class Visit(NamedTuple):
    camera: str
    since_s: float
    until_s: float

    def has(self, alert):
        return (
            alert["camera"] == self.camera
            and self.since_s - _DATED_S < alert["time_ns"] / 1e9 < self.until_s + _DATED_S
        )

    def overlap_s(self, spans_ns):
        return sum(max(0, min(self.until_s, end / 1e9) - max(self.since_s, start / 1e9)) for start, end in spans_ns)


def _told(hook, camera):
    """The times of which a sink has heard that they were not watched. A trouble that only delays is no excuse."""
    return [
        (period["since_ns"], period["until_ns"])
        for notice in hook.notices
        if notice["type"] == "skipped" or notice["cause"] in LOSING
        for period in notice["periods"]
        if period["camera"] == camera and period["until_ns"]
    ]


def _unended(hook):
    lasting = set()
    for notice in (each for each in hook.notices if each["type"] != "skipped"):
        for period in notice["periods"]:
            (lasting.discard if period["until_ns"] else lasting.add)((period["camera"], period["cause"]))
    return lasting


class AlertOracle:
    def __init__(self, console, reader, hooks, question):
        self._console, self._reader, self._hooks, self.outcomes = console, reader, hooks, Counter()
        self._incidents = {}
        before = ""
        while page := console.get(f"/api/incidents?limit=1000{before}"):
            self._incidents |= {each["id"]: each for each in page if each["question"] == question}
            before = f"&until_ns={page[-1]['time_ns'] - 1}"

    def _of_incident(self, identity):
        if (incident := self._incidents.get(identity)) is None:
            yield "it has no incident"
            return
        if incident["open"] or incident["end_reason"] in ("unknown", "no_worker"):
            yield "its watch never ended its incident"
        status, picture, _ = self._console.http("GET", f"/api/incidents/{identity}/picture.jpg")
        if status != 200 or not shows_visitor(picture):
            yield "its incident lacks its picture"
        then = (
            f"camera={incident['camera']}&since_ns={incident['time_ns'] - 10**9}&until_ns={incident['time_ns'] + 10**6}"
        )
        if not self._console.get(f"/api/search?q=red&{then}"):
            yield "it has no moment"
        for hook in self._hooks:
            ends = {each["key"] for each in hook.taken if each["incident"] == identity and each["type"] != "raised"}
            if len(ends) != 1:
                yield f"a sink got {len(ends)} ends"

    def of_visit(self, visit, off, maybe_off):
        """`off` says that its watch was surely disarmed throughout, and `maybe_off` that it may have been in part."""
        span_ns = round(visit.since_s * 1e9), round(visit.until_s * 1e9)
        coverage = self._reader.coverage(visit.camera, *span_ns)
        recorded_s = visit.overlap_s((p.since_ns, p.until_ns) for p in coverage if p.kind == "recorded")
        kinds = {period.kind for period in self._reader.watched(visit.camera, "door", *span_ns)}
        raises = [
            {each["key"] for each in hook.taken if each["type"] == "raised" and visit.has(each)} for hook in self._hooks
        ]
        is_told = all(visit.overlap_s(_told(hook, visit.camera)) > 0.5 for hook in self._hooks)
        keys = set.union(*raises)
        late = any(each.get("late") and each["key"] in keys for each in self._hooks[0].taken)
        self.outcomes["late" if late else "alerted" if keys else "disarmed" if maybe_off else "told"] += 1
        if any(each != keys for each in raises):
            yield "the sinks differ"
        if "pending" in kinds:
            yield "it is still pending"
        if off and (keys or "watched" in kinds):
            yield "it was watched while disarmed"
        if not keys and not maybe_off and recorded_s >= _SEEN_S:
            yield f"it was recorded, and missed ({kinds})"
        elif not keys and not maybe_off and not is_told:
            yield "it was missed in silence"
        if len(keys) > 1 and not (is_told or maybe_off):
            yield "it was raised twice"
        for key in keys:
            yield from self._of_incident(key)

    def of_the_rest(self, visits):
        for hook in self._hooks:
            for alert in hook.taken:
                if alert["type"] == "raised" and not any(visit.has(alert) for visit in visits):
                    yield f"a raise at {alert['time']} on {alert['camera']} is of no visit"
            if lasting := _unended(hook):
                yield f"troubles were never ended: {sorted(lasting)}"
        if unsent := self._incidents.keys() - {alert["key"] for alert in self._hooks[0].taken}:
            yield f"{len(unsent)} incidents reached no sink"
