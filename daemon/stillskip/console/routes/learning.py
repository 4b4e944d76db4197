"""What a watch learns from: the marks, a moment that it missed, and its tuning."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from aiohttp import web
from pydantic import Field

from stillskip.archive.library import Library
from stillskip.config import Strict, validate
from stillskip.console.auth.access import visitor_name
from stillskip.console.context import CONTEXT, INTERPRETER, json_body, named_camera, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.watch.learning.teacher import Teacher, Tuning

routes = Routes()
Result = TypeVar("Result")
_WATCH = "/api/cameras/{name}/watches/{watch}"
_MARKS = {200: list[dict[str, Any]]}


class Missed(Strict):
    """A moment at which a watch should have been raised."""

    time_ns: int = Field(ge=0, lt=2**63, description="UTC nanoseconds")


async def _teach(request: web.Request, act: Callable[[Teacher], Result]) -> Result:
    camera, watch, interpreter = named_camera(request)[0], request.match_info["watch"], request.app[INTERPRETER]

    def work(library: Library) -> Result:
        return act(Teacher(library.incidents, library.reader, interpreter, camera, watch))

    return await read(request, work)


async def _marks(request: web.Request) -> list[dict[str, Any]]:
    await request.app[CONTEXT].cluster.refresh()
    marks, scope = await read(request, lambda library: library.incidents.marks()), scope_of(request)
    return [mark for mark in marks if scope.has(mark["camera"])]


@routes.described("get", "/api/marks", "All marks: right, wrong and missed", _MARKS)
async def list_marks(request: web.Request) -> web.Response:
    return web.json_response(await _marks(request))


@routes.described("get", "/api/wrong", "The scenes that watches are quiet for", _MARKS)
async def list_wrong(request: web.Request) -> web.Response:
    return web.json_response([mark for mark in await _marks(request) if mark["verdict"] == "wrong"])


@routes.described("post", _WATCH + "/missed", "Mark a moment as missed", {201: dict[str, Any]}, Missed)
async def mark_missed(request: web.Request) -> web.Response:
    missed, by = validate(Missed, await json_body(request)), visitor_name(request)
    mark = await _teach(request, lambda teacher: teacher.mark_missed(missed.time_ns, by))
    return web.json_response({"incident": mark.id, "time_ns": mark.time_ns, "score": mark.score}, status=201)


@routes.described("get", _WATCH + "/tuning", "What it has learned, and what it would learn now", {200: Tuning})
async def get_tuning(request: web.Request) -> web.Response:
    return web.json_response(asdict(await _teach(request, Teacher.tuning)))


@routes.described("post", _WATCH + "/tuning", "Fit it to its marks", {200: Tuning})
async def tune(request: web.Request) -> web.Response:
    by = visitor_name(request)
    return web.json_response(asdict(await _teach(request, lambda teacher: teacher.tune(by))))


@routes.described("delete", _WATCH + "/tuning", "Put it back as it was; its marks stay", {200: Tuning})
async def put_back(request: web.Request) -> web.Response:
    return web.json_response(asdict(await _teach(request, Teacher.put_back)))
