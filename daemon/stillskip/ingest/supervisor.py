"""The one place that retries: a thread per camera runs its source again and again until told to stop."""

import random
import threading
import time
from collections.abc import Callable

import structlog

from stillskip.errors import StillskipError
from stillskip.ingest.feed import Feed
from stillskip.media import Event

log = structlog.get_logger()

Source = Callable[[Feed], None]
_STEADY_S = 10.0  # a connection that lasted this long starts the backoff afresh


def backoff_s(failures: int, jitter: float) -> float:
    """From 0.5 s to 10 s. `jitter`, in [0, 1], keeps cameras that failed together from returning together."""
    return min(10.0, 0.5 * 2 ** min(failures, 8)) * (1 - jitter / 4)


def _run_once(source: Source, feed: Feed) -> str | None:
    """Why it failed, or None if it simply ended."""
    try:
        source(feed)
    except StillskipError as error:
        return str(error)
    except Exception as error:  # one camera's surprise must not end its supervision
        log.exception("a source failed unexpectedly", camera=feed.camera.name)
        return f"internal error: {type(error).__name__}"
    return None


def supervise(source: Source, feed: Feed, finish: Callable[[Event], None]) -> None:
    """A file runs once and then calls `finish`. A live source runs until `feed.stopping`."""
    failures = 0
    while not feed.stopping.is_set():
        started = time.monotonic()
        problem = _run_once(source, feed)
        if feed.stopping.is_set():
            return
        if not feed.camera.live:
            if problem:
                problem = f"cannot read {feed.camera.shown_source}: {problem}"
                log.error(problem, camera=feed.camera.name)
            feed.health.set_state("failed" if problem else "finished", problem)
            finish(feed.offline_event(problem or "end of file", final=True))
            return
        failures = 0 if feed.online and time.monotonic() - started > _STEADY_S else failures + 1
        feed.lost(problem or "the stream ended")
        if feed.camera.kind != "whip":  # there, the publisher decides when to come back
            feed.stopping.wait(backoff_s(failures, random.random()))


def start(source: Source, feed: Feed, finish: Callable[[Event], None]) -> threading.Thread:
    # A daemon thread: FFmpeg cannot be interrupted, and a stuck read must not hold up the exit.
    thread = threading.Thread(
        target=supervise, args=(source, feed, finish), name=f"source {feed.camera.name}", daemon=True
    )
    thread.start()
    return thread
