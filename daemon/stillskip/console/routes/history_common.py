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
from stillskip.console.context import LIBRARY, scope_of
from stillskip.errors import ConfigError, NotFound, SettingError, StillskipError
from stillskip.incidents.video import Clip
from stillskip.records import Jpeg
from stillskip.redact import scrub
from stillskip.runtime.http_server import HttpError
from stillskip.units import NS, parse_range

Result = TypeVar("Result")
Parts = Generator[dict[str, Any], None, None]
NextPart = Callable[[], Awaitable[dict[str, Any] | None]]
LINES = "application/x-ndjson"
_STREAMS = 8
_CHUNK_BYTES = 4 * 2**20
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
        since_ns, until_ns = self.since_ns or since_ns, self.until_ns or until_ns
        if since_ns and until_ns and until_ns <= since_ns:
            raise SettingError("until", "must be after the start of the range", "the range must end after it begins")
        return since_ns, until_ns

    def closed_ns(self, usual_s: float, longest_s: float) -> tuple[int, int]:
        since_ns, until_ns = self.ends_ns()
        until_ns = until_ns or time.time_ns()
        since_ns = since_ns or max(0, until_ns - round(usual_s * NS))
        if not 0 < until_ns - since_ns <= (longest_s + 1) * NS:
            longest = f"{longest_s / 86400:g} days" if longest_s > 86400 else f"{longest_s / 60:g} minutes"
            raise ConfigError(f"the range must end after it begins, and be at most {longest}")
        return since_ns, until_ns


class ByTag(Strict):
    """The parameters of a request that may be for the cameras with one tag."""

    tag: str | None = Field(None, max_length=200, description="a tag of cameras")


class ByCameras(ByTag):
    """The parameters of a request that may also be for some named cameras."""

    camera: str = Field("", max_length=4000, description="names or titles of cameras, separated by commas")

    def cameras(self, request: web.Request, partly: bool = False) -> list[str] | None:
        """None for all. Call it on a thread."""
        scope, has_past = scope_of(request), request.app[LIBRARY].has_past
        with suppress(NotFound):  # a title may have a comma in it
            if "," in self.camera:
                return scope.chosen([self.camera.strip()], self.tag, has_past)
        return scope.chosen(
            [each.strip() for each in self.camera.split(",") if each.strip()], self.tag, has_past, partly
        )

    def sources(self, request: web.Request) -> list[str] | None:
        """With their zones, unless they were named."""
        cameras = self.cameras(request)
        return cameras if self.camera or cameras is None else scope_of(request).with_zones(cameras)


def camera_of(request: web.Request) -> str:
    """A camera that was removed still has its past."""
    return limits.check_name(request.match_info["name"])


def picture_path(camera: str, time_ns: int) -> str:
    return f"/api/cameras/{camera}/pictures/{time_ns}.jpg"


async def read(request: web.Request, work: Callable[[Library], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_readers, work, request.app[LIBRARY])


def jpeg_reply(picture: Jpeg) -> web.Response:
    return web.Response(body=picture.data, content_type="image/jpeg", headers={"X-Time-Ns": str(picture.time_ns)})


def _wanted_part(request: web.Request, clip: Clip) -> tuple[int, int] | None:
    """None for all of it, as when the asker has parts of another file."""
    has_parts_of = request.headers.get("If-Range", clip.series).strip('"').partition("-")[0]
    if "Range" not in request.headers or has_parts_of != clip.series:
        return None
    try:
        return request.http_range.indices(clip.size)[:2]
    except ValueError:
        return 0, 0


async def clip_reply(request: web.Request, clip: Clip, file_name: str) -> web.StreamResponse:
    """Safari plays only what it can fetch in parts."""
    headers = {"Accept-Ranges": "bytes", "Content-Disposition": f"inline; filename*=UTF-8''{quote(file_name)}"}
    headers |= {"Content-Type": "video/mp4", "ETag": f'"{clip.series}-{clip.size}"'}
    start, end = (part := _wanted_part(request, clip)) or (0, clip.size)
    if start >= end:
        return web.Response(status=416, headers={"Content-Range": f"bytes */{clip.size}"})
    headers |= {"Content-Range": f"bytes {start}-{end - 1}/{clip.size}"} if part else {}
    reply = web.StreamResponse(status=206 if part else 200, headers=headers)
    reply.content_length = end - start
    with suppress(ConnectionError):  # a player hangs up when it seeks
        for first in range(start, end, _CHUNK_BYTES) if request.method == "GET" else ():
            data = await asyncio.get_running_loop().run_in_executor(
                _readers, clip.read, first, min(end, first + _CHUNK_BYTES)
            )
            if data is None and not reply.prepared:
                raise NotFound("its video has expired")
            await reply.prepare(request)
            if data is None:
                reply.force_close()
                break
            await reply.write(data)
    return reply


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
