"""The back end for a vLLM server."""

import math
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import httpx2

from stillskip import limits
from stillskip.config import Settings
from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import EngineUnavailable, RequestRefused
from stillskip.llm.adapters import vllm_messages
from stillskip.llm.backends.base import CUT_SHORT, TOP_TOKENS
from stillskip.llm.backends.constrained import parsed, shortened
from stillskip.llm.backends.engines import Engines, Route
from stillskip.llm.backends.routing import BackendRequest
from stillskip.llm.vllm_connector.references import announced
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompt, Prompter
from stillskip.records import Record
from stillskip.records.frames import single_frames
from stillskip.runtime import log

_CHAT = "/v1/chat/completions"
_RECHECK_S = 300.0


class _Server(NamedTuple):
    """The server that has the model, and what its connector says of itself, if it has ours."""

    route: Route
    connector: dict[str, Any] | None


def _lines(reply: httpx2.Response) -> Iterator[bytes]:
    """`iter_lines` would also break at U+2028, which an answer may hold."""
    rest = b""
    for chunk in reply.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


class VllmBackend:
    """A `Backend` on a vLLM server."""

    def __init__(
        self, checkpoint: Checkpoint, settings: Settings, engines: Engines | None = None, is_given: bool = True
    ) -> None:
        """`is_given` says that `engine_model`, if it is set, names this model."""
        self.prompter, self._settings, self._engines = Prompter(checkpoint), settings, engines or Engines(settings)
        self.name = f"{checkpoint.revision} at {self._engines.all[0].url!r}"
        self.width = settings.engine_requests
        self._pool = ThreadPoolExecutor(self.width, "engine")
        self._served_as = settings.engine_model if is_given else None
        self._server: _Server | None = None
        self._warned, self._reference_failed_at = False, -math.inf

    def _check_pruning(self, records: Sequence[Record], server_ratio: float | None) -> None:
        for record in records if self.prompter.family.mrope and not self._warned else ():
            if record.grid[0] > 1 and (record.meta["mode"], record.meta["ratio"]) != ("ratio", server_ratio):
                self._warned = True
                log.warning(
                    "the engine will not keep exactly our tokens: it prunes the refilled clip at its own ratio",
                    engine_ratio=server_ratio,
                    mode=record.meta["mode"],
                    ratio=record.meta["ratio"],
                )

    def _find_server(self) -> _Server:
        """A server with our connector says so in every reply. To try a reference on one without might end it."""
        route = self._engines.route(self.prompter.checkpoint, self._served_as)
        if not self.prompter.family.mrope:
            return _Server(route, None)
        greeting = {"model": route.model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        with route.engine.reply(_CHAT, greeting) as reply:
            return _Server(route, announced(route.engine.parsed(reply.read())))

    def _send(self, route: Route, prompt: Prompt, options: dict[str, Any], by_reference: bool) -> Iterator[Any]:
        """The pieces of a streamed answer, or else the log-probabilities of the first token."""
        body = options | {
            "messages": vllm_messages(prompt, self.prompter.family, by_reference),
            "model": route.model,
            "temperature": 0,
            "chat_template_kwargs": {"enable_thinking": False},
        }
        with route.engine.reply(_CHAT, body, retries=not by_reference) as reply:
            if not options.get("stream"):
                top = route.engine.parsed(reply.read())["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
                yield {each["token"]: each["logprob"] for each in reversed(top)}
                return
            for line in _lines(reply):
                if line.strip() == b"data: [DONE]":
                    return
                for choice in route.engine.parsed(line[5:])["choices"] if line.startswith(b"data:") else ():
                    if not isinstance(piece := choice["delta"].get("content") or "", str):
                        raise route.engine.unavailable("its answer is not text")
                    yield from filter(None, [piece, CUT_SHORT * (choice.get("finish_reason") == "length")])
            raise EngineUnavailable("the engine's answer broke off")

    def _chat(self, records: Sequence[Record], question: str, **options: Any) -> Iterator[Any]:
        """By reference where the server can. If it does not find the records, as for archived ones, they are sent."""
        has_begun = False
        try:
            route, connector = self._server = self._server or self._find_server()
            server_ratio = connector["ratio"] if connector else self._settings.engine_ratio
            self._check_pruning(records, server_ratio)
            if self.prompter.family.mrope and records and server_ratio != 0:
                # A server that prunes gives wrong positions to a clip that follows a pruned one, and after any hit
                # in its prefix cache that reaches into a clip.
                records, options["cache_salt"] = [*single_frames(records[:-1]), records[-1]], uuid.uuid4().hex
            prompt = self.prompter.build(records, question)
            if connector and records:
                try:
                    for part in self._send(route, prompt, options, by_reference=True):
                        has_begun = True
                        yield part
                    return
                except (EngineUnavailable, RequestRefused) as error:
                    if has_begun:
                        raise
                    self._note_failed_reference(error)
            yield from self._send(route, prompt, options, by_reference=False)
        except EngineUnavailable:
            self._server = None  # it may come back with another model
            raise

    def _note_failed_reference(self, error: Exception) -> None:
        if time.monotonic() - self._reference_failed_at > _RECHECK_S:
            self._reference_failed_at, self._server = time.monotonic(), None  # it may have lost its connector
            log.warning("the engine did not find a record in Redis, so its rows are sent", error=str(error))

    def _first_tokens(self, records: Sequence[Record], question: str) -> dict[str, float]:
        (top,) = self._chat(records, question, max_tokens=1, logprobs=True, top_logprobs=TOP_TOKENS)
        return top

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        first = self._first_tokens(records, questions[0])  # alone, so that the server's prefix cache has the clips
        return [first, *self._pool.map(partial(self._first_tokens, records), questions[1:])]

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        return self._chat(records, question, max_tokens=max_tokens, stream=True)

    def generate_json(self, records: Sequence[Record], question: str, schema: AnswerSchema, max_tokens: int) -> Any:
        """An engine cannot be told to wind up. So an answer that is cut short is asked for again, with short values."""
        for held_to, length in ((schema.expanded, max_tokens), (shortened(schema.expanded), limits.ANSWER_TOKENS)):
            form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": held_to}}
            pieces = list(self._chat(records, question, max_tokens=length, stream=True, response_format=form))
            with suppress(ValueError):
                if schema.fits(answer := parsed("".join(pieces))):
                    return answer
        cause = f"does not end within {length} tokens" if CUT_SHORT in pieces else "does not fit the schema"
        raise RequestRefused(f"the engine's answer {cause}")


def open_vllm(request: BackendRequest) -> VllmBackend:
    return VllmBackend(request.checkpoint, request.settings, request.engines, request.is_given)
