"""A camera's past: its pictures, clips, timeline and episodes."""

import time
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from aiohttp import web
from pydantic import Field

from stillskip import limits
from stillskip.archive.library import Library
from stillskip.console.context import CONTEXT, query, scope_of
from stillskip.console.openapi import Routes
from stillskip.console.routes.history_common import (
    ByCameras,
    TimeRange,
    camera_of,
    clip_reply,
    jpeg_reply,
    picture_path,
    read,
)
from stillskip.errors import NotFound
from stillskip.fleet.store.documents import WATCH
from stillskip.incidents import IncidentQuery
from stillskip.incidents.absences import absences_in
from stillskip.incidents.video import Clip
from stillskip.records import Period
from stillskip.records.coverage.watches import registrations
from stillskip.records.watched_range import WatchedRange
from stillskip.runtime.http_server import HttpError
from stillskip.units import NS, iso_time

routes = Routes()
_CAMERA = "/api/cameras/{name}"
_BARS, _PERIODS, _TIMELINE_S = 240, 2000, 31 * 86400
_WATCHES = 8  # on a timeline
_BEFORE_NS, _AFTER_NS = 5 * NS, 15 * NS  # the clip of a moment


@dataclass(frozen=True)
class Bar:
    """One of the equal parts of a timeline that has pictures."""

    since_ns: int
    until_ns: int
    pictures: int  # one is kept of each step with change
    time_ns: int  # of the middle one


@dataclass(frozen=True)
class WatchCoverage:
    """What one watch has watched over a range of time."""

    id: str
    title: str
    periods: list[Period]


@dataclass(frozen=True)
class Timeline:
    """A camera's coverage, activity and incidents over a range of time."""

    since_ns: int
    until_ns: int
    periods: list[Period]
    activity: list[Bar]
    incidents: list[dict[str, Any]]
    watches: list[WatchCoverage]


@dataclass(frozen=True)
class MomentShown:
    """What there is of one moment of a camera."""

    title: str  # the camera's
    picture: str | None
    picture_ns: int | None  # when that was taken
    missing: str | None  # why there is none
    clip_since_ns: int | None = None  # the seconds around it in which the camera was not away
    clip_until_ns: int | None = None


class Episodes(TimeRange, ByCameras):
    """The parameters of a request for episodes."""

    limit: int = Field(50, ge=1, le=1000, description="in [1, 1000]")


def _watch_titles(library: Library, camera: str, states: dict[str, str]) -> dict[str, str]:
    """By id: those that workers have had, and stored ones that none has."""
    titles = {each.id: each.title for each in registrations(states)}
    fleet = library.incidents.fleet
    stored = fleet.layers(camera).watches() if camera in fleet.names else {}
    for item, watch in stored.items():
        titles.setdefault(item.removeprefix(WATCH), watch.get("name") or watch.get("preset") or watch["question"])
    return titles


def bars(times_ns: list[int], since_ns: int, until_ns: int) -> list[Bar]:
    width_ns = -(-(until_ns - since_ns) // _BARS)
    groups: dict[int, list[int]] = {}
    for time_ns in times_ns:
        groups.setdefault(min(max(0, time_ns - since_ns) // width_ns, _BARS - 1), []).append(time_ns)
    return [
        Bar(since_ns + place * width_ns, since_ns + (place + 1) * width_ns, len(own), own[len(own) // 2])
        for place, own in groups.items()
    ]


def coarse(periods: list[Period], width_ns: int) -> list[Period]:
    """If there are too many to draw, losses of one kind that lie closer than `width_ns` become one."""
    if len(periods) <= _PERIODS:
        return periods
    fewer: list[Period] = []
    for period in periods:
        follows_its_kind = len(fewer) > 1 and period.kind == fewer[-2].kind != fewer[-1].kind in ("recorded", "watched")
        if follows_its_kind and period.since_ns - fewer[-2].until_ns < width_ns:
            period = period.during(fewer[-2].since_ns, period.until_ns)
            del fewer[-2:]
        fewer.append(period)
    return fewer


def _time_in_path(request: web.Request) -> int:
    time_ns = request.match_info["time_ns"]
    if not (time_ns.isascii() and time_ns.isdigit() and len(time_ns) < 20 and int(time_ns) < 2**62):
        raise HttpError(400, "a moment is named by its time, in UTC nanoseconds")
    return int(time_ns)


@routes.described(
    "get",
    _CAMERA + "/pictures/{time_ns}.jpg",
    "The picture that was current then; X-Time-Ns is its own time",
    {200: "image/jpeg"},
)
async def picture(request: web.Request) -> web.Response:
    camera, time_ns = camera_of(request), _time_in_path(request)
    return jpeg_reply(await read(request, lambda library: library.incidents.current_picture(camera, time_ns)))


def _moment(library: Library, camera: str, time_ns: int) -> MomentShown:
    title = library.incidents.fleet.labels.of(camera).title
    try:
        taken_ns = library.incidents.current_picture(camera, time_ns).time_ns
    except NotFound as error:
        if camera not in library.incidents.fleet.names and not library.has_past(camera):
            raise NotFound(f"there is no camera {camera}") from None
        return MomentShown(title, None, None, str(error))
    now_ns = time.time_ns()
    if taken_ns <= now_ns < time_ns:
        return MomentShown(title, None, None, "that time has yet to come")
    since_ns, until_ns = time_ns - _BEFORE_NS, min(time_ns + _AFTER_NS, now_ns if time_ns < now_ns else 2**62)
    for absence in absences_in(library.reader.store, camera, since_ns, until_ns):
        if absence.kind == "offline" and absence.until_ns <= time_ns:
            since_ns = absence.until_ns
        elif absence.kind == "offline":
            until_ns = min(until_ns, max(time_ns, absence.since_ns))
    return MomentShown(title, picture_path(camera, taken_ns), taken_ns, None, since_ns, until_ns)


@routes.described("get", _CAMERA + "/moments/{time_ns}", "What there is of that moment, or why not", {200: MomentShown})
async def moment(request: web.Request) -> web.Response:
    camera, time_ns = camera_of(request), _time_in_path(request)
    return web.json_response(vars(await read(request, lambda library: _moment(library, camera, time_ns))))


@routes.described("get", _CAMERA + "/clip.mp4", "Up to ten minutes, as H.264", {200: "video/mp4"}, query=TimeRange)
async def clip(request: web.Request) -> web.StreamResponse:
    camera, (since_ns, until_ns) = camera_of(request), query(request, TimeRange).closed_ns(30, limits.CLIP_S)
    data = await read(request, lambda library: library.incidents.clip_of(camera, since_ns, until_ns))
    return await clip_reply(request, Clip.of(data), f"{camera}-{iso_time(since_ns)[:19].replace(':', '')}Z.mp4")


@routes.described(
    "get", _CAMERA + "/timeline", "Its coverage, activity and incidents", {200: Timeline}, query=TimeRange
)
async def timeline(request: web.Request) -> web.Response:
    camera, (since_ns, until_ns) = camera_of(request), query(request, TimeRange).closed_ns(3600, _TIMELINE_S)

    def gather(library: Library) -> Timeline:
        width_ns = (until_ns - since_ns) // _PERIODS
        stored = WatchedRange(library.reader.store, camera, since_ns, until_ns)
        periods = coarse(stored.coverage(), width_ns)
        watches = [
            WatchCoverage(name, title, coarse(stored.watched(name), width_ns))
            for name, title in islice(_watch_titles(library, camera, stored.states).items(), _WATCHES)
        ]
        activity = bars(library.reader.store.picture_times(camera, since_ns, until_ns), since_ns, until_ns)
        incidents = library.incidents.page(IncidentQuery(camera, since_ns=since_ns, limit=_BARS).until(until_ns))
        return Timeline(since_ns, until_ns, periods, activity, [each.shown() for each in incidents], watches)

    return web.json_response(asdict(await read(request, gather)))


@routes.described(
    "get", _CAMERA + "/watches/{watch}/watched", "What it has watched, and not", {200: list[Period]}, query=TimeRange
)
async def watched(request: web.Request) -> web.Response:
    camera, watch = camera_of(request), request.match_info["watch"]
    since_ns, until_ns = query(request, TimeRange).closed_ns(3600, _TIMELINE_S)

    def gather(library: Library) -> list[Period]:
        if watch not in _watch_titles(library, camera, library.redis.watch_states(camera)):
            raise NotFound(f"camera {camera} has no watch {watch[:128]}")
        return library.reader.watched(camera, watch, since_ns, until_ns)

    return web.json_response(list(map(asdict, await read(request, gather))))


@routes.described("delete", _CAMERA + "/history", "Delete its past, in Redis and the archive", {200: list[str]})
async def forget_history(request: web.Request) -> web.Response:
    from stillskip.archive.purge import forget

    camera = camera_of(request)
    return web.json_response(await read(request, lambda library: forget(library, camera)))


@routes.described("get", "/api/recorded", "The names that have a past, zones and removed cameras too", {200: list[str]})
async def recorded(request: web.Request) -> web.Response:
    return web.json_response(await read(request, lambda library: scope_of(request).among(library.reader.cameras())))


@routes.described("get", "/api/removed", "The cameras that are gone, and still have a past", {200: list[str]})
async def removed(request: web.Request) -> web.Response:
    from stillskip.archive.purge import camera_of_source

    cluster = request.app[CONTEXT].cluster

    def is_gone(library: Library, name: str) -> bool:
        """One that was never stored here may be another daemon's."""
        if cluster.has(name) or name in cluster.fleet.names:
            return False
        return cluster.fleet.has_had(name) or not library.redis.extent(name).leased

    def gather(library: Library) -> list[str]:
        parents = {camera_of_source(library, name) for name in scope_of(request).among(library.reader.cameras())}
        return [name for name in parents if is_gone(library, name)]

    return web.json_response(sorted(await read(request, gather)))


@routes.described("get", "/api/episodes", "Episodes, newest first", {200: list[dict[str, Any]]}, query=Episodes)
async def list_episodes(request: web.Request) -> web.Response:
    wanted = query(request, Episodes)
    rows = await read(
        request, lambda library: library.episodes(wanted.sources(request), *wanted.ends_ns(), wanted.limit)
    )
    for row in rows:
        picture_ns = row.pop("picture_ns")
        row["picture"] = picture_path(row["camera"], picture_ns) if picture_ns else None
        row |= {"time": iso_time(row["since_ns"]), "caption": row["caption"] or None}
    return web.json_response(rows)
