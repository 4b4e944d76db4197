"""Over RTSP, FFmpeg gives out a frame only when the next one begins, or when a read times out.

So the last frame before a stall would seem to have come after it, like one from a camera whose clock has paused.
FFmpeg also loses the timestamp of the first frame, and of the first after each timeout.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from stillskip.pipeline.ingest.timing.backlog import Arrived

LAGGING_CODECS = ("h264", "hevc", "mpeg4", "h263")


def _with_first_stamped(arrived: Iterator[Arrived]) -> Iterator[Arrived]:
    """The clock starts at the first packet. That says when it came only if the second has a timestamp."""
    start = list(islice(arrived, 2))
    if len(start) == 2 and start[0].dts_s is None and start[1].packet.pts is not None:
        start[0].packet.pts = 0
        start[0] = replace(start[0], dts_s=0.0)
    return chain(start, arrived)


def without_lag(arrived: Iterator[Arrived], timeout_s: float) -> Iterator[Arrived]:
    """A packet arrived when the one before it was given out, unless a timeout pushed that one out."""
    before: Arrived | None = None
    timed_out = False
    for each in _with_first_stamped(arrived):
        if before is None or timed_out or each.packet.pts is None:
            yield each
        else:
            yield replace(each, arrival=before.arrival)
        timed_out = before is not None and each.arrival.monotonic_s - before.arrival.monotonic_s >= timeout_s
        before = each
