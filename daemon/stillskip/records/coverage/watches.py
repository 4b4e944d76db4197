"""A watch's coverage: each moment was watched, off, pending or unwatched.

Workers store how far they have got, and the exceptions on the way. The camera's own coverage says what there was to
watch, so no state of a worker can turn a hole into watched time.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stillskip.records.coverage.absences import FOR_EVER, Absences, Period
from stillskip.records.coverage.camera import joined
from stillskip.stored_json import StoredJson

LAPSES = "lapses"  # a camera's stream
REGISTRATION, STATE, BACKLOG = "registered:", "watch:", "backlog:"  # how the fields of its `states` begin


class Lapse(NamedTuple):
    """Recorded time in which one watch was off, or could not watch."""

    watch: str
    kind: Literal["off", "unwatched"]
    cause: str
    since_ns: int
    until_ns: int

    @classmethod
    def parse(cls, note: Mapping[str, Any]) -> "Lapse":
        return cls(*(note[name] for name in cls._fields))

    def dump(self) -> str:
        return json.dumps(self._asdict())


@dataclass
class Progress(StoredJson):
    """How far one pass over a camera's video has got."""

    reached_ns: int = 0
    until_ns: int | None = None  # where a backlog ends. The live pass has no end.
    lapse: Lapse | None = None  # one that is still growing


@dataclass
class Registration(StoredJson):
    """What workers know of one watch on one camera. It outlasts edits."""

    id: str  # as the API calls it
    identity: str  # in its alerts, and in the names of all that is stored for it
    since_ns: int
    origin: str  # the fleet or file that has it, and that can so remove it. Empty for a command line.
    zone: str | None = None
    name: str | None = None
    rules: dict[str, Any] = field(default_factory=dict)
    noted_ns: int = 0  # when a worker first had those
    earlier: list[tuple[int, dict[str, Any]]] = field(default_factory=list)  # rules, each with when it ended
    sinks: list[str] = field(default_factory=list)  # the names of its dispatchers' positions

    @property
    def stored_as(self) -> str:
        return f"{REGISTRATION}{self.zone or ''}:{self.id}"

    @property
    def title(self) -> str:
        return self.name or str(self.rules.get("question"))


def registrations(states: Mapping[str, str]) -> list[Registration]:
    """Newest first."""
    found = [Registration.parse(text) for name, text in states.items() if name.startswith(REGISTRATION)]
    return sorted(found, key=lambda each: -each.since_ns)


def registration_of(states: Mapping[str, str], watch: str) -> Registration | None:
    """By its id, or else by the `watch` of its alerts, its name or its question."""
    known = registrations(states)
    by_id = (each for each in known if each.id == watch)
    by_other = (each for each in known if watch in (each.identity, each.name, each.rules.get("question")))
    return next(by_id, None) or next(by_other, None)


def passes_of(states: Mapping[str, str], identity: str) -> dict[str, str]:
    """The stored states of a watch's live pass and of its backlogs."""
    beginnings = STATE + identity, f"{BACKLOG}{identity}:"
    return {name: text for name, text in states.items() if name.startswith(beginnings)}


def _covered(periods: Iterable[Period], covers: Sequence[Period]) -> Iterator[Period]:
    """The periods, with `covers` in their place wherever there is one."""
    above = Absences(covers)
    for period in periods:
        reached_ns = period.since_ns
        for cover in above.within(period.since_ns, period.until_ns):
            yield from (period.during(reached_ns, cover.since_ns), cover)
            reached_ns = cover.until_ns
        yield period.during(reached_ns, period.until_ns)


def unrecorded(period: Period) -> Period | None:
    """What a period of a camera's coverage is to its watches, if it has no video."""
    if period.kind not in ("gap", "offline"):
        return None
    return Period("unwatched", period.since_ns, period.until_ns, period.cause or "offline", period.reason)


def watched(coverage: Sequence[Period], passes: Sequence[Progress], lapses: Sequence[Lapse]) -> list[Period]:
    """Over the time of the camera's `coverage`."""
    every_lapse = [*lapses, *(each.lapse for each in passes if each.lapse)]
    lapsed = [Period(each.kind, each.since_ns, each.until_ns, each.cause) for each in every_lapse]
    pending = [
        Period("pending", each.reached_ns, each.until_ns or FOR_EVER, "behind" if each.until_ns else "not_yet_judged")
        for each in passes
    ]
    expired = [
        Period("unwatched", each.since_ns, each.until_ns, "expired") for each in coverage if each.kind == "expired"
    ]
    periods: Iterable[Period] = [Period("watched", each.since_ns, each.until_ns) for each in coverage]
    for covers in (  # each beats those before
        list(_covered(pending, expired)),
        [each for each in lapsed if each.kind == "unwatched"],
        list(filter(None, map(unrecorded, coverage))),
        [each for each in lapsed if each.kind == "off"],
    ):
        periods = _covered(periods, covers)
    return joined(periods, 0, FOR_EVER)
