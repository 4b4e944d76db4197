"""What a live source sent while it was being opened is read all at once, and would be dated as if it were new."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import av

from stillskip.ingest.pace import WAITED_S, Arrival
from stillskip.units import NS

_WAITS = 2  # in a row end the backlog; one may be a stall of our own
_UNSTAMPED_WAITS = 5  # such a packet dates nothing
_READING_S, _READING_SHARE = 1.0, 0.25  # it is read for that share of the opening's time, up to so long
_MOST_PACKETS = 512


@dataclass(frozen=True, slots=True)
class Arrived:
    packet: av.Packet
    dts_s: float | None
    arrival: Arrival
    after_loss: bool


def _backlog(arrived: Iterator[Arrived], opened_s: float) -> list[Arrived]:
    backlog: list[Arrived] = []
    waits = 0
    for each in arrived:
        now_s = each.arrival.monotonic_s
        waited = bool(backlog) and now_s - backlog[-1].arrival.monotonic_s > WAITED_S
        waits = waits + 1 if waited else 0
        backlog.append(each)
        # After a long opening, a busy machine's delays would pass for waits.
        first_s = backlog[0].arrival.monotonic_s
        read_enough = now_s - first_s >= min(_READING_S, (first_s - opened_s) * _READING_SHARE)
        waited_enough = waits >= (_UNSTAMPED_WAITS if each.dts_s is None else _WAITS)
        if (waited_enough and read_enough) or len(backlog) == _MOST_PACKETS:
            break
    return backlog


def with_backlog_dated(arrived: Iterator[Arrived], opened_s: float) -> Iterator[Arrived]:
    """Its arrivals are counted back from the least delayed of the later packets, but not to before the opening."""
    dated, least_delay_s = [], math.inf
    for each in reversed(_backlog(arrived, opened_s)):
        arrival, early_s = each.arrival, 0.0
        if each.dts_s is not None:
            least_delay_s = min(least_delay_s, arrival.monotonic_s - each.dts_s)
            early_s = max(0.0, arrival.monotonic_s - max(each.dts_s + least_delay_s, opened_s))
        earlier = Arrival(arrival.monotonic_s - early_s, arrival.wall_ns - round(early_s * NS), prompt=False)
        dated.append(replace(each, arrival=earlier))
    while dated:
        yield dated.pop()
    yield from arrived
