"""OpenAI's chat protocol: what its requests mean here, and the shapes of its replies and errors. Pure logic."""

import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from stillskip import limits
from stillskip.config import Strict, validate
from stillskip.config.answer_schema import AnswerSchema, SchemaSetting
from stillskip.console.routes.history_common import TimeRange
from stillskip.errors import ConfigError

Json = dict[str, Any]
ANY_MODEL = "stillskip"
"""The name for whichever model a camera's records fit."""
_VIDEO_URL = re.compile(r"stillskip://([^/?#]+)/?(?:\?([^#]*))?")
_ZONE_SIGN = re.compile(r"(\d:\d\d(?:\.\d+)?)\+(?=\d\d(?::?\d\d)?(?:&|$))")  # which a query would read as a space
_NEEDS_VIDEO = "a video_url part whose URL is like stillskip://CAMERA?last=30s"
_USUAL_RANGE = {"last": "30s"}
# Sampling's parameters are passed over, since every answer is greedy. These would ask for another kind of answer.
_UNSUPPORTED = ("tools", "functions", "logprobs", "top_logprobs", "logit_bias", "stop", "audio", "web_search_options")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}


class _Lenient(Strict):
    """The base of a request's parts. Clients send many more keys than matter here."""

    model_config = ConfigDict(extra="ignore")


class Part(_Lenient):
    """A part of a message."""

    type: str
    text: str = ""
    video_url: Annotated[str, BeforeValidator(lambda given: given.get("url") if isinstance(given, dict) else given)] = (
        ""
    )


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


class Message(_Lenient):
    """One turn."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Part], BeforeValidator(_as_parts)] = Field([], description="text, or a list of parts")

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.type == "text").strip()

    @property
    def video_urls(self) -> list[str]:
        return [part.video_url for part in self.content if part.type == "video_url"]


class NamedSchema(_Lenient):
    """A `response_format`'s `json_schema`."""

    answer_schema: SchemaSetting = Field(alias="schema")


class ResponseFormat(_Lenient):
    """Text, any JSON object, or JSON that fits a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(_Lenient):
    """What a stream holds beside the answer."""

    include_usage: bool = False


def view_of(url: str) -> tuple[str, int | None, int | None]:
    """The camera, and the ends of the range. A URL of another kind is not quoted: it may hold a secret."""
    if len(url) > limits.URL_LENGTH or not (match := _VIDEO_URL.fullmatch(url)) or "@" in match[1]:
        raise ConfigError(f"video must be {_NEEDS_VIDEO}; no other URL is fetched")
    parameters = dict(parse_qsl(_ZONE_SIGN.sub(r"\1%2B", match[2] or ""), keep_blank_values=True))
    wanted = validate(TimeRange, parameters or _USUAL_RANGE, "video_url.")
    return limits.check_name(unquote(match[1])), *wanted.ends_ns()


class ChatRequest(_Lenient):
    """The body of a request for a chat completion."""

    model: str = Field(ANY_MODEL, max_length=1000, description="a name from /v1/models")
    messages: list[Message] = Field(
        min_length=1, max_length=limits.MESSAGES, description=f"1 to {limits.MESSAGES} messages"
    )
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    max_tokens: int | None = Field(None, ge=1, description="1 or more")
    max_completion_tokens: int | None = Field(None, ge=1, description="1 or more")
    n: Literal[1] | None = Field(None, description="1: every answer would be the same")
    budget: int = Field(2048, ge=1, le=65536, description="video tokens, in [1, 65536]")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, values: Any) -> Any:
        if given := [name for name in _UNSUPPORTED if isinstance(values, dict) and values.get(name)]:
            raise ValueError(f"{given[0]} is not supported")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        kinds = {part.type for message in self.messages for part in message.content} - {"text", "video_url"}
        if kinds:
            raise ValueError(f"a part of type {min(kinds)[:40]!r} is refused, and not fetched; give {_NEEDS_VIDEO}")
        if self.messages[-1].role != "user" or not self.messages[-1].text:
            raise ValueError("the last message must be the user's, and hold the question as text")
        if len(self.messages[-1].text) > limits.QUESTION_LENGTH:
            raise ValueError(f"the question is over the limit of {limits.QUESTION_LENGTH} characters")
        if len(self._context()) > limits.CONTEXT_LENGTH:
            raise ValueError(f"the earlier messages are over the limit of {limits.CONTEXT_LENGTH} characters")
        return self

    def _context(self) -> str:
        return "".join(f"{each.role.capitalize()}: {each.text}\n\n" for each in self.messages[:-1] if each.text)

    def _views(self) -> list[tuple[str, int | None, int | None]]:
        """Those of the latest message that has any. An earlier URL of another kind is refused too."""
        if sum(len(message.video_urls) for message in self.messages) > limits.MESSAGES:
            raise ConfigError(f"the messages have over the limit of {limits.MESSAGES} videos")
        by_message = [list(map(view_of, message.video_urls)) for message in self.messages if message.video_urls]
        if not by_message:
            raise ConfigError(f"questions here are about video, so a message needs {_NEEDS_VIDEO}")
        if len(by_message[-1]) > limits.CAMERAS_PER_QUESTION:
            raise ConfigError(f"a message has over the limit of {limits.CAMERAS_PER_QUESTION} videos")
        return by_message[-1]

    def _schema(self) -> AnswerSchema | None:
        form = self.response_format
        if form is None or form.type == "text":
            return None
        if form.type == "json_object":
            return AnswerSchema.of({"type": "object"})
        if form.json_schema is None:
            raise ConfigError("response_format.json_schema is required")
        return form.json_schema.answer_schema

    def for_worker(self) -> Json:
        length, schema = self.max_completion_tokens or self.max_tokens or limits.USUAL_ANSWER_TOKENS, self._schema()
        return {
            "views": self._views(),
            "question": self.messages[-1].text,
            "context": self._context(),
            "budget": self.budget,
            "max_tokens": min(length, limits.ANSWER_TOKENS),
            "schema": schema.text if schema else None,
        }


@dataclass
class Completion:
    """The maker of one answer's replies. `last` is the worker's last part, with `moments` as they are shown."""

    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def _envelope(self, kind: str, model: str, *choices: Json) -> Json:
        numbered = [{"index": 0, "logprobs": None, "finish_reason": None} | each for each in choices]
        return {"id": self.id, "object": kind, "created": self.created, "model": model, "choices": numbered}

    def chunk(self, model: str, **delta: str) -> Json:
        return self._envelope("chat.completion.chunk", model, {"delta": delta})

    def last_chunks(self, last: Json, with_usage: bool) -> list[Json]:
        finish = {"delta": {}, "finish_reason": _finish_reason(last)}
        usage = self._envelope("chat.completion.chunk", last["model"]) | _usage(last)
        return [self._envelope("chat.completion.chunk", last["model"], finish) | _own(last), *[usage] * with_usage]

    def whole(self, text: str, last: Json) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"message": message, "finish_reason": _finish_reason(last)}
        return self._envelope("chat.completion", last["model"], choice) | _usage(last) | _own(last)


def _finish_reason(last: Json) -> str:
    return "length" if last["is_cut"] else "stop"


def _usage(last: Json) -> Json:
    counts = {name: last[name] for name in ("prompt_tokens", "completion_tokens")}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}


def _own(last: Json) -> Json:
    return {"stillskip": {"notices": last["notices"], "moments": last["moments"]}}


def error_body(status: int, cause: str, code: str | None = None) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": cause, "type": kind, "param": None, "code": code or _ERROR_CODES.get(status)}}
