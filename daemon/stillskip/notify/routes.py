"""Routing: which sinks each watch's alerts go to, as its settings change."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from blake3 import blake3

from stillskip.config import Watch, validate
from stillskip.notify.dispatcher import Dispatcher, place, position_name
from stillskip.notify.entities import Entity, is_overtaken
from stillskip.notify.sinks import Sink
from stillskip.notify.sinks.incidents import IncidentSink
from stillskip.notify.sinks.registry import SinkFactory, UnusableSink
from stillskip.records.coverage.watches import Registration
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup
from stillskip.watch.worker_assignment import WorkerTrouble


def replay_dispatchers(context: WorkerContext, sinks: SinkFactory, group: WatchGroup, named: bool) -> list[Dispatcher]:
    """To the incident store, and with `named` to the sinks that each watch names."""
    dispatchers = [
        Dispatcher(context, group.camera, sink, identity, replay=True)
        for identity, watch in group.by_identity().items()
        for sink in [IncidentSink(context.incidents.store), *(sinks.of(watch) if named else ())]
    ]
    place(context.store.connection, group.camera, dispatchers)
    return dispatchers


@dataclass
class _Route:
    """One watch's dispatchers."""

    stored_id: str
    dispatchers: dict[str, Dispatcher]  # by position
    retired: bool = False  # the watch is gone, and they deliver what is left


class Router:
    """A worker's `Deliveries`. A dispatcher outlasts the edits of its watch, and so do its retries."""

    def __init__(self, context: WorkerContext, sinks: SinkFactory) -> None:
        self._context, self._sinks, self._incident_sink = context, sinks, IncidentSink(context.incidents.store)
        self._routes: dict[str, dict[str, _Route]] = {}  # by camera and identity
        self._lock = threading.Lock()

    def _sinks_of(self, camera: str, registration: Registration, watch: Watch) -> list[Sink]:
        sinks: list[Sink] = [self._incident_sink, *self._sinks.of(watch)]
        if broker := self._sinks.broker:
            from stillskip.notify.sinks.mqtt import MqttSink

            topic = Entity.of(self._context.settings, camera, registration, watch).topic
            sinks.append(MqttSink(broker, topic, partial(is_overtaken, self._context.store)))
        return sinks

    def _set(self, camera: str, registration: Registration, sinks: Sequence[Sink], retired: bool) -> list[Dispatcher]:
        identity, dispatchers = registration.identity, {}
        with self._lock:
            routes = self._routes.setdefault(camera, {})
            earlier = routes[identity].dispatchers if identity in routes else {}
            for sink in sinks:
                name = position_name(sink, identity)
                dispatcher = dispatchers[name] = earlier.get(name) or Dispatcher(self._context, camera, sink, identity)
                dispatcher.sink = sink  # its headers may have changed
            for name in earlier.keys() - dispatchers.keys():
                earlier[name].stopped = True
            routes[identity] = _Route(registration.id, dispatchers, retired)
        return list(dispatchers.values())

    def route(self, camera: str, registration: Registration, watch: Watch) -> list[str]:
        dispatchers = self._set(camera, registration, self._sinks_of(camera, registration, watch), retired=False)
        for each in dispatchers if not registration.sinks else ():
            each.old_group = "webhook-" + blake3(f"{each.sink.address}\n{watch.question}".encode()).hexdigest(8)
        own_addresses = {sink.address for sink in self._sinks.of(watch)} - {"mqtt"}  # a broker would retain the link
        for each in dispatchers:
            each.share_s = watch.share_for if each.sink.address in own_addresses else None
        positions = [each.position for each in dispatchers]
        place(self._context.store.connection, camera, dispatchers, set(registration.sinks).difference(positions))
        return positions

    def retire(self, camera: str, registration: Registration, candidates: Sequence[Watch]) -> None:
        bare = validate(Watch, registration.rules | {"name": registration.name})
        known = [*self._sinks_of(camera, registration, bare), *(s for each in candidates for s in self._sinks.of(each))]
        own = [sink for sink in known if position_name(sink, registration.identity) in registration.sinks]
        dispatchers = self._set(camera, registration, own, retired=True)
        unknown = set(registration.sinks).difference(each.position for each in dispatchers)
        place(self._context.store.connection, camera, dispatchers, unknown)

    def release(self, camera: str, identity: str) -> None:
        with self._lock:
            route = self._routes.get(camera, {}).pop(identity, None)
        for dispatcher in route.dispatchers.values() if route else ():
            dispatcher.stopped = True

    def wake(self, camera: str, identity: str) -> None:
        route = self._routes.get(camera, {}).get(identity)
        for dispatcher in route.dispatchers.values() if route else ():
            dispatcher.wake()

    def _all(self) -> list[tuple[str, str, _Route]]:
        with self._lock:
            return [(camera, *each) for camera, routes in self._routes.items() for each in routes.items()]

    def drop_retired(self) -> None:
        """Those that have delivered all."""
        for camera, identity, route in self._all():
            if route.retired and not any(each.busy for each in route.dispatchers.values()):
                with self._lock:  # the watch may be coming back
                    if self._routes[camera].get(identity) is route:
                        place(self._context.store.connection, camera, [], route.dispatchers)
                        del self._routes[camera][identity]

    def stop(self) -> None:
        for camera, identity, _ in self._all():
            self.release(camera, identity)

    @property
    def busy(self) -> bool:
        """With a sink that is not failing."""
        dispatchers = (each for _, _, route in self._all() for each in route.dispatchers.values())
        return any(each.busy and not each.attempts.problem for each in dispatchers)

    def troubles(self, camera: str) -> list[WorkerTrouble]:
        troubles = []
        for route in list(self._routes.get(camera, {}).values()):
            for dispatcher in route.dispatchers.values() if not route.retired else ():
                sink = dispatcher.sink
                if problem := sink.problem if isinstance(sink, UnusableSink) else dispatcher.attempts.problem:
                    troubles.append(WorkerTrouble("undelivered", f"{sink.shown}: {problem}", (route.stored_id,)))
        return troubles
