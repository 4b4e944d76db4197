"""What a live source sent while it was being opened is read all at once, and would be dated as if it were new."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import av

from stillskip.ingest.pace import Arrival
from stillskip.units import NS

_WAITED_S = 0.005  # a packet that took so long was not there yet
_WAITS = 2  # in a row end the backlog; one may be a stall of our own
_MOST_PACKETS = 512


@dataclass(frozen=True, slots=True)
class Arrived:
    packet: av.Packet
    dts_s: float | None
    arrival: Arrival
    after_loss: bool


def _backlog(arrived: Iterator[Arrived]) -> list[Arrived]:
    backlog: list[Arrived] = []
    waits = 0
    for each in arrived:
        waited = bool(backlog) and each.arrival.monotonic_s - backlog[-1].arrival.monotonic_s > _WAITED_S
        waits = waits + 1 if waited else 0
        backlog.append(each)
        if waits == _WAITS or len(backlog) == _MOST_PACKETS:
            break
    return backlog


def with_backlog_dated(arrived: Iterator[Arrived], opened_s: float) -> Iterator[Arrived]:
    """Its arrivals are counted back from the first packet that is new, but not to before the opening."""
    backlog = _backlog(arrived)
    delays_s = [each.arrival.monotonic_s - each.dts_s for each in backlog if each.dts_s is not None]
    for each in backlog:
        arrival = each.arrival
        due_s = arrival.monotonic_s if each.dts_s is None else each.dts_s + delays_s[-1]
        early_s = max(0.0, arrival.monotonic_s - max(due_s, opened_s))
        yield replace(
            each, arrival=Arrival(arrival.monotonic_s - early_s, arrival.wall_ns - round(early_s * NS), False)
        )
    yield from arrived
