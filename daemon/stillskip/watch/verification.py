"""A second opinion on a picture, from any server with OpenAI's chat API."""

import base64
import re
import threading
import time
from dataclasses import dataclass
from typing import Any

import httpx2
import numpy as np

from stillskip.config import Watch
from stillskip.records.preview import encode
from stillskip.redact import Url, scrub_reply
from stillskip.runtime import Scheduler, http_client

_WAIT_S = 20.0
_TIMEOUT_S = 180.0  # a server that is loading its model gives that up if we hang up
_REST_S = 30.0  # after a server has been too slow, alerts do not wait for it
_MAX_BYTES = 2**20
_STEADY = {"temperature": 0, "max_tokens": 32, "reasoning_effort": "none"}
_INSTRUCTION = "Answer yes or no. If you cannot see a picture, answer blind."
_VERDICT = re.compile(r"\W*(?:answer\W*)?(yes\b|no\s*(?:[^\w\s]|$))", re.IGNORECASE | re.MULTILINE)
_BLIND = re.compile(
    r"\bblind\W*$|\bno (picture|image)|(not|n.t|unable)( \w+){0,2} (see|view|access|process)"
    r"( an?| any| the| your)? (picture|image)|text.(only|based)",
    re.IGNORECASE,
)
_requests = Scheduler("confirm", threads=6, per_lane=2)
_resting_until: dict[Url, float] = {}


@dataclass(frozen=True)
class Opinion:
    """Another model's answer to a watch's question."""

    agrees: bool | None  # None if there is none
    problem: str | None = None


class _NoOpinion(Exception):
    """The other model's server gave no usable answer."""


class _BadRequest(_NoOpinion):
    """It does not take the request in this form."""


class Judge:
    """The client of a watch's `confirm` server."""

    def __init__(self, watch: Watch) -> None:
        assert watch.confirm is not None
        self.url, self._watch = Url.parse(watch.confirm.get_secret_value()), watch

    def _call(self, client: httpx2.Client, route: str, body: Any = None) -> Any:
        url, deadline, data = self.url, time.monotonic() + _TIMEOUT_S, b""
        path, mark, query = url.rest.partition("?")
        base = path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        address = http_client.address(Url(url.scheme, "", None, url.host, f"{base}/{route}{mark}{query}"))
        with client.stream("POST" if body else "GET", address, json=body) as reply:
            if not reply.is_success:
                refusal = _BadRequest if reply.status_code in (400, 422) else _NoOpinion
                raise refusal(http_client.describe_reply(reply, url))
            for piece in reply.iter_bytes():
                data += piece
                if len(data) > _MAX_BYTES or time.monotonic() > deadline:
                    raise _NoOpinion("its answer does not end")
        return httpx2.Response(200, content=data).json()

    def _only_model(self, client: httpx2.Client) -> str:
        """The order of a server's list changes, and its first model need not be one that can see."""
        models = self._call(client, "models")["data"]
        if len(models) != 1:
            raise _NoOpinion(f"it lists {len(models)} models; name one with confirm_model")
        return str(models[0]["id"])

    def _chat(self, client: httpx2.Client, picture: bytes, text: str) -> str:
        image = {"url": f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": text}]
        model = self._watch.confirm_model or self._only_model(client)
        body = {"model": model, "messages": [{"role": "user", "content": content}]}
        try:
            reply = self._call(client, "chat/completions", body | _STEADY)
        except _BadRequest:  # some reasoning models refuse those options
            reply = self._call(client, "chat/completions", body)
        return str(reply["choices"][0]["message"]["content"]).rpartition("</think>")[2]

    def _answer(self, picture: bytes, text: str, timeout_s: float) -> str:
        key = self._watch.confirm_key
        try:
            with http_client.client_for(self.url, timeout_s, key.get_secret_value() if key else None) as client:
                return self._chat(client, picture, text)
        except httpx2.HTTPError as error:
            raise _NoOpinion(http_client.describe_error(error)) from None
        except (httpx2.InvalidURL, ValueError, LookupError, TypeError, RecursionError):
            raise _NoOpinion("its reply is not a chat completion") from None

    def opinion(self, picture: bytes) -> Opinion:
        try:
            answer = self._answer(picture, f"{self._watch.question}\n{_INSTRUCTION}", _TIMEOUT_S)
        except _NoOpinion as error:
            return Opinion(None, str(error))
        if _BLIND.search(answer):
            return Opinion(None, "it cannot see the picture; name a vision model with confirm_model")
        if verdict := _VERDICT.match(answer):
            return Opinion(verdict[1].lower() == "yes")
        return Opinion(None, f"it answered neither yes nor no: {scrub_reply(answer, self.url)[:80]}")

    def problem(self) -> str | None:
        """What a test finds wrong with it: it is asked for the colour of a plain picture."""
        green = encode(np.full((224, 224, 3), (0, 170, 0), np.uint8))
        try:
            answer = self._answer(green, "What colour is this picture? Answer in one word.", _WAIT_S)
        except _NoOpinion as error:
            return str(error)
        said = scrub_reply(answer, self.url)[:80]
        return (
            None
            if "green" in answer.lower()
            else f"it cannot see: asked the colour of a green picture, it said {said!r}"
        )


class OpinionRequest:
    """A question to a judge. It is a `Task` of a shared pool, and goes on even when nobody waits for it any more."""

    def __init__(self, watch: Watch, picture: bytes | None) -> None:
        self._judge, self._picture = Judge(watch), picture
        self.lane, self.took_s = self._judge.url, 0.0
        self._asked_at, self._answered = time.monotonic(), threading.Event()
        self._opinion = Opinion(None, f"it gave no answer in {_WAIT_S:.0f} s")
        if picture is None:
            self._opinion = Opinion(None, "no picture of that step is stored")
        if picture is None or self._asked_at < _resting_until.get(self.lane, 0):
            self._answered.set()
        else:
            _requests.wake(self)

    def turn(self) -> None:
        if self._picture and time.monotonic() - self._asked_at < _WAIT_S:
            self._opinion, self.took_s = self._judge.opinion(self._picture), time.monotonic() - self._asked_at
            _resting_until.pop(self.lane, None)
            self._answered.set()

    def opinion(self, patient: bool) -> Opinion | None:
        """None if it is still worth waiting for."""
        left_s = self._asked_at + _WAIT_S - time.monotonic()
        if not self._answered.wait(max(0, left_s) if patient else 0):
            if left_s > 0 and not patient:
                return None
            _resting_until[self.lane] = time.monotonic() + _REST_S
        return self._opinion
