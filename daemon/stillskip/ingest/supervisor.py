"""The one place that retries a source: it runs it again and again until told to stop."""

import time
from collections.abc import Callable

import structlog

from stillskip.errors import CameraUnfit, StillskipError
from stillskip.ingest.feed import Feed
from stillskip.retry import Backoff

log = structlog.get_logger()

Source = Callable[[Feed], None]
BACKOFF = Backoff(0.5, 10.0)
_STEADY_S = 10.0  # a connection that lasted this long starts the backoff afresh


def _run_once(source: Source, feed: Feed) -> StillskipError | None:
    try:
        source(feed)
    except StillskipError as error:
        return error.with_traceback(None)  # which would hold the decoder and its frames
    except Exception as error:  # one camera's surprise must not end its supervision
        log.exception("a source failed unexpectedly", camera=feed.camera.name)
        return StillskipError(f"internal error: {type(error).__name__}")
    return None


def supervise(source: Source, feed: Feed) -> None:
    """A file runs once. A live source runs until `feed.stopping`."""
    failures = 0
    while not feed.stopping.is_set():
        started = time.monotonic()
        problem = _run_once(source, feed)
        if feed.stopping.is_set():
            return
        if isinstance(problem, CameraUnfit):
            return feed.finish(str(problem))
        if not feed.camera.live:
            return feed.finish(f"cannot read {feed.camera.shown_source}: {problem}" if problem else None)
        if feed.online and time.monotonic() - started > _STEADY_S:
            failures = 0
        failures += 1
        feed.lost(str(problem or "the stream ended"))
        if feed.camera.kind != "whip":  # there, the publisher decides when to come back
            feed.stopping.wait(BACKOFF.delay_s(failures))
