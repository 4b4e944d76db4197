"""A worker process, until a signal or the end of a replay."""

import math
from collections.abc import Callable
from contextlib import suppress

from stillskip.config import Config, zone_camera
from stillskip.errors import StillskipError
from stillskip.fleet.placement.peers import Peers
from stillskip.fleet.store import ConfigStore
from stillskip.incidents import IncidentService
from stillskip.llm.backends import Backends
from stillskip.llm.questions import open_reader
from stillskip.llm.understanding import Interpreter
from stillskip.notify.routes import replay_dispatchers
from stillskip.notify.sinks.incidents import IncidentSink
from stillskip.notify.sinks.registry import SinkFactory, check_configured_sinks
from stillskip.records import AlertEvent, Caption, Reader, RedisStore
from stillskip.runtime import Service, log, wait_while
from stillskip.runtime.machine import usable_cores
from stillskip.watch.caption_job import CaptionReplay
from stillskip.watch.job import WorkerContext
from stillskip.watch.llm_client import Llms, Stopped
from stillskip.watch.plan import WatchPlan, WatchRequest
from stillskip.watch.replay import Replay
from stillskip.watch.worker_assignment import WorkerAssignment
from stillskip.worker.enrichment import do_task
from stillskip.worker.live_worker import LiveWorker
from stillskip.worker.warm_up import explain_watches

_DELIVERY_WAIT_S = 60.0


def _replay(service: Service, context: WorkerContext, plan: WatchPlan, sinks: SinkFactory, sinks_given: bool) -> None:
    """Only the sinks on its own command line are called."""
    listed, stopping = context.reader.cameras(), service.stopping
    groups = plan.groups(listed)
    with_redis = groups if context.reader.store.growing else ()
    dispatchers = [each for group in with_redis for each in replay_dispatchers(context, sinks, group, sinks_given)]
    replays: list[Replay | CaptionReplay] = [Replay(context, group) for group in groups]
    replays += [CaptionReplay(context, camera) for camera in plan.captioned(listed)]

    def run(replay: Replay | CaptionReplay) -> None:
        with suppress(Stopped):
            replay.run()

    for replay in replays:
        service.start_thread("replay", run, replay)
    service.ready("watching")
    wait_while(lambda: service.busy and not stopping.is_set(), math.inf)
    for replay in replays:
        replay.stopping.set()
    for dispatcher in dispatchers:
        dispatcher.wake()
    wait_while(lambda: any(each.busy for each in dispatchers) and not stopping.is_set(), _DELIVERY_WAIT_S)
    if stopping.is_set():
        return
    if not any(replay.llm.answers for replay in replays):
        for unserved in filter(None, (replay.llm.unserved for replay in replays)):
            raise unserved
    if any(dispatcher.busy for dispatcher in dispatchers):
        raise StillskipError("a webhook or another sink has not taken every alert; they wait in Redis for the next run")
    for identity in (
        each
        for dispatcher in dispatchers
        if isinstance(dispatcher.sink, IncidentSink)
        for each in dispatcher.sink.pictured
    ):
        for kind in ("sentence", "clip") if not stopping.is_set() else ():
            do_task(context, f"{kind} {identity}")


def _check_stored(reader: Reader, request: WatchRequest) -> None:
    if request.camera is None:
        return
    listed = reader.cameras()
    for source in {zone_camera(request.camera, watch.zone) for watch in request.watches} or {request.camera}:
        if source not in listed and request.replay:
            raise StillskipError(f"nothing is stored for camera {source}; there are: {', '.join(listed) or 'none'}")
        if source not in listed:
            log.warning("this camera has not published yet; waiting for it", camera=source)


def run_worker(
    service: Service,
    load: Callable[[], Config],
    request: WatchRequest,
    show: Callable[[AlertEvent | Caption], None],
    only_given: bool,
) -> None:
    """`load` is called again at each reload. With `only_given`, no model but the configured one is used."""
    config = load()
    settings, store = config.settings, RedisStore(config.settings.redis_url())

    def load_plan(loaded: Config) -> WatchPlan:
        if loaded.settings.fleet != settings.fleet:
            raise StillskipError("fleet has changed, which needs a restart")
        check_configured_sinks(loaded, request.watches)
        plan = WatchPlan(ConfigStore.followed(loaded, store.connection), request)
        plan.check()
        return plan

    plan = load_plan(config)
    peers = Peers(plan.fleet, "worker", pooled=not plan.given)
    sinks = SinkFactory(settings, None if request.replay else peers.name)
    reader = open_reader(settings, may_lack_redis=request.replay)
    _check_stored(reader, request)
    # The daemon is often on the same machine, and threads that compete for cores spend them on waiting.
    backends = Backends(settings, only_given, threads=max(1, usable_cores() // 2), on_failure=service.fail)
    assignment = WorkerAssignment(store, settings.reclaim_after, peers.name)
    llms, incidents = Llms(backends, settings.engine_requests), IncidentService(settings, reader.store, plan.fleet)
    interpreter = Interpreter(settings.question_model)
    context = WorkerContext(settings, reader, Reader(store), store, llms, assignment, show, incidents, interpreter)
    explain_watches(context, plan.groups(reader.cameras() if request.replay else []), refuses=bool(request.watches))
    if request.replay:
        _replay(service, context, plan, sinks, sinks_given=bool(request.watches))
    else:
        service.run(LiveWorker(service, context, plan, peers, sinks).run(lambda: load_plan(load())))
