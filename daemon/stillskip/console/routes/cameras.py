"""`/api/cameras`: list, add, change and remove cameras and their privacy regions, and see their pictures."""

from aiohttp import web
from pydantic import BaseModel, Field

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.console.context import CONTEXT, edit, json_body, named_camera, named_revision, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import ByTag, jpeg_reply, read
from stillskip.console.routes.overview import fit_of
from stillskip.console.serialization import GIVEN, SHOWN, describe
from stillskip.console.understanding import with_meaning
from stillskip.errors import NameTaken, NotFound
from stillskip.fleet.store import Editor
from stillskip.records import Jpeg, parse_geometry
from stillskip.records.preview import geometry_in
from stillskip.regions import Region
from stillskip.runtime.http_server import HttpError

routes = Routes()


class NewRegion(BaseModel):
    """A privacy mask to add."""

    region: Region
    past: bool = Field(True, description="whether it also covers what is stored already")


async def _reply(request: web.Request, parent: str, status: int = 200, name: str | None = None) -> web.Response:
    described = await describe(request.app[CONTEXT].cluster, [parent], zones=name is not None)
    if (camera := next((each for each in described if each["name"] == (name or parent)), None)) is None:
        raise NotFound(f"there is no camera {parent}")
    if status == 201 and "fps" in camera and not scope_of(request).tags:
        camera["fit"] = vars(await fit_of(request, camera["fps"], parent))
    return web.json_response(camera, status=status, headers={"ETag": f'"{camera.get("revision")}"'})


async def _save(request: web.Request, name: str | None) -> web.Response:
    body = await json_body(request)
    for shown_only in ("status", "fit", "has_login"):
        body.pop(shown_only, None)
    revision, given_name = named_revision(request, body), body.pop("name", name)
    if not isinstance(given_name, str):
        raise HttpError(400, "name is required")
    if name not in (None, given_name):
        raise HttpError(400, "name cannot be changed; remove the camera and add another")
    if isinstance(watches := body.get("watch"), list) and len(watches) <= limits.WATCHES:
        ids = [each.get("id") if isinstance(each, dict) else None for each in watches]
        body["watch"] = [await with_meaning(request, given_name, *each) for each in zip(watches, ids, strict=True)]

    def change(editor: Editor) -> bool:
        existed = editor.exists
        if request.method == "POST" and existed:
            raise NameTaken(f"camera {given_name} exists already")
        if request.method == "PATCH":
            editor.patch(body, knows_state=revision is not None)
        else:
            editor.put(body)
        return existed

    existed = await edit(request, given_name, change, revision if name else None)
    return await _reply(request, given_name, 200 if existed else 201)


@routes.described("get", "/api/cameras", "List the cameras", {200: list[SHOWN]}, query=ByTag)  # type: ignore[valid-type]
async def list_cameras(request: web.Request) -> web.Response:
    cluster, tag = request.app[CONTEXT].cluster, request.query.get("tag") or None
    return web.json_response(await describe(cluster, scope_of(request).having_tag(cluster.names(), tag)))


@routes.described("post", "/api/cameras", "Add a camera; name and source are required", {201: SHOWN}, GIVEN)
async def add_camera(request: web.Request) -> web.Response:
    return await _save(request, None)


@routes.described("get", "/api/cameras/{name}", "One camera's settings and status", {200: SHOWN})
async def get_camera(request: web.Request) -> web.Response:
    parent, zone = named_camera(request)
    return await _reply(request, parent, name=zone and request.match_info["name"])


@routes.described(
    "put",
    "/api/cameras/{name}",
    "Add a camera, or replace all earlier API changes to it but its privacy regions",
    {200: SHOWN, 201: SHOWN},
    GIVEN,
)
async def put_camera(request: web.Request) -> web.Response:
    return await _save(request, request.match_info["name"])


@routes.described("patch", "/api/cameras/{name}", "Change some settings; null takes a change back", {200: SHOWN}, GIVEN)
async def patch_camera(request: web.Request) -> web.Response:
    return await _save(request, named_camera(request)[0])


@routes.described("delete", "/api/cameras/{name}", "Remove a camera", {204: None})
async def remove_camera(request: web.Request) -> web.Response:
    await edit(request, named_camera(request)[0], Editor.remove, named_revision(request))
    return web.Response(status=204)


@routes.described("post", "/api/cameras/{name}/privacy", "Hide one more region", {200: SHOWN}, NewRegion)
async def cover(request: web.Request) -> web.Response:
    (name, _), body = named_camera(request), await json_body(request)
    if not isinstance(past := body.get("past", True), bool):
        raise HttpError(400, "past must be true or false")
    await edit(request, name, lambda editor: editor.cover(body.get("region"), past), named_revision(request, body))
    return await _reply(request, name)


@routes.described(
    "delete", "/api/cameras/{name}/privacy/{region}", "Uncover the region LEFT,TOP,RIGHT,BOTTOM", {200: SHOWN}
)
async def uncover(request: web.Request) -> web.Response:
    (name, _), region = named_camera(request), request.match_info["region"].split(",")
    await edit(request, name, lambda editor: editor.uncover(region), named_revision(request))
    return await _reply(request, name)


def _last_stored(library: Library, camera: str, source: str) -> Jpeg:
    """Of a paused camera. Regions are drawn on it, so it must be turned as the camera is now."""
    stored = library.reader.store.picture(source, library.redis.extent(source).recorded_ns)
    geometry = stored and parse_geometry(geometry_in(stored.data))
    if not stored or not geometry or geometry.rotate != library.incidents.fleet.layers(camera).rotate:
        raise NotFound("the camera is paused, and no picture of it is stored")
    return Jpeg(stored.time_ns, library.incidents.picture_at(source, stored.time_ns))


@routes.described("get", "/api/cameras/{name}/picture.jpg", "The latest picture", {200: "image/jpeg"})
async def picture(request: web.Request) -> web.Response:
    cluster, (parent, _) = request.app[CONTEXT].cluster, named_camera(request)
    name = request.match_info["name"]
    if parent in cluster.fleet.names and not cluster.fleet.is_active(parent):
        return jpeg_reply(await read(request, lambda library: _last_stored(library, parent, name)))
    if (jpeg := await cluster.picture(parent, name)) is None:
        raise HttpError(404, "the camera has given no picture yet")
    return web.Response(body=jpeg, content_type="image/jpeg")
