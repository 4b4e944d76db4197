"""What helps to set a watch up: presets, its question's meaning, its scores, a try, and a test of its sinks."""

import asyncio
from collections.abc import Generator
from contextlib import closing
from typing import Any

from aiohttp import web
from pydantic import Field, Json

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config import RAISE_AT, Strict, Table, Watch, ZoneName, validate
from stillskip.config.answer_schema import SchemaSetting
from stillskip.config.watch import PRESETS
from stillskip.console.context import CONTEXT, INTERPRETER, LIBRARY, json_body, named_camera, query
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import LINES, TimeRange, camera_of, lines_reply, read
from stillskip.console.routes.questions import to_worker
from stillskip.coord.rpc import Payload
from stillskip.fleet.store import Editor
from stillskip.llm.understanding import understood_settings
from stillskip.records import Span
from stillskip.watch.known import watch_named, watches_of
from stillskip.watch.scores.criteria import stream_of
from stillskip.watch.scores.hourly import Hour, hourly

routes = Routes()
_CAMERA = "/api/cameras/{name}"
_SCORES_S, _TRIAL_S = 31 * 86400, 86400
_ASKING = {"question", "zone", "looks_for", "negate", "also", "threshold", "answer_schema"}
_OUTCOMES = {200: list[dict[str, Any]]}


class Scored(TimeRange):
    """A question and a range of time, to read or compute scores for."""

    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")
    zone: ZoneName | None = None
    choices: str = Field("", max_length=2000, description="a watch's choices, one on each line")
    answer_schema: SchemaSetting | None = Field(None, alias="schema", description="a watch's; in a query, as JSON")
    looks_for: str | None = None
    negate: bool = False
    also: Json[list[Any]] | list[Any] = Field([], alias="all", description="a watch's list; in a query, as JSON")
    threshold: float | None = None

    def as_watch(self) -> dict[str, Any]:
        choices = {"choices": self.choices.splitlines()} if self.choices else {}
        return self.model_dump(by_alias=True, include=_ASKING) | choices


class Worded(Strict):
    """A question as somebody has typed it."""

    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")


class Presets(Strict):
    """The presets' questions by name, and the default threshold."""

    questions: dict[str, str]
    threshold: float


@routes.described("get", "/api/presets", "The presets, and the threshold of a watch that names none", {200: Presets})
async def presets(request: web.Request) -> web.Response:
    return web.json_response(Presets(questions=PRESETS, threshold=RAISE_AT).model_dump())


@routes.described("get", "/api/meaning", "What a watch with this question would be given", {200: Table}, query=Worded)
async def meaning(request: web.Request) -> web.Response:
    question = query(request, Worded).question
    implied = await asyncio.to_thread(understood_settings, request.app[INTERPRETER], {"question": question})
    return web.json_response({"looks_for": question, "negate": False, "all": [], "for": 0} | implied)


@routes.described("get", _CAMERA + "/scores", "What a question has scored", {200: list[Span]}, query=Scored)
async def scores(request: web.Request) -> web.Response:
    camera, scored = camera_of(request), query(request, Scored)
    watch, (since, until) = validate(Watch, scored.as_watch()), scored.closed_ns(3600, _SCORES_S)
    spans = await read(
        request, lambda library: library.reader.scores(camera, **watch.scored_as, since=since, until=until)
    )
    return web.json_response([vars(span) for span in spans])


def _hours(library: Library, camera: str, watch: Watch, since_ns: int, until_ns: int) -> list[Hour]:
    spans = library.reader.scores(camera, **watch.scored_as, since=since_ns, until=until_ns)
    lesson = library.incidents.taught(camera).lesson_for(stream_of(watch), watch.threshold)
    return hourly(watch, spans, lesson.threshold if lesson else None)


@routes.described(
    "get", _CAMERA + "/watches/{watch}/hours", "Its answers, summed up by the hour", {200: list[Hour]}, query=TimeRange
)
async def hours(request: web.Request) -> web.Response:
    camera, since_until = named_camera(request)[0], query(request, TimeRange).closed_ns(86400, _SCORES_S)

    def summed(library: Library) -> list[Hour]:
        watches = watches_of(library.incidents, library.reader, camera)
        return _hours(
            library, camera, watch_named(watches, request.match_info["watch"], camera, library.reader), *since_until
        )

    return web.json_response([vars(hour) for hour in await read(request, summed)])


def _trial(library: Library, camera: str, scored: Scored) -> Generator[Payload, None, None]:
    since_ns, until_ns = scored.closed_ns(300, _TRIAL_S)
    parts = to_worker(library, "try", camera=camera, watch=scored.as_watch(), since_ns=since_ns, until_ns=until_ns)
    with closing(parts):
        for part in parts:
            yield part and {"type": "progress"} | part


@routes.described("post", _CAMERA + "/try", "Have a worker score stored video, with no alert", {200: LINES}, Scored)
async def try_watch(request: web.Request) -> web.StreamResponse:
    camera, scored = camera_of(request), validate(Scored, await json_body(request))
    return await lines_reply(request, _trial(request.app[LIBRARY], camera, scored))


def _scratch_editor(request: web.Request, changes: Table) -> Editor:
    """Only where edits are allowed may a request say where to send."""
    cluster = request.app[CONTEXT].cluster
    if changes:
        cluster.check_editable()
    return cluster.fleet.scratch_editor(named_camera(request)[0])


async def _test(request: web.Request, editor: Editor, identity: str) -> web.Response:
    from stillskip.notify.sinks.registry import tested

    stored = editor.layers.stored()
    watch = stored.camera.watch[stored.watch_ids.index(identity)]
    return web.json_response(await read(request, lambda library: tested(library.settings, [watch])))


@routes.described("post", _CAMERA + "/watches/{watch}/test", "Send a test to its sinks", _OUTCOMES, dict[str, Any])
async def test_sinks(request: web.Request) -> web.Response:
    """A body holds changes to test it with. They are not saved."""
    changes, identity = await json_body(request) if request.can_read_body else {}, request.match_info["watch"]
    editor = _scratch_editor(request, changes)
    editor.patch_watch(identity, changes)
    return await _test(request, editor, identity)


@routes.described("post", _CAMERA + "/test-watch", "Send a test to the sinks of an unsaved watch", _OUTCOMES, Watch)
async def test_new_watch(request: web.Request) -> web.Response:
    values = await json_body(request)
    editor = _scratch_editor(request, values)
    return await _test(request, editor, editor.put_watch(values))
