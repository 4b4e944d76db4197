"""What comes before a camera is saved: finding it, and a test with a picture."""

import asyncio
import json
import os
import pickle
import secrets
import sys
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip.config import Strict, validate
from stillskip.config.fields import Secret
from stillskip.console.context import CONTEXT, json_body, scope_of
from stillskip.console.discovery import Device, discover
from stillskip.console.onvif import Stream, streams_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import read
from stillskip.console.serialization import GIVEN
from stillskip.errors import SourceError
from stillskip.runtime import child_environment
from stillskip.runtime.http_server import HttpError
from stillskip.runtime.process import bound

routes = Routes()
_PROBE_S, _PROBES = 40, 4
_probing: set[object] = set()


class Login(Strict):
    """An ONVIF camera's address and credentials."""

    address: str = Field(max_length=300, description="HOST or HOST:PORT")
    username: str = Field("", max_length=200)
    password: Secret | None = None


async def _run_probe(given: bytes) -> dict[str, Any]:
    """In a process of its own, which is all that a crash in FFmpeg takes down."""
    command, pipe = bound([sys.executable, "-P", "-m", "stillskip.pipeline.ingest.probe"]), asyncio.subprocess.PIPE
    environment = child_environment() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env=environment
    )
    try:
        output, _ = await asyncio.wait_for(child.communicate(given), _PROBE_S)
    except TimeoutError:
        child.kill()
        await child.wait()
        raise SourceError(f"no picture came within {_PROBE_S} s") from None
    if child.returncode:
        raise SourceError("what it sends crashed the decoder")
    return dict(json.loads(output))


@routes.described("post", "/api/probe", "Test a camera's settings without saving them", {200: dict[str, Any]}, GIVEN)
async def probe(request: web.Request) -> web.Response:
    context, body = request.app[CONTEXT], await json_body(request)
    name = body.pop("name", None) or f"new-{secrets.token_hex(8)}"
    body.pop("revision", None)
    if not isinstance(name, str):
        raise HttpError(400, "name must be text")
    scope_of(request).check_name_is_free_or_own(name)
    # With the regions that it would have: they hold for this picture too.
    camera = context.cluster.fleet.trial(name, {key: value for key, value in body.items() if key != "privacy"})
    if not camera.live or camera.kind == "webcam":
        raise HttpError(400, "only a network source can be tested from here")
    if len(_probing) >= _PROBES:
        raise HttpError(429, f"{_PROBES} tests are running already; try again shortly")
    _probing.add(turn := object())
    try:
        found = await _run_probe(pickle.dumps((camera.without_variables(), context.settings.ice_servers)))
    finally:
        _probing.discard(turn)
    if "error" in found:
        raise SourceError(found["error"])
    return web.json_response(found)


@routes.described("post", "/api/discovery", "Look for ONVIF cameras on the console's network", {200: list[Device]})
async def find_devices(request: web.Request) -> web.Response:
    return web.json_response([vars(device) for device in await read(request, lambda library: discover())])


@routes.described("post", "/api/discovery/streams", "An ONVIF camera's streams, best first", {200: list[Stream]}, Login)
async def find_streams(request: web.Request) -> web.Response:
    login = validate(Login, await json_body(request))
    password = login.password.get_secret_value() if login.password else ""
    streams = await read(request, lambda library: streams_of(login.address, login.username, password))
    return web.json_response([vars(stream) for stream in streams])
