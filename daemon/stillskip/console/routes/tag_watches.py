"""`/api/tag-watches`: watches that every camera with some tag has."""

import asyncio
from typing import Any

from aiohttp import web

from stillskip.config import Table, Watch, tag_keys, validate
from stillskip.console.context import CONTEXT, check_new_sinks, json_body, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.serialization import SHOWN_WATCH, Described, describe_watch
from stillskip.console.understanding import understood
from stillskip.errors import NotFound, SettingError
from stillskip.fleet.sites.tag_watches import TagWatches
from stillskip.fleet.store.editor import sink_addresses

routes = Routes()
_ALL, _ONE = "/api/tag-watches", "/api/tag-watches/{watch}"


def _stored(request: web.Request) -> TagWatches:
    return TagWatches(request.app[CONTEXT].cluster.fleet)


def _is_own(request: web.Request, watch: Table) -> bool:
    """It reaches no camera that the user may not see."""
    return not (own := scope_of(request).tags) or tag_keys(watch["tags"]) <= tag_keys(own)


def _named(request: web.Request) -> Table:
    identity = request.match_info["watch"]
    if (watch := _stored(request).all().get(identity)) is None or not _is_own(request, watch):
        raise NotFound(f"there is no watch {identity[:128]} for a tag")
    return watch


def _described(request: web.Request, identity: str, values: Table) -> Described:
    watch = validate(Watch, values)
    return describe_watch(identity, watch) | {"cameras": len(scope_of(request).labels.tagged(watch.tags))}


async def _save(request: web.Request, present: Table, status: int) -> web.Response:
    identity, stored = request.match_info.get("watch"), _stored(request)
    request.app[CONTEXT].cluster.check_editable()
    values = await understood(request, await json_body(request), present, is_patch=bool(present))

    def store() -> Described:
        watch = stored.changed(identity, {key: value for key, value in values.items() if key != "cameras"})
        if not _is_own(request, watch):
            raise SettingError("tags", f"must be among yours: {', '.join(scope_of(request).tags)}")
        check_new_sinks(request, sink_addresses(watch) - sink_addresses(present))
        return _described(request, stored.put(identity, watch), watch)

    return web.json_response(await asyncio.to_thread(store), status=status)


@routes.described("get", _ALL, "The watches for tags", {200: list[SHOWN_WATCH]})  # type: ignore[valid-type]
async def list_watches(request: web.Request) -> web.Response:
    watches = _stored(request).all().items()
    return web.json_response([_described(request, *each) for each in watches if _is_own(request, each[1])])


@routes.described("post", _ALL, "Add a watch to every camera with one of its tags", {201: SHOWN_WATCH}, Watch)
async def add_watch(request: web.Request) -> web.Response:
    return await _save(request, {}, 201)


@routes.described("get", _ONE, "One of them", {200: SHOWN_WATCH})
async def get_watch(request: web.Request) -> web.Response:
    return web.json_response(_described(request, request.match_info["watch"], _named(request)))


@routes.described("patch", _ONE, "Change some settings; null gives one its default", {200: SHOWN_WATCH}, dict[str, Any])
async def patch_watch(request: web.Request) -> web.Response:
    return await _save(request, _named(request), 200)


@routes.described("delete", _ONE, "Remove it from all its cameras", {204: None})
async def remove_watch(request: web.Request) -> web.Response:
    _named(request)
    await asyncio.to_thread(_stored(request).remove, request.match_info["watch"])
    return web.Response(status=204)
