"""What an LLM is asked about stored video: by a worker for others, or here if no worker is running."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from stillskip.config import Settings
from stillskip.config.answer_schema import AnswerSchema
from stillskip.coord import Connection
from stillskip.coord.request_pool import Handlers, NobodyListens, RequestPool
from stillskip.coord.rpc import Payload
from stillskip.errors import DeviceFailed, NotFound, RecordError, RedisUnavailable
from stillskip.fleet.store import WITHHELD, ConfigStore, Masks
from stillskip.llm import captions, readings
from stillskip.llm.ask import RangeQuestion, View
from stillskip.llm.backends import Backends
from stillskip.llm.chat import completion
from stillskip.llm.understanding import Interpreter
from stillskip.records import Reader, RedisStore, single_frame, step_shown_at
from stillskip.records.archive import archive_name, is_archive
from stillskip.runtime import log


class Answerer:
    """The handlers for questions about stored video. `masks` gives those that are in force at the time."""

    def __init__(
        self, reader: Reader, backends: Backends, interpreter: Interpreter, masks: Callable[[], Masks]
    ) -> None:
        self._reader, self._backends, self._interpreter, self._masks = reader, backends, interpreter, masks

    @property
    def handlers(self) -> Handlers:
        return {"ask": self._ask, "chat": self._chat, "caption": self._caption, "check": self._check}

    def _ask(
        self,
        cameras: Sequence[str],
        question: str,
        since_ns: int | None,
        until_ns: int | None,
        budget: int,
        max_tokens: int,
        schema: str | None = None,
        shows_progress: bool = False,
    ) -> Iterator[Payload]:
        """Without `cameras`, about all."""
        views = [View(camera, since_ns, until_ns) for camera in cameras or self._reader.cameras()]
        inquiry = self._inquiry(question, max_tokens, schema)
        inquiry.shows_progress = shows_progress
        return map(asdict, inquiry.answer(views, budget))

    def _chat(
        self,
        views: Sequence[Sequence[Any]],
        question: str,
        context: str,
        budget: int,
        max_tokens: int,
        schema: str | None,
    ) -> Iterator[Payload]:
        inquiry, cut_at = self._inquiry(question, max_tokens, schema, context), None if schema else max_tokens
        return completion(inquiry, [View(*each) for each in views], budget, context + question, cut_at)

    def _inquiry(self, question: str, max_tokens: int, schema: str | None, context: str = "") -> RangeQuestion:
        held_to = AnswerSchema.of(schema) if schema else None
        sources = self._reader, self._backends, self._interpreter, self._masks()
        return RangeQuestion(*sources, question, max_tokens, held_to, context)

    def _caption(self, camera: str, entry: str) -> Iterator[Payload]:
        if (record := self._reader.get(camera, entry)) is None:
            raise NotFound("its clips expired first")
        if self._masks().withhold_record(record):
            raise NotFound(WITHHELD)
        yield {"text": captions.describe(self._backends.for_record(record), record)}

    def _check(self, words: str, camera: str, time_ns: int) -> Iterator[Payload]:
        """How surely the words are true of that moment. None if its tokens have expired, or are withheld."""
        question, score = readings.Question(f"Is there {words} in this image?"), None
        records = self._reader.range(camera, time_ns - 10**6, time_ns + 10**6)
        for record in filterfalse(self._masks().withhold_record, records):
            with suppress(RecordError):
                whole = self._reader.resolve(record)
                step = step_shown_at(record, whole, time_ns)
                score = readings.read(self._backends.for_record(whole), single_frame(whole, step), [question])[question]
        yield {"score": score}


class QuestionClient:
    """A client that puts questions to a worker, or else to a model that it loads.

    The options are those of `Backends`.
    """

    def __init__(
        self,
        fleet: ConfigStore,
        reader: Reader,
        only_here: bool = False,
        threads: int | None = None,
        on_failure: Callable[[DeviceFailed], None] | None = None,
    ) -> None:
        self._fleet, self._reader, self._threads, self._on_failure = fleet, reader, threads, on_failure
        settings = self._settings = fleet.config.settings
        self._workers = None
        if reader.store.growing and not only_here:
            self._workers = RequestPool(Connection(settings.redis_url()), "worker", archive_name(settings.archive))

    @cached_property
    def _here(self) -> Answerer:
        backends = Backends(self._settings, threads=self._threads, on_failure=self._on_failure)
        return Answerer(
            self._reader, backends, Interpreter(self._settings.question_model), partial(Masks.latest, self._fleet)
        )

    def put(self, kind: str, may_load: bool = True, **arguments: Any) -> Generator[Payload, None, None]:
        """Without `may_load`, it raises `NobodyListens` where it would load a model."""
        try:
            if self._workers is None:
                raise NobodyListens("no worker can be reached")
            yield from filter(None, self._workers.request(kind, **arguments))
        except NobodyListens:
            if not may_load:
                raise
            yield from self._here.handlers[kind](**arguments)


def open_reader(settings: Settings, may_lack_redis: bool) -> Reader:
    try:
        RedisStore(settings.redis_url()).connection.ping()
    except RedisUnavailable as error:
        if not (may_lack_redis and settings.archive and is_archive(settings.archive)):
            raise
        log.warning(f"{error}; reading the archive alone")
        return Reader(settings.archive)
    return Reader(settings.redis_url(), archive=settings.archive)
