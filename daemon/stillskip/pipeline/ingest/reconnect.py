"""Finds a camera's source, and runs it again and again until told to stop. No source retries by itself."""

import time
from collections.abc import Callable, Sequence

from pydantic import SecretStr

from stillskip.config import Camera
from stillskip.entry_points import SOURCES
from stillskip.errors import CameraUnfit, LoginRefused, StillskipError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.nvdec import NvdecFailed, WantsNvdec
from stillskip.runtime import Backoff, Retry, log

Source = Callable[[Feed], None]
BACKOFF = Backoff(0.5, 10.0)
_STEADY_S = 10.0  # a connection that lasted this long starts the backoff afresh
# Cameras lock an address out after about five wrong logins. One that is starting up may refuse a right one.
LOGIN_DELAYS_S = (30.0, 300.0, 600.0)


def _login(camera: Camera) -> object:
    """As it is now, since its files may change. None if it has no secret that could be wrong."""
    try:
        url, token = camera.url(), camera.bearer()
    except StillskipError as error:
        return str(error)
    return (url, token) if url.user or url.has_secret_in_path or token else None


def _wait_for_another_login(feed: Feed, refused: object, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not feed.stopping.wait(1) and _login(feed.camera) == refused:
        continue


def _run_once(source: Source, feed: Feed) -> StillskipError | None:
    try:
        source(feed)
    except StillskipError as error:
        return error.with_traceback(None)  # which would hold the decoder and its frames
    except Exception as error:  # one camera's surprise must not end its supervision
        log.exception("a source failed unexpectedly", camera=feed.camera.name)
        return StillskipError(f"internal error: {type(error).__name__}")
    return None


def supervise(source: Source, feed: Feed) -> WantsNvdec | NvdecFailed | None:
    """A file runs once. A live source runs until `feed.stopping`. Either may return that it needs another decoder."""
    retry, refusals, login = Retry(BACKOFF, feed.stopping), 0, None
    while not feed.stopping.is_set():
        started, earlier, login = time.monotonic(), login, _login(feed.camera) if feed.camera.live else None
        problem = _run_once(source, feed)
        if feed.stopping.is_set():
            break
        if isinstance(problem, WantsNvdec | NvdecFailed):
            return problem
        if isinstance(problem, CameraUnfit):
            feed.finish(str(problem))
            break
        if not feed.camera.live:
            feed.finish(f"cannot read {feed.camera.shown_source}: {problem}" if problem else None)
            break
        if feed.online and time.monotonic() - started > _STEADY_S:
            retry.succeeded()
        refusals = 0 if feed.online or login != earlier else refusals
        feed.lost(str(problem or "the stream ended"))
        if isinstance(problem, LoginRefused) and login:
            _wait_for_another_login(feed, login, LOGIN_DELAYS_S[min(refusals, len(LOGIN_DELAYS_S) - 1)])
            refusals += 1
        elif feed.camera.kind != "whip":  # there, the publisher decides when to come back
            retry.wait()
    return None


def source_for(
    camera: Camera, ice_servers: Sequence[SecretStr], on_session_over: Callable[[str], None] = lambda session: None
) -> Source:
    """Call it on the event loop. A source is a function, or a class if it has a WebRTC session to keep."""
    source = SOURCES.load(camera.kind)
    return source(ice_servers, on_session_over) if isinstance(source, type) else source
