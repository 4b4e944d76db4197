"""The back end for a vLLM server."""

import http.client
import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import structlog

from stillskip.config.schema import Settings, read_secret
from stillskip.errors import ConfigError, EngineUnavailable, RequestRefused
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter
from stillskip.record import Record
from stillskip.redact import Url
from stillskip.workers.adapters import vllm_messages
from stillskip.workers.backend import TOP_TOKENS
from stillskip.workers.http import NETWORK_ERRORS, Refused, describe, request

log = structlog.get_logger()

_RETRY_DELAYS_S = (0.5, 2.0)


class VllmBackend:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        assert settings.engine is not None
        self.prompter, self._settings = Prompter(checkpoint), settings
        url = Url.parse(settings.engine.get_secret_value())
        self._url = replace(url, rest=re.sub(r"(/v1)?/?$", "", url.rest, count=1))
        key = read_secret("engine_key", settings.engine_key, settings.engine_key_file)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._served = settings.engine_model
        self._warned = False

    def _open(self, path: str, body: Any) -> http.client.HTTPResponse:
        url, delays = replace(self._url, rest=self._url.rest + path), list(_RETRY_DELAYS_S)
        while True:
            try:
                return request(url, body, self._headers, self._settings.engine_timeout)
            except Refused as error:
                if error.status in (401, 403):
                    raise ConfigError(f"the engine at {self._url!r} refused the API key (engine_key)") from None
                # Without the route or the model, every request would fail: that is no fault of a record.
                if not error.passing and error.status != 404:
                    raise RequestRefused(f"the engine refused the request: {error}") from None
                if not delays:
                    raise
            except NETWORK_ERRORS:
                if not delays:
                    raise
            time.sleep(delays.pop(0))

    @contextmanager
    def _reply(self, path: str, body: Any = None) -> Iterator[http.client.HTTPResponse]:
        try:
            with self._open(path, body) as reply:
                yield reply
        except (Refused, *NETWORK_ERRORS, json.JSONDecodeError, KeyError, IndexError, TypeError) as error:
            self._served = self._settings.engine_model  # it may come back with another model
            raise EngineUnavailable(f"the engine at {self._url!r} is not answering: {describe(error)}") from None

    def _model(self) -> str:
        """The server's name for the records' model."""
        if self._served is None:
            with self._reply("/v1/models") as reply:
                served = {model["id"]: model.get("root") or model["id"] for model in json.load(reply)["data"]}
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
                top = json.load(reply)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
                results.append({each["token"]: each["logprob"] for each in reversed(top)})
        return results

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        with self._reply("/v1/chat/completions", self._body(records, question, max_tokens) | {"stream": True}) as reply:
            for line in reply:
                if line.strip() == b"data: [DONE]":
                    return
                if line.startswith(b"data:"):
                    for choice in json.loads(line[5:])["choices"]:
                        yield choice["delta"].get("content") or ""
            raise ConnectionResetError(0, "the answer broke off")
