"""A second opinion on a picture, from any server with OpenAI's chat API."""

import base64
import re
import time
from dataclasses import dataclass
from typing import Any

import httpx2

from stillskip.config import Watch
from stillskip.redact import Url, scrub_reply
from stillskip.runtime import http_client

_TIMEOUT_S = 20.0
_REST_S = 30.0  # after a server has failed, alerts do not wait for it
_MAX_BYTES = 2**20
_failed: dict[Url, tuple[float, str]] = {}


@dataclass(frozen=True)
class Opinion:
    """Another model's answer to a watch's question."""

    agrees: bool | None  # None if there is none
    problem: str | None = None


class _NoOpinion(Exception):
    """The other model's server gave no usable answer."""


def _call(client: httpx2.Client, url: Url, deadline: float, method: str, address: str, body: Any = None) -> Any:
    data = b""
    with client.stream(method, address, json=body, timeout=max(0.1, deadline - time.monotonic())) as reply:
        if not reply.is_success:
            raise _NoOpinion(http_client.describe_reply(reply, url))
        for piece in reply.iter_bytes():
            data += piece
            if len(data) > _MAX_BYTES or time.monotonic() > deadline:
                raise _NoOpinion("its answer does not end")
    return httpx2.Response(200, content=data).json()


def _ask(url: Url, watch: Watch, picture: bytes) -> str:
    path, mark, query = url.rest.partition("?")
    base = path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    deadline, key = time.monotonic() + _TIMEOUT_S, watch.confirm_key.get_secret_value() if watch.confirm_key else None

    def address(route: str) -> str:
        return http_client.address(Url(url.scheme, "", None, url.host, f"{base}/{route}{mark}{query}"))

    image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"}}
    content = [image, {"type": "text", "text": f"{watch.question}\nAnswer yes or no."}]
    with http_client.client_for(url, _TIMEOUT_S, key) as client:
        model = watch.confirm_model or _call(client, url, deadline, "GET", address("models"))["data"][0]["id"]
        body = {"model": model, "messages": [{"role": "user", "content": content}]}
        return str(
            _call(client, url, deadline, "POST", address("chat/completions"), body)["choices"][0]["message"]["content"]
        )


def second_opinion(watch: Watch, picture: bytes | None) -> Opinion:
    assert watch.confirm is not None
    url = Url.parse(watch.confirm.get_secret_value())
    if picture is None:
        return Opinion(None, "no picture of that step is stored")
    if url in _failed and time.monotonic() < _failed[url][0]:
        return Opinion(None, _failed[url][1])
    try:
        answer = _ask(url, watch, picture)
    except (_NoOpinion, httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        problem = str(error) if isinstance(error, _NoOpinion) else http_client.describe_error(error)
        problem = problem if isinstance(error, _NoOpinion | httpx2.HTTPError) else "its reply is not a chat completion"
        if isinstance(error, httpx2.TimeoutException):
            _failed[url] = time.monotonic() + _REST_S, problem
        return Opinion(None, problem)
    if word := re.match(r"\W*(?:answer\W*)?(yes|no)\b", answer.rpartition("</think>")[2], re.IGNORECASE):
        return Opinion(word[1].lower() == "yes")
    return Opinion(None, f"it answered neither yes nor no: {scrub_reply(answer, url)[:80]}")
