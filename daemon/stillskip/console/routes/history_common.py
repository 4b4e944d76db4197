"""What the routes about stored video share: the library, threads of their own, and replies that are not plain JSON."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from pydantic import Field

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config import Strict
from stillskip.errors import ConfigError, StillskipError
from stillskip.redact import scrub
from stillskip.runtime.http_server import HttpError
from stillskip.units import NS, parse_range

Result = TypeVar("Result")
Parts = Generator[dict[str, Any], None, None]
NextPart = Callable[[], Awaitable[dict[str, Any] | None]]
LINES = "application/x-ndjson"
LIBRARY = web.AppKey("library", Library)
_STREAMS = 8
# Not the event loop's own threads: a slow search must not hold up a daemon's cameras.
_readers, _streamers = ThreadPoolExecutor(6, "console"), ThreadPoolExecutor(_STREAMS, "answers")
_streaming: set[object] = set()


class TimeRange(Strict):
    """A range of time, in the words of the command line or in UTC nanoseconds."""

    last: str | None = Field(None, max_length=100, description="a duration, such as 12h")
    since: str | None = Field(None, max_length=100, description="a time, such as 2026-03-01T22:00Z")
    until: str | None = Field(None, max_length=100, description="a time")
    since_ns: int | None = Field(None, ge=0, lt=2**62, description="UTC nanoseconds")
    until_ns: int | None = Field(None, ge=0, lt=2**62, description="UTC nanoseconds")

    def ends_ns(self) -> tuple[int | None, int | None]:
        since_ns, until_ns = parse_range(self.last, self.since, self.until)
        return self.since_ns or since_ns, self.until_ns or until_ns

    def closed_ns(self, usual_s: float, longest_s: float) -> tuple[int, int]:
        since_ns, until_ns = self.ends_ns()
        until_ns = until_ns or time.time_ns()
        since_ns = since_ns or max(0, until_ns - round(usual_s * NS))
        if not 0 < until_ns - since_ns <= (longest_s + 1) * NS:
            raise ConfigError(f"the range must end after it begins, and be at most {longest_s:.0f} s")
        return since_ns, until_ns


def camera_of(request: web.Request) -> str:
    """A camera that was removed still has its past."""
    return limits.check_name(request.match_info["name"])


def picture_path(camera: str, time_ns: int) -> str:
    return f"/api/cameras/{camera}/pictures/{time_ns}.jpg"


async def read(request: web.Request, work: Callable[[Library], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_readers, work, request.app[LIBRARY])


def jpeg_reply(data: bytes) -> web.Response:
    return web.Response(body=data, content_type="image/jpeg")


def clip_reply(request: web.Request, data: bytes, file_name: str) -> web.Response:
    """Safari plays only what it can fetch in parts."""
    headers = {"Accept-Ranges": "bytes", "Content-Disposition": f"inline; filename*=UTF-8''{quote(file_name)}"}
    try:
        start, end, _ = request.http_range.indices(len(data))
    except ValueError:
        start = end = 0
    if "Range" not in request.headers:
        return web.Response(body=data, content_type="video/mp4", headers=headers)
    if start >= end:
        return web.Response(status=416, headers={"Content-Range": f"bytes */{len(data)}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
    return web.Response(status=206, body=data[start:end], content_type="video/mp4", headers=headers)


@contextmanager
def streaming(parts: Parts) -> Iterator[NextPart]:
    """Gives the call that waits for their next, or for None. Closing `parts` at the end tells the worker."""
    if len(_streaming) >= _STREAMS:
        raise HttpError(429, f"{_STREAMS} answers are on their way already; try again shortly")
    _streaming.add(parts)
    try:
        yield lambda: asyncio.get_running_loop().run_in_executor(_streamers, next, parts, None)
    finally:
        _streaming.discard(parts)
        _streamers.submit(parts.close)


def unbuffered_reply(content_type: str) -> web.StreamResponse:
    return web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})


async def lines_reply(request: web.Request, parts: Parts) -> web.StreamResponse:
    """A JSON object on each line, as it comes. The last is of type `end`, or `error`."""
    reply = unbuffered_reply(LINES)
    with streaming(parts) as next_part, suppress(ConnectionError):
        part = await next_part()  # a refusal still gets its status
        await reply.prepare(request)
        try:
            while part is not None:
                await reply.write(json.dumps(part or {"type": "waiting"}).encode() + b"\n")
                part = await next_part()
            last = {"type": "end"}
        except StillskipError as error:
            last = {"type": "error", "error": scrub(str(error))}
        await reply.write_eof(json.dumps(last).encode() + b"\n")
    return reply
