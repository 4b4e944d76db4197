"""Routing: which sinks each of a camera's watches goes to."""

from stillskip.errors import ConfigError
from stillskip.notify.dispatcher import Dispatcher
from stillskip.notify.sinks import Sink
from stillskip.notify.sinks.incidents import IncidentSink
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.runtime import log
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup


def dispatchers_of(
    context: WorkerContext, all_sinks: SinkFactory, group: WatchGroup, named: bool, replay: bool
) -> list[Dispatcher]:
    """To the incident store, to the broker unless it is a replay, and with `named` to those that a watch names."""
    routes: dict[tuple[str, str], Sink] = {}
    for identity, stored_id, watch in group.given:
        sinks: list[Sink] = [IncidentSink(context.incidents.store)]
        try:
            sinks.extend(all_sinks.of(watch) if named else ())
        except ConfigError as error:  # a stored watch must not stop the others
            log.error(str(error), camera=group.camera, watch=stored_id)
        if not replay and (broker := all_sinks.broker):
            from stillskip.notify.home_assistant import Entity
            from stillskip.notify.sinks.mqtt import MqttSink

            sinks.append(MqttSink(broker, Entity(group.camera, identity, stored_id, watch).topic))
        routes |= {(identity, sink.address): sink for sink in sinks}
    return [
        Dispatcher.of_watch(context, group.camera, sink, identity, group.watches[identity].question, replay)
        for (identity, _), sink in routes.items()
    ]
