"""One camera's calls to the LLM: they wait for an engine that is down, and dead-letter what it will not take."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from stillskip.errors import ConfigError, DeviceFailed, EngineUnavailable, ModelUnserved, RequestRefused, StillskipError
from stillskip.llm import scoring
from stillskip.llm.backends import Backend, Backends
from stillskip.records import Record
from stillskip.watch import metrics
from stillskip.watch.notices import Notices
from stillskip.watch.steps import TokenFrame

Value = TypeVar("Value")
_ATTEMPTS, _PROBE_EVERY_S = 3, 2.0


class Stopped(Exception):
    """The worker is stopping, so the work is left for the next."""


class LlmClient:
    """One camera's client of the LLM."""

    def __init__(self, backends: Backends, notices: Notices, stopping: threading.Event) -> None:
        self.backends, self._notices, self._stopping = backends, notices, stopping
        self.busy_s = 0.0  # in `read`, without loading a model or waiting for an engine
        self.answers = 0
        self.unserved: ModelUnserved | None = None
        self._answered: Record | None = None
        self._waiting = threading.Lock()
        self._outages = 0

    def _probe(self, record: Record) -> None:
        """With a frame that it has answered before, if there is one: then a failure is the engine's own."""
        proven = self._answered
        frames = [proven] if proven and proven.model == record.model else []
        with suppress(RequestRefused):
            self.backends.for_record(record).first_tokens(frames, [scoring.CONTROL])

    def _wait_for_engine(self, record: Record) -> None:
        with self._waiting:
            down = False
            try:
                while True:
                    try:
                        self._probe(record)
                        break
                    except DeviceFailed:
                        raise
                    except EngineUnavailable as error:
                        if not down:
                            down, self._outages = True, self._outages + 1
                            metrics.WAITING.inc()
                            self._notices.engine_down(str(error))
                    if self._stopping.wait(_PROBE_EVERY_S):
                        raise Stopped
            finally:
                metrics.WAITING.dec(down)
            if down:
                self._notices.engine_up()

    def attempt(self, record: Record, call: Callable[[Backend], Value]) -> Value:
        """Raises `RequestRefused` if it fails for this record every time, even by bringing the engine down."""
        problem = ""
        for _ in range(_ATTEMPTS):
            if self._stopping.is_set():
                raise Stopped
            try:
                try:
                    return call(self.backends.for_record(record))
                except DeviceFailed:
                    raise
                except EngineUnavailable as error:
                    problem = str(error)
                    self._wait_for_engine(record)
            except ModelUnserved as error:
                self.unserved = error
                raise RequestRefused(str(error)) from None
            except (ConfigError, DeviceFailed, Stopped):
                raise
            except Exception as error:  # whatever it is, the next record deserves its turn
                problem = str(error) if isinstance(error, StillskipError) else f"{type(error).__name__}: {error}"[:300]
        raise RequestRefused(problem)

    def _read(self, picture: TokenFrame, questions: Sequence[scoring.Question]) -> None:
        frame = picture.frame()
        try:
            picture.readings, picture.scorer = self.attempt(
                frame, lambda backend: (scoring.read(backend, frame, questions), scoring.scorer_name(backend))
            )
        except RequestRefused as error:
            picture.readings, picture.failed = dict.fromkeys(questions), True
            self._notices.dead_letter(picture.record.meta.get("entry", picture.record.id), str(error))
        else:
            self._answered, self.answers = frame, self.answers + 1
            metrics.FRAMES.labels(self._notices.camera).inc()

    def read(self, pictures: Sequence[TokenFrame], questions: Sequence[scoring.Question]) -> None:
        if not pictures:
            return
        width = 1
        with suppress(StillskipError):  # each picture then meets it
            width = self.backends.for_record(pictures[0].record).width
        started, outages = time.monotonic(), self._outages
        with ThreadPoolExecutor(width) as pool:
            list(pool.map(lambda picture: self._read(picture, questions), pictures))
        if outages == self._outages and not any(picture.failed for picture in pictures):
            self.busy_s += time.monotonic() - started
