"""Which sinks each of a camera's watches goes to."""

import structlog

from stillskip.errors import ConfigError
from stillskip.notify.dispatcher import Courier
from stillskip.notify.sinks import Sink
from stillskip.notify.sinks.incidents import Clerk
from stillskip.notify.sinks.registry import Sinks
from stillskip.watch.job import Context
from stillskip.watch.plan import Post

log = structlog.get_logger()


def couriers_of(context: Context, all_sinks: Sinks, post: Post, named: bool, replay: bool) -> list[Courier]:
    """To the book of incidents, to the broker unless it is a replay, and with `named` to those that a watch names."""
    routes: dict[tuple[str, str], Sink] = {}
    for identity, stored_id, watch in post.given:
        sinks: list[Sink] = [Clerk(context.register.book)]
        try:
            sinks.extend(all_sinks.of(watch) if named else ())
        except ConfigError as error:  # a stored watch must not stop the others
            log.error(str(error), camera=post.camera, watch=stored_id)
        if not replay and (broker := all_sinks.broker):
            from stillskip.notify.home_assistant import Entity
            from stillskip.notify.sinks.mqtt import Topic

            sinks.append(Topic(broker, Entity(post.camera, identity, stored_id, watch).topic))
        routes |= {(identity, sink.address): sink for sink in sinks}
    return [
        Courier.of_watch(context, post.camera, sink, identity, post.watches[identity].question, replay)
        for (identity, _), sink in routes.items()
    ]
