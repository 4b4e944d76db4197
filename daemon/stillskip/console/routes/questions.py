"""Search and questions. The console has no model, so an archiver and a worker do that part."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config import validate
from stillskip.config.answer_schema import SchemaSetting
from stillskip.console.context import LIBRARY, json_body, query, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import LINES, ByCameras, ByTag, TimeRange, lines_reply, picture_path, read
from stillskip.coord.rpc import Payload
from stillskip.errors import NotFound
from stillskip.fleet.sites import CameraScope
from stillskip.units import iso_time

routes = Routes()


class Search(TimeRange, ByCameras):
    """The parameters of a search."""

    q: str = Field(description="plain words, such as: a red van")
    limit: int = Field(12, ge=1, le=limits.FOUND, description=f"in [1, {limits.FOUND}]")
    check: bool = Field(False, description="true or false: whether the VLM checks the best few")


class Question(TimeRange, ByTag):
    """A question about a range of time."""

    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")
    cameras: tuple[str, ...] = Field((), max_length=limits.CAMERAS_PER_QUESTION, description="up to 16; none is all")
    budget: int = Field(2048, ge=1, le=65536, description="video tokens, in [1, 65536]")
    max_tokens: int = Field(128, ge=1, le=limits.ANSWER_TOKENS, description=f"in [1, {limits.ANSWER_TOKENS}]")
    shows_progress: bool = Field(False, description="whether a piece without text first names the moments looked at")
    answer_schema: SchemaSetting | None = Field(None, alias="schema")


@dataclass(frozen=True)
class Moment:
    """One picture of one camera, which a search found or an answer rests on."""

    camera: str
    time_ns: int
    time: str
    picture: str
    score: float | None = None
    checked: float | None = None
    good: bool | None = None  # a match, and not merely the nearest

    @classmethod
    def at(cls, camera: str, time_ns: int, *found: Any) -> "Moment":
        return cls(camera, time_ns, iso_time(time_ns), picture_path(camera, time_ns), *found)


def to_worker(library: Library, kind: str, **arguments: Any) -> Generator[Payload, None, None]:
    return library.pool("worker").request(kind, **arguments)


def _find(library: Library, wanted: Search, cameras: list[str] | None) -> list[Moment]:
    from stillskip.archive import search

    words, archive = search.check_words(wanted.q), library.needed_archive()
    if cameras == []:
        raise NotFound("no camera has any of your tags")
    range_ns, limit = wanted.ends_ns(), max(wanted.limit, search.CHECKED * wanted.check)
    vector = search.vector_from_archiver(library.pool("archiver"), words)
    found = search.search(archive, library.incidents.masks(), vector, cameras or (), *range_ns, limit)
    if wanted.check:
        found = search.checked(found, words, lambda kind, **about: filter(None, to_worker(library, kind, **about)))
    return [
        Moment.at(each.camera, each.time_ns, each.score, each.checked, each.is_good) for each in found[: wanted.limit]
    ]


@routes.described("get", "/api/search", "Moments that words describe, best first", {200: list[Moment]}, query=Search)
async def find(request: web.Request) -> web.Response:
    wanted = query(request, Search)
    found, labels = (
        await read(request, lambda library: _find(library, wanted, wanted.sources(request))),
        scope_of(request).labels,
    )
    return web.json_response([vars(each) | {"camera_title": labels.of(each.camera).title} for each in found])


def _answer(library: Library, asked: Question, scope: CameraScope) -> Generator[Payload, None, None]:
    since_ns, until_ns = asked.ends_ns()
    about = asked.model_dump(include={"question", "budget", "max_tokens", "shows_progress"})
    about["cameras"] = scope.to_ask_about(asked.cameras, asked.tag, library.reader.cameras())
    about |= {"schema": asked.answer_schema.text} if asked.answer_schema else {}
    with closing(to_worker(library, "ask", since_ns=since_ns, until_ns=until_ns, **about)) as pieces:
        for piece in pieces:
            moments = [vars(Moment.at(*moment)) for moment in piece.get("moments", ())]
            yield piece and {"type": piece.pop("kind")} | piece | {"moments": moments}


@routes.described("post", "/api/questions", "Ask about a range; the answer comes in pieces", {200: LINES}, Question)
async def ask(request: web.Request) -> web.StreamResponse:
    asked = validate(Question, await json_body(request))
    return await lines_reply(request, _answer(request.app[LIBRARY], asked, scope_of(request)))
