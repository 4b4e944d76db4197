"""Calls to the LLM: they wait for an engine that is down or refuses everything, and dead-letter a frame at fault."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from stillskip.errors import (
    DeviceFailed,
    EngineUnavailable,
    KeyRefused,
    ModelUnserved,
    RecordError,
    RequestRefused,
    StillskipError,
)
from stillskip.llm import readings, scoring
from stillskip.llm.backends import Backend, Backends
from stillskip.records import Record, single_frame
from stillskip.watch import metrics
from stillskip.watch.notices import Notices
from stillskip.watch.steps import TokenFrame

Value = TypeVar("Value")
_ATTEMPTS, PROBE_EVERY_S = 3, 2.0
_SHORT_FOR_S = 15.0


class Stopped(Exception):
    """The worker is stopping, so the work is left for the next."""


@dataclass
class _Model:
    """What is known of the engine that serves one model."""

    answered: Record | None = None  # a frame that it has
    outage: EngineUnavailable | None = None
    probed_at: float = 0
    probing: threading.Lock = field(default_factory=threading.Lock)


class Llms:
    """What all of a worker's cameras share: the back ends, threads for their requests, and which engines are down."""

    def __init__(self, backends: Backends, threads: int) -> None:
        self.backends, self.pool = backends, ThreadPoolExecutor(threads, "frames")
        self._models: dict[str, _Model] = {}
        self._thinned_at = -math.inf

    def note_thinning(self) -> None:
        self._thinned_at = time.monotonic()

    @property
    def machine_is_short(self) -> bool:
        """A live camera has lately been thinned, and a model in this process may be what takes its daemon's cores."""
        return not self.backends.engines.all and time.monotonic() - self._thinned_at < _SHORT_FOR_S

    def model_of(self, record: Record) -> _Model:
        return self._models.setdefault(record.model, _Model())

    def _probe(self, record: Record, model: _Model, blames_engine: bool) -> None:
        """With a frame that cannot be at fault: one that it has answered before, or else a blank."""
        blank = single_frame(record, 0)
        frame = model.answered or replace(blank, rows=np.zeros_like(blank.rows), hash=blank.hash[::-1])
        try:
            self.backends.for_record(record).first_tokens([frame], [scoring.CONTROL])
            model.outage = None
        except DeviceFailed:
            raise
        except EngineUnavailable as error:
            model.outage = error
        except RequestRefused as error:
            model.outage = EngineUnavailable(f"every frame fails: {error}") if blames_engine else None
        finally:
            model.probed_at = time.monotonic()

    def check(self, record: Record, failed: bool, blames_engine: bool) -> None:
        """Raises `EngineUnavailable` during an outage. One caller probes for all, after a call has `failed`."""
        model, called_at = self.model_of(record), time.monotonic()
        is_due = failed or (model.outage and called_at - model.probed_at > PROBE_EVERY_S)
        if is_due and model.probing.acquire(blocking=model.outage is None):
            try:
                if model.probed_at < called_at:
                    self._probe(record, model, blames_engine)
            finally:
                model.probing.release()
        if outage := model.outage:
            raise type(outage)(*outage.args)


class LlmClient:
    """One camera's client of the LLM."""

    def __init__(self, llms: Llms, notices: Notices, stopping: threading.Event, patient: bool = False) -> None:
        """During an outage, a `patient` one waits. Any other raises `EngineUnavailable`, and holds no thread."""
        self._llms, self._notices, self._stopping, self._patient = llms, notices, stopping, patient
        self.busy_s = 0.0  # in `read`, without loading a model or waiting for an engine
        self.answers = 0
        self.priority = 0  # its camera's, by the latest frame
        self.unserved: ModelUnserved | None = None
        self.outage: str | None = None  # while its work waits
        self.refusal: str | None = None  # of its latest frame
        self._outages, self._lock = 0, threading.Lock()

    def note_outage(self, outage: str | None) -> None:
        with self._lock:
            before, self.outage = self.outage, outage
            if outage and not before:
                self._outages += 1
                self._notices.engine_down(outage)
            elif before and not outage:
                self._notices.engine_up()

    def _await_engine(self, record: Record, failed: bool) -> None:
        while True:
            try:
                self._llms.check(record, failed, blames_engine=not self._patient)
                return self.note_outage(None)
            except EngineUnavailable as error:
                if isinstance(error, DeviceFailed) or (self._patient and isinstance(error, KeyRefused)):
                    raise
                self.note_outage(str(error))
                if not self._patient:
                    raise
            if self._stopping.wait(PROBE_EVERY_S):
                raise Stopped

    def attempt(self, record: Record, call: Callable[[Backend], Value]) -> Value:
        """Raises `RequestRefused` if it fails for this record every time, while the engine answers others."""
        problem = ""
        try:
            self._await_engine(record, failed=False)
            for _ in range(_ATTEMPTS):
                if self._stopping.is_set():
                    raise Stopped
                try:
                    return call(self._llms.backends.for_record(record))
                except (DeviceFailed, ModelUnserved):
                    raise
                except Exception as error:  # whatever it is, the next record deserves its turn
                    problem = (
                        str(error) if isinstance(error, StillskipError) else f"{type(error).__name__}: {error}"[:300]
                    )
                    if isinstance(error, EngineUnavailable | RequestRefused):
                        self._await_engine(record, failed=True)
        except ModelUnserved as error:
            self.unserved, problem = error, str(error)
        except RecordError as error:
            problem = str(error)
        raise RequestRefused(problem)

    def _read(self, picture: TokenFrame, questions: Sequence[readings.Question]) -> None:
        frame = picture.frame()
        try:
            picture.readings, picture.scorer = self.attempt(
                frame, lambda backend: (readings.read(backend, frame, questions), scoring.scorer_name(backend))
            )
        except RequestRefused as error:
            picture.readings, picture.failed, self.refusal = dict.fromkeys(questions), True, str(error)
            self._notices.dead_letter(picture.record.meta.get("entry", picture.record.id), str(error))
        else:
            self._llms.model_of(frame).answered, self.refusal = frame, None
            self.answers += 1
            metrics.FRAMES.labels(self._notices.camera).inc()

    def read(self, pictures: Sequence[TokenFrame], questions: Sequence[readings.Question]) -> None:
        if not pictures:
            return
        width, self.priority = 1, pictures[-1].record.meta.get("priority", 0)
        with suppress(StillskipError):  # each picture then meets it
            width = self._llms.backends.for_record(pictures[0].record).width
        started, outages = time.monotonic(), self._outages
        for at in range(0, len(pictures), width):
            first, *others = pictures[at : at + width]
            futures = [self._llms.pool.submit(self._read, picture, questions) for picture in others]
            try:
                self._read(first, questions)
            finally:
                wait(futures)
            for future in futures:
                future.result()
        if outages == self._outages and not any(picture.failed for picture in pictures):
            self.busy_s += time.monotonic() - started
