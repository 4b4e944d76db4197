"""What a camera's events say about the time in which nothing was recorded. Pure logic."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

FOR_EVER = 2**63


@dataclass(frozen=True)
class Period:
    """A span of a camera's coverage, or of a watch's.

    From `since_ns` up to, and not including, `until_ns`. A gap has a `cause`, and an offline period a `reason`.
    """

    kind: Literal["recorded", "gap", "offline", "expired", "watched", "off", "pending", "unwatched"]
    since_ns: int
    until_ns: int
    cause: str | None = None
    reason: str | None = None

    def during(self, since_ns: int, until_ns: int) -> "Period":
        return replace(self, since_ns=since_ns, until_ns=until_ns)


def declared(events: Sequence[dict[str, Any]], epoch_starts_ns: Sequence[int]) -> Iterator[Period]:
    """They may overlap. An `online` event may have been lost, so a new epoch ends an offline period too."""
    online_ns = FOR_EVER
    for event in reversed(events):
        time_ns = event["time_ns"]
        if event["type"] == "online":
            online_ns = time_ns
        elif event["type"] == "offline":
            later = bisect_right(epoch_starts_ns, time_ns)
            until_ns = min([online_ns, *epoch_starts_ns[later : later + 1]])
            yield Period("offline", time_ns, until_ns, reason=str(event.get("reason")))
        elif event["type"] == "gap":
            # Both its ends are the times of lost frames, which may be one and the same.
            since_ns, until_ns = event.get("since_ns", 0), event.get("until_ns", time_ns)
            yield Period("gap", since_ns, until_ns + 1, cause=str(event.get("cause")))


class Absences:
    """One explanation for each moment. Where several overlap, that which began last holds; of two such, a gap."""

    def __init__(self, periods: Sequence[Period]) -> None:
        waiting = sorted(periods, key=lambda period: -period.since_ns)
        edges = sorted({edge for period in periods for edge in (period.since_ns, period.until_ns)})
        begun: list[tuple[int, bool, int, Period]] = []
        self._periods: list[Period] = []
        for since_ns, until_ns in pairwise(edges):
            while waiting and waiting[-1].since_ns <= since_ns:
                period = waiting.pop()
                heapq.heappush(begun, (-period.since_ns, period.kind != "gap", len(waiting), period))
            while begun and begun[0][-1].until_ns <= since_ns:
                heapq.heappop(begun)
            if begun:
                self._periods.append(begun[0][-1].during(since_ns, until_ns))
        self._ends_ns = [period.until_ns for period in self._periods]

    def within(self, since_ns: int, until_ns: int) -> list[Period]:
        found = []
        for at in range(bisect_right(self._ends_ns, since_ns), len(self._periods)):
            if (period := self._periods[at]).since_ns >= until_ns:
                break
            found.append(period.during(max(since_ns, period.since_ns), min(until_ns, period.until_ns)))
        return found if since_ns < until_ns else []
