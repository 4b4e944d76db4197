"""`/api/imports`: many cameras at once, from a CSV file."""

import asyncio
import json
from dataclasses import asdict

from aiohttp import web
from pydantic import Field

from stillskip.config import Strict
from stillskip.console.context import CONTEXT, UNCHANGED, query, scope_of
from stillskip.console.openapi import Routes
from stillskip.fleet.sites.camera_list import read_camera_list
from stillskip.fleet.sites.importer import Import, import_cameras
from stillskip.runtime.http_server import uploaded

routes = Routes()
PATH = "/api/imports"


class ImportOptions(Strict):
    """The parameters of an import."""

    dry_run: bool = Field(False, description="true or false: whether only to say what it would do")
    encoding: str | None = Field(None, max_length=40, description="the file's, such as windows-1252, if not UTF-8")


@routes.described(
    "post", PATH, "Add or change a list of cameras, all or none", {200: Import}, "text/csv", ImportOptions
)
async def import_list(request: web.Request) -> web.Response:
    """If a row is wrong, only a dry run answers 200. Either answer has every row."""
    options, cluster, data = query(request, ImportOptions), request.app[CONTEXT].cluster, await uploaded(request)
    cluster.check_editable()

    def work() -> tuple[Import, str]:
        result = import_cameras(
            cluster.fleet, read_camera_list(data, options.encoding), scope_of(request), options.dry_run
        )
        wrong = next((row for row in result.rows if row.error), None)
        error = {"error": f"nothing is imported; line {wrong.line}: {wrong.error}"} if wrong else {}
        return result, json.dumps(asdict(result) | error)

    result, text = await asyncio.to_thread(work)
    request[UNCHANGED] = not result.stored
    return web.json_response(text=text, status=200 if result.stored or options.dry_run else 400)
