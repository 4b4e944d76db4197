"""What the console needs of the process that it runs in, and the helpers that all its routes share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.config import Settings, validate
from stillskip.config.fields import Model
from stillskip.errors import StaleRevision
from stillskip.fleet.placement.cluster_client import ClusterClient
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.store import Editor
from stillskip.fleet.store.editor import sink_addresses
from stillskip.llm.understanding import Interpreter
from stillskip.notify.sinks.registry import SinkFactory, check_sinks
from stillskip.notify.troubles import Trouble
from stillskip.records import RedisStore
from stillskip.runtime import SingleFlight
from stillskip.runtime.health import Probes
from stillskip.runtime.http_server import HttpError

Result = TypeVar("Result")


@dataclass(frozen=True)
class ConsoleContext:
    """What the console needs of the process that it runs in: a daemon, `serve` or `up`."""

    settings: Settings
    store: RedisStore
    cluster: ClusterClient
    probes: Probes
    about: Callable[[], dict[str, Any]]
    publishing: Callable[[], list[str]]  # the cameras and zones whose alerts its status shows


CONTEXT: web.AppKey[ConsoleContext] = web.AppKey("control")
TROUBLES = web.AppKey("troubles", SingleFlight[dict[str, list[Trouble]]])  # of watches, by camera
LIBRARY = web.AppKey("library", Library)
INTERPRETER = web.AppKey("interpreter", Interpreter)
BODY = "body"  # in a request: its JSON, as it came, or what it has really changed
UNCHANGED = "unchanged"  # in a request: it has turned out to change nothing
SCOPE = "scope"  # in a request: the `CameraScope` of whoever sent it


def scope_of(request: web.Request) -> CameraScope:
    scope: CameraScope = request[SCOPE]
    return scope


def about(request: web.Request) -> dict[str, Any]:
    """The process's own status. How many cameras have failed is for those who see them all."""
    context = request.app[CONTEXT]
    return context.about() | ({"problem": context.probes.unready()} if scope_of(request).tags else {})


def named_camera(request: web.Request) -> tuple[str, str | None]:
    """The camera in the path, and the zone if the name is a zone's."""
    name, cluster = request.match_info["name"], request.app[CONTEXT].cluster
    if cluster.has(name):
        return name, None
    parent, _, zone = name.rpartition(".")
    if not cluster.has(parent) or zone not in cluster.fleet.stored(parent).camera.zones:
        raise HttpError(404, f"there is no camera {name[:128]}")
    if request.method not in ("GET", "HEAD"):
        raise HttpError(400, f"{name} is a zone; change the camera {parent}")
    return parent, zone


async def json_body(request: web.Request) -> dict[str, Any]:
    try:
        is_too_deep = limits.is_nested_too_deep(body := await request.json())
    except (ValueError, LookupError, RecursionError) as error:
        body, is_too_deep = None, isinstance(error, RecursionError)
    if is_too_deep:
        raise HttpError(400, f"the body is nested deeper than the limit of {limits.NESTING} levels")
    if not isinstance(body, dict):
        raise HttpError(400, "the body must be a JSON object")
    request[BODY] = dict(body)
    return body


def query(request: web.Request, kind: type[Model]) -> Model:
    """A parameter that is empty is not given."""
    return validate(kind, {key: value for key, value in request.query.items() if value})


def named_revision(request: web.Request, body: dict[str, Any] | None = None) -> int | None:
    """From `If-Match`, or else taken out of the body."""
    in_body = (body or {}).pop("revision", None)
    header = request.headers.get("If-Match", "*").removeprefix("W/").strip('"')
    given = in_body if header == "*" else header
    if given is not None and not (str(given).isascii() and str(given).isdigit() and len(str(given)) < 20):
        raise HttpError(400, "revision must be the whole number that the camera was read with")
    return None if given is None else int(given)


def check_new_sinks(request: web.Request, addresses: set[str]) -> None:
    """Only the workers need know the broker."""
    sinks = SinkFactory(request.app[CONTEXT].settings)
    check_sinks(sink for address in addresses - {"mqtt"} for sink in sinks.at(address))


def _addresses(editor: Editor) -> set[str]:
    return {address for watch in editor.layers.watches().values() for address in sink_addresses(watch)}


async def edit(request: web.Request, camera: str, change: Callable[[Editor], Result], revision: int | None) -> Result:
    """Stores a change, and returns once it is in force."""
    cluster, scope = request.app[CONTEXT].cluster, scope_of(request)
    cluster.check_editable()
    scope.check_name_is_free_or_own(camera)

    def checked_change(editor: Editor) -> Result:
        before, result = _addresses(editor), change(editor)
        check_new_sinks(request, _addresses(editor) - before)
        if editor.exists and scope.tags:
            scope.check_tags(editor.layers.stored().camera.tags)
        return result

    try:
        result = await asyncio.to_thread(cluster.fleet.edit, camera, checked_change, revision)
    except StaleRevision as error:
        raise HttpError(412 if "If-Match" in request.headers else 409, str(error)) from None
    await cluster.took_effect(camera)
    return result
