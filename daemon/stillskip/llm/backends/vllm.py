"""The back end for a vLLM server."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx2

from stillskip.config import Settings
from stillskip.errors import EngineUnavailable
from stillskip.llm.adapters import vllm_messages
from stillskip.llm.backends.base import CUT_SHORT, TOP_TOKENS
from stillskip.llm.backends.engines import Engine, Engines, Route
from stillskip.llm.backends.routing import BackendRequest
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter
from stillskip.records import Record
from stillskip.runtime import log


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
        self._route: Route | None = None
        self._warned = False

    def _check_pruning(self, records: Sequence[Record]) -> None:
        server = self._settings.engine_ratio
        for record in records if self.prompter.family.mrope and not self._warned else ():
            if record.grid[0] > 1 and (record.meta["mode"], record.meta["ratio"]) != ("ratio", server):
                self._warned = True
                log.warning(
                    "the engine will not keep exactly our tokens: it prunes the refilled clip at its own ratio",
                    engine_ratio=server,
                    mode=record.meta["mode"],
                    ratio=record.meta["ratio"],
                )

    @contextmanager
    def _chat(
        self, records: Sequence[Record], question: str, **options: Any
    ) -> Iterator[tuple[Engine, httpx2.Response]]:
        self._check_pruning(records)
        route = self._route = self._route or self._engines.route(self.prompter.checkpoint, self._served_as)
        body = {
            "messages": vllm_messages(self.prompter.build(records, question), self.prompter.family),
            "model": route.model,
            "temperature": 0,
            "chat_template_kwargs": {"enable_thinking": False},
        }
        try:
            with route.engine.reply("/v1/chat/completions", body | options) as reply:
                yield route.engine, reply
        except EngineUnavailable:
            self._route = None  # it may come back with another model
            raise

    def _first_tokens(self, records: Sequence[Record], question: str) -> dict[str, float]:
        with self._chat(records, question, max_tokens=1, logprobs=True, top_logprobs=TOP_TOKENS) as (engine, reply):
            top = engine.parsed(reply.read())["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            return {each["token"]: each["logprob"] for each in reversed(top)}

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        first = self._first_tokens(records, questions[0])  # alone, so that the server's prefix cache has the clips
        return [first, *self._pool.map(partial(self._first_tokens, records), questions[1:])]

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        with self._chat(records, question, max_tokens=max_tokens, stream=True) as (engine, reply):
            for line in _lines(reply):
                if line.strip() == b"data: [DONE]":
                    return
                for choice in engine.parsed(line[5:])["choices"] if line.startswith(b"data:") else ():
                    if not isinstance(piece := choice["delta"].get("content") or "", str):
                        raise engine.unavailable("its answer is not text")
                    yield piece
                    if choice.get("finish_reason") == "length":
                        yield CUT_SHORT
            raise EngineUnavailable("the engine's answer broke off")


def open_vllm(request: BackendRequest) -> VllmBackend:
    return VllmBackend(request.checkpoint, request.settings, request.engines, request.is_given)
