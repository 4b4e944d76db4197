"""Coverage: each moment of a camera lies in exactly one period.

Records say what was recorded, and events only why the rest was not. So a lost event can make a cause unknown, but
cannot turn a hole into video.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

from stillskip.records.coverage.absences import FOR_EVER, Absences, Period, declared
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.ids import parse_id
from stillskip.units import NS

_JITTER = 1.5  # frames up to this many sampling intervals apart have none missing between them
_CLOCKS_APART_NS = 5 * NS  # as far as an event may be dated from the frames that it speaks of
_UNKNOWN = Period("gap", 0, 0, cause="unknown")


@dataclass
class _Stretch:
    """A run of frames with none missing between them."""

    first_ns: int
    last_ns: int
    interval_ns: int


def _stretches(outlines: Sequence[Outline], absences: Absences) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    expected = None
    for outline in outlines:
        follows, expected = (outline.epoch, outline.seq) == expected, (outline.epoch, outline.seq + 1)
        for number, time_ns in enumerate(outline.frames_ns):
            if (follows or number) and number not in outline.resumed:
                latest = stretches[-1]
                # A source may be slower than `fps`, so a long interval is a hole only if an event says so.
                near = time_ns - latest.last_ns <= _JITTER * outline.interval_ns
                if near or not absences.within(latest.last_ns + 1, time_ns):
                    latest.first_ns, latest.last_ns = min(latest.first_ns, time_ns), max(latest.last_ns, time_ns)
                    continue
            stretches.append(_Stretch(time_ns, time_ns, outline.interval_ns))
    return sorted(stretches, key=lambda stretch: stretch.first_ns)


def _recorded(stretch: _Stretch, absences: Absences) -> Period:
    """Its last frame stands for one interval, or until the first that is known to be lost."""
    until_ns = stretch.last_ns + max(1, stretch.interval_ns)
    starts_ns = [period.since_ns for period in absences.within(stretch.last_ns, until_ns) if period.kind == "gap"]
    return Period("recorded", stretch.first_ns, next((at for at in starts_ns if at > stretch.last_ns + 1), until_ns))


def _explained(since_ns: int, until_ns: int, absences: Absences, otherwise: Period, slack_ns: int) -> Iterator[Period]:
    """An absence also takes up to `slack_ns` beside it that nothing else explains."""
    periods, reached_ns = absences.within(since_ns, until_ns), since_ns
    for before, after in pairwise([None, *periods, None]):
        end_ns = after.since_ns if after else until_ns
        neighbour = (before or after) if end_ns - reached_ns <= slack_ns else None
        yield (neighbour or otherwise).during(reached_ns, end_ns)
        if after:
            yield after
            reached_ns = after.until_ns


def _tail(since_ns: int, extent: Extent, absences: Absences) -> Iterator[Period]:
    """After the last record. What no event explains is the open clip, for as long as it can be."""
    known = absences.within(since_ns, extent.until_ns)
    if known and (not extent.leased or known[-1].kind == "offline" or known[0].since_ns <= since_ns + _CLOCKS_APART_NS):
        yield from _explained(since_ns, known[-1].until_ns, absences, _UNKNOWN, _CLOCKS_APART_NS)
        since_ns = known[-1].until_ns
    if not extent.leased:
        yield Period("gap", since_ns, extent.until_ns, cause="no_daemon")
    elif extent.open_ns is not None and extent.until_ns - since_ns > extent.open_ns:
        yield Period("gap", since_ns, extent.until_ns, cause="overdue")


def _periods(outlines: Sequence[Outline], absences: Absences, extent: Extent, began_ns: int) -> Iterator[Period]:
    stretches = _stretches(outlines, absences)
    if (outlines[0].previous if outlines else extent.last_record) != "0-0":
        gone = Period("expired", 0, 0)
    else:  # a stream that expires keeps its last id, and one that is deleted does not
        gone = _UNKNOWN if outlines else Period("gap", 0, 0, cause="redis_lost")
    reached_ns = stretches[0].first_ns if stretches else max(began_ns, extent.recorded_ns)
    yield from _explained(began_ns, reached_ns, absences, gone, _CLOCKS_APART_NS if gone is _UNKNOWN else 0)
    for stretch in stretches:
        recorded = _recorded(stretch, absences)
        brief = recorded.since_ns - reached_ns <= (_JITTER - 1) * stretch.interval_ns
        slack_ns = _CLOCKS_APART_NS + stretch.interval_ns
        yield from _explained(reached_ns, recorded.since_ns, absences, recorded if brief else _UNKNOWN, slack_ns)
        yield recorded.during(max(reached_ns, recorded.since_ns), recorded.until_ns)
        reached_ns = max(reached_ns, recorded.until_ns)
    yield from _tail(reached_ns, extent, absences)


def joined(periods: Iterable[Period], since_ns: int, until_ns: int) -> list[Period]:
    merged: list[Period] = []
    for period in periods:
        period = period.during(max(since_ns, period.since_ns), min(until_ns, period.until_ns))
        if period.since_ns >= period.until_ns:
            continue
        if merged and merged[-1].during(0, 0) == period.during(0, 0):
            period = period.during(merged.pop().since_ns, period.until_ns)
        merged.append(period)
    return merged


def coverage(
    outlines: Sequence[Outline],
    events: Sequence[dict[str, Any]],
    extent: Extent,
    since_ns: int | None = None,
    until_ns: int | None = None,
) -> list[Period]:
    """`outlines` are in the stream's order, from the last one before the range to the first one after it."""
    starts_ns = [
        outline.frames_ns[0]
        for earlier, outline in pairwise([None, *outlines])
        if outline and (earlier is None or earlier.epoch != outline.epoch)
    ]
    absences = list(declared(events, sorted(starts_ns)))
    if extent.added_ns is not None:
        connected_ns = FOR_EVER if extent.began_ns is None else extent.began_ns
        absences.append(Period("offline", extent.added_ns, connected_ns, reason="it had not connected yet"))
    known_ns = [extent.began_ns, *starts_ns, *(event["time_ns"] for event in events)]
    known_ns += [period.since_ns for period in absences if period.since_ns < period.until_ns]
    if not any(known_ns):
        return []
    periods = _periods(outlines, Absences(absences), extent, began_ns=min(filter(None, known_ns)))
    return joined(periods, max(since_ns or 0, extent.since_ns), FOR_EVER if until_ns is None else until_ns)


class Outlined(Protocol):
    """A store that has every record, or says which it has lost."""

    def newest(self, camera: str, at_most: str = "+") -> str | None: ...

    def outlines(self, camera: str, first: str, last: str) -> Iterator[Outline]: ...

    def extent(self, camera: str) -> Extent: ...

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]: ...


def coverage_of(store: Outlined, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]:
    # Asked first: what is written from here on is left out, of records and events alike.
    extent = store.extent(camera)
    before = min((max(0, since_ns or 0) // 10**6, 0), parse_id(extent.last_record))
    first = store.newest(camera, "{}-{}".format(*before))
    outlines = []
    for outline in store.outlines(camera, first or "-", extent.last_record):
        outlines.append(outline)
        if until_ns is not None and outline.frames_ns[0] > until_ns:
            break
    events = store.notes(camera, "events")
    if extent.last_event is not None:
        events = [event for event in events if parse_id(event["id"]) <= parse_id(extent.last_event)]
    return coverage(outlines, events, extent, since_ns, until_ns)
