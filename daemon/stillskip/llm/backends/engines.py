"""HTTP to vLLM servers: which one serves a model, the bound on requests in flight, and what a failure means."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import httpx2

from stillskip.config import Settings
from stillskip.config.fields import read_secret
from stillskip.errors import EngineUnavailable, KeyRefused, ModelUnserved, RequestRefused
from stillskip.models import Checkpoint
from stillskip.redact import Url, scrub_reply
from stillskip.runtime import Backoff, Retry, http_client

_ATTEMPTS, _BACKOFF = 3, Backoff(0.4, 1.0)


class Engine:
    """The HTTP client for one LLM server."""

    def __init__(self, address: str, settings: Settings) -> None:
        url = Url.parse(address)
        self.url = replace(url, rest=re.sub(r"(/v1)?/?$", "", url.rest, count=1))
        key = read_secret("engine_key", settings.engine_key, settings.engine_key_file)
        self._client = http_client.client_for(url, settings.engine_timeout, key)
        self._in_flight = threading.Semaphore(settings.engine_requests)

    def unavailable(self, cause: str) -> EngineUnavailable:
        return EngineUnavailable(f"the engine at {self.url!r} is not answering: {cause}")

    def parsed(self, data: bytes) -> Any:
        """vLLM reports a failure that comes after the status line as a body, or an event, with `error`."""
        reply = json.loads(data)
        if error := reply.get("error") or (reply.get("object") == "error" and reply):
            cause = str(error.get("message", error) if isinstance(error, dict) else error)
            raise RequestRefused(f"the engine refused the request: {scrub_reply(cause, self.url)}")
        return reply

    def _open(self, path: str, body: Any, attempts: int) -> httpx2.Response:
        address = http_client.address(replace(self.url, rest=self.url.rest + path))
        request = self._client.build_request("GET" if body is None else "POST", address, json=body)
        retry = Retry(_BACKOFF)
        for attempt in range(attempts):
            if attempt:
                retry.wait()
            try:
                reply = self._client.send(request, stream=True)
                if reply.is_success:
                    return reply
                with closing(reply):
                    cause = http_client.describe_reply(reply, self.url)
            except httpx2.TimeoutException:
                raise
            except httpx2.HTTPError as error:
                cause = http_client.describe_error(error)
                continue
            if reply.status_code in (401, 403):
                raise KeyRefused(f"the engine at {self.url!r} refused the API key (engine_key)")
            # Without the route or the model, every request would fail: that is no fault of a record.
            if not http_client.retryable(reply.status_code) and reply.status_code != 404:
                raise RequestRefused(f"the engine refused the request: {cause}")
        raise self.unavailable(cause)

    @contextmanager
    def reply(self, path: str, body: Any = None, retries: bool = True) -> Iterator[httpx2.Response]:
        try:
            with self._in_flight, closing(self._open(path, body, _ATTEMPTS if retries else 1)) as reply:
                yield reply
        except (httpx2.HTTPError, json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
            raise self.unavailable(http_client.describe_error(error)) from None

    def models(self) -> dict[str, str]:
        """The checkpoint behind each name that it serves."""
        with self.reply("/v1/models") as reply:
            return {model["id"]: model.get("root") or model["id"] for model in json.loads(reply.read())["data"]}


@dataclass(frozen=True)
class Route:
    """The server that has a model, and its name for that model."""

    engine: Engine
    model: str  # as that engine calls it


class Engines:
    """All configured LLM servers."""

    def __init__(self, settings: Settings) -> None:
        addresses = [each.get_secret_value() for each in (settings.engine, *settings.more_engines) if each]
        self.all = [Engine(address, settings) for address in addresses]

    def problem(self) -> str | None:
        """Why none of them answers."""
        problem = None
        for engine in self.all:
            try:
                engine.models()
                return None
            except EngineUnavailable as error:
                problem = str(error)
            except RequestRefused:  # with `engine_model`, it need not list its models
                return None
        return problem

    def route(self, ours: Checkpoint, name: str | None) -> Route:
        """`name` is what the first engine calls it, unless another is found to serve it."""
        served: list[str] = []
        down = None
        for engine in self.all[1 if name else 0 :]:
            try:
                models = engine.models()
            except EngineUnavailable as error:
                down = error
                continue
            for model, root in models.items():
                if PurePath(root).name in (PurePath(ours.name).name, ours.revision) or model == ours.name:
                    return Route(engine, model)
            served += models.values()
        if name:
            return Route(self.all[0], name)
        raise down or ModelUnserved(
            f"the records fit {ours.name}, but the engine serves {', '.join(served) or 'nothing'}; "
            "if that is the same checkpoint, name it with --engine-model"
        )
