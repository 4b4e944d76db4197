"""Renews each watch's last picture and alert on the broker, when a mask is drawn or the history is deleted."""

import json
import time
from collections.abc import Mapping
from typing import cast

from stillskip.fleet.store import Masks, body_of
from stillskip.fleet.store.documents import FORGOTTEN
from stillskip.notify.dispatcher import message_for
from stillskip.notify.sinks import ALERTS, TIMEOUT_S
from stillskip.notify.sinks.mqtt import PICTURED, Broker
from stillskip.records import AlertEvent
from stillskip.watch.job import WorkerContext


class RetainedMessages:
    """The last picture and alert of each watch, which the broker retains. Use it from one thread."""

    def __init__(self, broker: Broker, context: WorkerContext) -> None:
        self._broker, self._context = broker, context
        self._basis: dict[str, object] = {}  # by topic: the masks and the deletion that it was renewed for
        self._again_at: dict[str, float] = {}
        self._followed: object = None

    def _renew(self, topic: str, camera: str, identity: str) -> bool:
        context = self._context
        stored = cast(list[AlertEvent], context.store.notes(camera, "alerts"))
        alerts = [n for n in stored if n.get("watch") == identity and n["type"] in ALERTS and not n.get("replay")]
        pictured = [alert for alert in alerts if alert["type"] in PICTURED and alert.get("picture")]
        picture = message_for(context, pictured[-1]).picture if pictured else None
        attributes = json.dumps(message_for(context, alerts[-1]).alert) if alerts else ""
        messages = {f"{topic}/picture": picture or b"", f"{topic}/attributes": attributes.encode()}
        return not self._broker.publish([(name, payload, True) for name, payload in messages.items()])

    def follow(self, watches: Mapping[str, tuple[str, str]]) -> None:
        """By topic, each watch's camera and identity. Either may have happened while no worker had the watch."""
        fleet = self._context.incidents.fleet
        state = fleet, fleet.version, dict(watches)
        if state == self._followed and not self._again_at:
            return
        masks, now_s = Masks(fleet), time.monotonic()
        self._basis = {topic: basis for topic, basis in self._basis.items() if topic in watches}
        self._again_at = {topic: at_s for topic, at_s in self._again_at.items() if topic in watches}
        for topic, (camera, identity) in watches.items():
            basis = masks.of(camera), body_of(fleet.documents.get(camera, {}), FORGOTTEN)
            is_news = basis != self._basis.get(topic, ((), {}))
            if not is_news and now_s < self._again_at.get(topic, float("inf")):
                continue
            if not self._renew(topic, camera, identity):
                return
            self._basis[topic] = basis
            self._again_at.pop(topic, None)
            if is_news:  # an attempt that began before may yet bring the broker a picture as it was
                self._again_at[topic] = now_s + TIMEOUT_S
        self._followed = state
