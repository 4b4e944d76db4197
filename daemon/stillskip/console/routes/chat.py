"""OpenAI's `/v1/chat/completions` and `/v1/models`. A worker answers, from stored tokens."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from aiohttp import web

from stillskip.config import validate
from stillskip.console.context import CONTEXT, LIBRARY, json_body, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.chat_protocol import ANY_MODEL, ChatRequest, Completion, Json, error_body
from stillskip.console.routes.history_common import NextPart, streaming, unbuffered_reply
from stillskip.console.routes.questions import Moment, to_worker
from stillskip.errors import NotFound, RecordError, RequestRefused, StillskipError
from stillskip.redact import scrub
from stillskip.runtime.http_server import HttpError, status_of

routes = Routes()
PREFIX = "/v1/"
_ANY = {200: dict[str, Any]}


async def _models(request: web.Request) -> dict[str, Json]:
    context = request.app[CONTEXT]
    of_the_fleet = [member.model for member in (await context.cluster.layout()).members.values() if member.model]
    names = [*(of_the_fleet or [context.settings.model]), ANY_MODEL]
    return {name: {"id": name, "object": "model", "created": 0, "owned_by": "stillskip"} for name in names}


def _no_such_model(name: str, models: dict[str, Json]) -> web.Response:
    cause = f"there is no model {name[:200]!r}; there are: {', '.join(models)}"
    return web.json_response(error_body(404, scrub(cause), "model_not_found"), status=404)


@routes.described("get", "/v1/models", "The models, in OpenAI's protocol", _ANY)
async def list_models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": list((await _models(request)).values())})


@routes.get("/v1/models/{name:.+}")
async def one_model(request: web.Request) -> web.Response:
    name, models = request.match_info["name"], await _models(request)
    return web.json_response(models[name]) if name in models else _no_such_model(name, models)


async def _next_text(request: web.Request, next_part: NextPart) -> Json:
    """The worker's next part that is not mere waiting. Only the last has no `text`."""
    try:
        while (part := await next_part()) == {}:
            if request.transport is None:
                raise ConnectionResetError
    except (RecordError, RequestRefused) as error:  # clients try a 503 again, which could not help
        raise HttpError(400, str(error)) from None
    assert part is not None
    return part if "text" in part else part | {"moments": [vars(Moment.at(*each)) for each in part["moments"]]}


async def _stream(request: web.Request, next_part: NextPart, with_usage: bool) -> web.StreamResponse:
    reply, completion = unbuffered_reply("text/event-stream"), Completion()

    async def send(*events: Json) -> None:
        await reply.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    part = await _next_text(request, next_part)  # a refusal still gets its status
    await reply.prepare(request)
    await send(completion.chunk(part["model"], role="assistant", content=""))
    try:
        while "text" in part:
            await send(completion.chunk(part["model"], content=part["text"]))
            part = await _next_text(request, next_part)
        await send(*completion.last_chunks(part, with_usage))
    except (HttpError, StillskipError) as error:
        await send(error_body(status_of(error), scrub(str(error))))
    await reply.write_eof(b"data: [DONE]\n\n")
    return reply


async def _whole(request: web.Request, next_part: NextPart) -> web.Response:
    text = ""
    while "text" in (part := await _next_text(request, next_part)):
        text += part["text"]
    return web.json_response(Completion().whole(text, part))


@routes.described("post", "/v1/chat/completions", "Ask about stored video, in OpenAI's protocol", _ANY, ChatRequest)
async def complete(request: web.Request) -> web.StreamResponse:
    asked = await asyncio.to_thread(validate, ChatRequest, await json_body(request))
    if asked.model not in (models := await _models(request)):
        return _no_such_model(asked.model, models)
    wanted = await asyncio.to_thread(asked.for_worker)
    for camera in (camera for camera, _, _ in wanted["views"] if not scope_of(request).has(camera)):
        raise NotFound(f"there is no camera {camera}")
    parts = to_worker(request.app[LIBRARY], "chat", **wanted)
    with streaming(parts) as next_part, suppress(ConnectionError):
        if asked.stream:
            return await _stream(request, next_part, bool(asked.stream_options and asked.stream_options.include_usage))
        return await _whole(request, next_part)
    return web.Response(status=499)  # nobody is there to read it
