"""A worker process, until a signal or the end of a replay."""

import math
from collections.abc import Callable
from contextlib import suppress

import structlog

from stillskip.config import Config
from stillskip.config.camera import zone_camera
from stillskip.errors import StillskipError
from stillskip.fleet.placement.peers import Crew
from stillskip.fleet.store.config_store import Fleet
from stillskip.incidents.service import Register
from stillskip.llm.backends.routing import Backends
from stillskip.llm.questions import open_reader
from stillskip.notify.routes import couriers_of
from stillskip.notify.sinks.incidents import Clerk
from stillskip.notify.sinks.registry import Sinks
from stillskip.records import Reader
from stillskip.records.notes import AlertEvent, Caption
from stillskip.records.stores.redis import RedisStore
from stillskip.runtime.machine import usable_cores
from stillskip.runtime.service import Service
from stillskip.runtime.threads import wait_while
from stillskip.watch.caption_job import CaptionsReplay
from stillskip.watch.job import Context
from stillskip.watch.llm_client import Stopped
from stillskip.watch.plan import Assignment, Request
from stillskip.watch.replay import Replay
from stillskip.watch.worker_assignment import Roster
from stillskip.worker.enrichment import do_chore
from stillskip.worker.live_worker import DELIVERY_WAIT_S, LiveWorker

log = structlog.get_logger()


def _replay(service: Service, context: Context, assignment: Assignment, sinks: Sinks, sinks_given: bool) -> None:
    """Only the sinks on its own command line are called."""
    listed, stopping = context.reader.cameras(), service.stopping
    posts = assignment.posts(listed)
    with_redis = posts if context.reader.store.growing else ()
    couriers = [each for post in with_redis for each in couriers_of(context, sinks, post, sinks_given, replay=True)]
    for courier in couriers:
        courier.begin()
    replays: list[Replay | CaptionsReplay] = [Replay(context, post) for post in posts]
    replays += [CaptionsReplay(context, camera) for camera in assignment.captioned(listed)]

    def run(replay: Replay | CaptionsReplay) -> None:
        with suppress(Stopped):
            replay.run()

    for replay in replays:
        service.start_thread("replay", run, replay)
    service.ready("watching")
    wait_while(lambda: service.busy and not stopping.is_set(), math.inf)
    for replay in replays:
        replay.stopping.set()
    for courier in couriers:
        courier.ring()
    wait_while(lambda: any(each.busy for each in couriers) and not stopping.is_set(), DELIVERY_WAIT_S)
    if stopping.is_set():
        return
    if not any(replay.asker.answers for replay in replays):
        for unserved in filter(None, (replay.asker.unserved for replay in replays)):
            raise unserved
    if any(courier.busy for courier in couriers):
        raise StillskipError("a webhook or another sink has not taken every alert; they wait in Redis for the next run")
    for identity in (each for courier in couriers if isinstance(courier.sink, Clerk) for each in courier.sink.pictured):
        for kind in ("sentence", "clip") if not stopping.is_set() else ():
            do_chore(context, f"{kind} {identity}")


def _check_stored(reader: Reader, request: Request) -> None:
    if request.camera is None:
        return
    listed = reader.cameras()
    for source in {zone_camera(request.camera, watch.zone) for watch in request.watches} or {request.camera}:
        if source not in listed and request.replay:
            raise StillskipError(f"nothing is stored for camera {source}; there are: {', '.join(listed) or 'none'}")
        if source not in listed:
            log.warning("this camera has not published yet; waiting for it", camera=source)


def _check_sinks(config: Config, request: Request) -> None:
    """An address that cannot work is refused now. Nothing is contacted."""
    sinks, of_cameras = Sinks(config.settings, "check"), (w for each in config.cameras().values() for w in each.watch)
    for watch in (*request.watches, *config.settings.watch, *of_cameras):
        list(sinks.of(watch))


def run_worker(
    service: Service,
    load: Callable[[], Config],
    request: Request,
    show: Callable[[AlertEvent | Caption], None],
    only_given: bool,
) -> None:
    """`load` is called again at each reload. With `only_given`, no model but the configured one is used."""
    config = load()
    settings, store = config.settings, RedisStore(config.settings.redis_url())

    def assign(loaded: Config) -> Assignment:
        if loaded.settings.fleet != settings.fleet:
            raise StillskipError("fleet has changed, which needs a restart")
        _check_sinks(loaded, request)
        return Assignment(Fleet.followed(loaded, store.connection), request)

    assignment = assign(config)
    crew = Crew(assignment.fleet, "worker", pooled=not assignment.given)
    sinks = Sinks(settings, crew.name)
    reader = open_reader(settings, may_lack_redis=request.replay)
    _check_stored(reader, request)
    # The daemon is often on the same machine, and threads that compete for cores spend them on waiting.
    backends = Backends(settings, only_given, threads=max(1, usable_cores() // 2), on_failure=service.fail)
    roster = Roster(store, settings.reclaim_after, crew.name)
    context = Context(
        settings, reader, store, backends, roster, show, Register(settings, reader.store, assignment.fleet)
    )
    if request.replay:
        _replay(service, context, assignment, sinks, sinks_given=bool(request.watches))
    else:
        service.run(LiveWorker(service, context, assignment, crew, sinks).run(lambda: assign(load())))
