"""The back end for a vLLM server."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import httpx2
import structlog

from stillskip import http_client
from stillskip.config import Settings
from stillskip.config.fields import read_secret
from stillskip.errors import ConfigError, EngineUnavailable, RequestRefused
from stillskip.llm.adapters import vllm_messages
from stillskip.llm.backend import TOP_TOKENS
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter
from stillskip.records.record import Record
from stillskip.redact import Url
from stillskip.retry import Backoff

log = structlog.get_logger()

_ATTEMPTS, _BACKOFF = 3, Backoff(0.8, 2.0)


def _lines(reply: httpx2.Response) -> Iterator[bytes]:
    """`iter_lines` would also break at U+2028, which an answer may hold."""
    rest = b""
    for chunk in reply.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


class VllmBackend:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        assert settings.engine is not None
        self.prompter, self._settings = Prompter(checkpoint), settings
        url = Url.parse(settings.engine.get_secret_value())
        self._url = replace(url, rest=re.sub(r"(/v1)?/?$", "", url.rest, count=1))
        key = read_secret("engine_key", settings.engine_key, settings.engine_key_file)
        self._client = http_client.client_for(url, settings.engine_timeout, key)
        self._served = settings.engine_model
        self._warned = False

    def _unavailable(self, cause: str) -> EngineUnavailable:
        self._served = self._settings.engine_model  # it may come back with another model
        return EngineUnavailable(f"the engine at {self._url!r} is not answering: {cause}")

    def _open(self, path: str, body: Any) -> httpx2.Response:
        address = http_client.address(replace(self._url, rest=self._url.rest + path))
        request = self._client.build_request("GET" if body is None else "POST", address, json=body)
        for failures in range(_ATTEMPTS):
            if failures:
                time.sleep(_BACKOFF.delay_s(failures))
            try:
                reply = self._client.send(request, stream=True)
                if reply.is_success:
                    return reply
                with closing(reply):
                    cause = http_client.describe_reply(reply)
            except httpx2.HTTPError as error:
                cause = http_client.describe_error(error)
                continue
            if reply.status_code in (401, 403):
                raise ConfigError(f"the engine at {self._url!r} refused the API key (engine_key)")
            # Without the route or the model, every request would fail: that is no fault of a record.
            if not http_client.may_pass(reply.status_code) and reply.status_code != 404:
                raise RequestRefused(f"the engine refused the request: {cause}")
        raise self._unavailable(cause)

    @contextmanager
    def _reply(self, path: str, body: Any = None) -> Iterator[httpx2.Response]:
        try:
            with closing(self._open(path, body)) as reply:
                yield reply
        except (httpx2.HTTPError, json.JSONDecodeError, KeyError, IndexError, TypeError) as error:
            raise self._unavailable(http_client.describe_error(error)) from None

    def _model(self) -> str:
        """The server's name for the records' model."""
        if self._served is None:
            with self._reply("/v1/models") as reply:
                served = {model["id"]: model.get("root") or model["id"] for model in json.loads(reply.read())["data"]}
            ours = self.prompter.checkpoint
            for name, root in served.items():
                if PurePath(root).name in (PurePath(ours.name).name, ours.revision) or name == ours.name:
                    self._served = name
                    return name
            raise ConfigError(
                f"the records fit {ours.name}, but the engine serves {', '.join(served.values()) or 'nothing'}; "
                "if that is the same checkpoint, name it with --engine-model"
            )
        return self._served

    def _body(self, records: Sequence[Record], question: str, max_tokens: int) -> dict[str, Any]:
        family, server = self.prompter.family, self._settings.engine_ratio
        for record in records if family.mrope and not self._warned else ():
            if record.grid[0] > 1 and (record.meta["mode"], record.meta["ratio"]) != ("ratio", server):
                self._warned = True
                log.warning(
                    "the engine will not keep exactly our tokens: it prunes the refilled clip at its own ratio",
                    engine_ratio=server,
                    mode=record.meta["mode"],
                    ratio=record.meta["ratio"],
                )
        return {
            "messages": vllm_messages(self.prompter.build(records, question), family),
            "model": self._model(),
            "temperature": 0,
            "max_tokens": max_tokens,
            "chat_template_kwargs": {"enable_thinking": False},
        }

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        results = []
        for question in questions:  # one after another, so that the server's prefix cache has the clips
            body = self._body(records, question, 1) | {"logprobs": True, "top_logprobs": TOP_TOKENS}
            with self._reply("/v1/chat/completions", body) as reply:
                top = json.loads(reply.read())["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
                results.append({each["token"]: each["logprob"] for each in reversed(top)})
        return results

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        with self._reply("/v1/chat/completions", self._body(records, question, max_tokens) | {"stream": True}) as reply:
            for line in _lines(reply):
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    for choice in json.loads(line[5:])["choices"]:
                        yield choice["delta"].get("content") or ""
            raise self._unavailable("the answer broke off")
