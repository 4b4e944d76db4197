"""What a live source sent while it was being opened is read all at once, and would be dated as if it were new."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import av

from stillskip.pipeline.ingest.timing.drift import SILENCE_S, WAITED_S, Arrival
from stillskip.pipeline.ingest.timing.stalls import JITTER_S
from stillskip.units import NS

_NEW = 2  # packets in a row end the backlog; one may be a stall of our own
_WAITS = 5  # in all end it too, since some sources send in bursts, or without timestamps
_READING_S, _READING_SHARE = 1.0, 0.25  # it is read for that share of the opening's time, up to so long
_MAX_PACKETS = 512


@dataclass(frozen=True, slots=True)
class Arrived:
    """A packet, with its time of arrival."""

    packet: av.Packet
    dts_s: float | None
    arrival: Arrival
    after_loss: bool


def _on_time(before: Arrived, packet: Arrived, wait_s: float) -> bool:
    """False if it has no timestamp, or FFmpeg held it through a stall."""
    if before.dts_s is None or packet.dts_s is None:
        return False
    return wait_s < packet.dts_s - before.dts_s + SILENCE_S


def _backlog(arrived: Iterator[Arrived], opened_s: float) -> tuple[list[Arrived], bool]:
    """And whether the stream ended in it."""
    backlog = list(islice(arrived, 1))
    waits = new = 0
    for each in arrived:
        wait_s = each.arrival.monotonic_s - backlog[-1].arrival.monotonic_s
        waited = wait_s > WAITED_S
        waits += waited
        new = new + 1 if waited and _on_time(backlog[-1], each, wait_s) else 0
        backlog.append(each)
        # After a long opening, a busy machine's delays would pass for waits.
        first_s = backlog[0].arrival.monotonic_s
        read_enough = each.arrival.monotonic_s - first_s >= min(_READING_S, (first_s - opened_s) * _READING_SHARE)
        if (read_enough and (new >= _NEW or waits >= _WAITS)) or len(backlog) == _MAX_PACKETS:
            return backlog, False
    return backlog, True


def with_backlog_dated(arrived: Iterator[Arrived], opened_s: float) -> Iterator[Arrived]:
    """Its arrivals are counted back from the least delayed of the later packets, but not to before the opening."""
    backlog, ended = _backlog(arrived, opened_s)
    dated, least_delay_s = [], math.inf
    while backlog:
        each = backlog.pop()
        arrival, early_s = each.arrival, 0.0
        if each.dts_s is not None:
            least_delay_s = min(least_delay_s, arrival.monotonic_s - each.dts_s)
            early_s = max(0.0, arrival.monotonic_s - max(each.dts_s + least_delay_s, opened_s))
        earlier = Arrival(arrival.monotonic_s - early_s, arrival.wall_ns - round(early_s * NS), prompt=False)
        dated.append(replace(each, arrival=earlier))
    if ended and dated and dated[-1].arrival.monotonic_s - opened_s > JITTER_S:
        return  # a timeout pushed these few out, and nothing says when they came
    while dated:
        yield dated.pop()
    yield from arrived
