"""Describes this worker's watches to Home Assistant by MQTT discovery, and obeys their arm switches."""

import json
import queue
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stillskip.config import Watch
from stillskip.coord import key
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.notify.health_alerts import camera_trouble
from stillskip.notify.retained import RetainedMessages
from stillskip.notify.sinks.mqtt import ROOT, Broker, level
from stillskip.runtime import log
from stillskip.watch.alert_state import AlertState
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup

DISCOVERY = "homeassistant"
_KINDS = ("binary_sensor", "sensor", "image", "switch")
_AVAILABILITY_S = 5.0

Messages = list[tuple[str, str | bytes, bool]]


@dataclass(frozen=True)
class Entity:
    """One watch, as Home Assistant sees it."""

    camera: str
    identity: str
    stored_id: str | None  # None for a watch on the command line, which has no switch
    watch: Watch

    @property
    def _id(self) -> str:
        return level(self.stored_id or self.watch.name or self.identity[:8])

    @property
    def topic(self) -> str:
        return f"{ROOT}/{level(self.camera)}/{self._id}"

    def config_topic(self, kind: str) -> str:
        return f"{DISCOVERY}/{kind}/{ROOT}_{level(self.camera)}/{self._id}/config"

    def configs(self, worker_topic: str) -> dict[str, dict[str, Any]]:
        topic, name, camera = self.topic, self.watch.name or self.watch.question[:100], level(self.camera)
        seeing = {
            "availability": [{"topic": worker_topic}, {"topic": f"{ROOT}/{camera}/-status"}],
            "availability_mode": "all",
        }
        state = {"name": name, "state_topic": f"{topic}/state", "json_attributes_topic": f"{topic}/attributes"} | seeing
        configs: dict[str, dict[str, Any]] = {
            "sensor" if self.watch.choices else "binary_sensor": state,
            "image": {"name": f"{name} picture", "image_topic": f"{topic}/picture", "content_type": "image/jpeg"},
        }
        if self.stored_id is not None:
            configs["switch"] = {
                "name": f"{name} armed",
                "state_topic": f"{topic}/armed",
                "command_topic": f"{topic}/armed/set",
            }
        device = {"identifiers": [f"{ROOT}_{camera}"], "name": self.camera, "manufacturer": ROOT}
        common = {"device": device, "origin": {"name": ROOT}, "availability": [{"topic": worker_topic}], "qos": 1}
        return {
            kind: common | {"unique_id": f"{ROOT}/{camera}/{self._id}/{kind}"} | own for kind, own in configs.items()
        }

    def withdrawal(self) -> Messages:
        parts = ("state", "attributes", "picture", "armed")
        return [(topic, "", True) for topic in (*map(self.config_topic, _KINDS), *(f"{self.topic}/{p}" for p in parts))]


def _entities(group: WatchGroup) -> list[Entity]:
    return [Entity(group.camera, *each) for each in group.given]


class HomeAssistant:
    """The bridge to Home Assistant. Its `run` has a thread of its own. Others only tell it what the worker owns."""

    def __init__(self, broker: Broker, context: WorkerContext) -> None:
        self._broker, self._store, self._incidents = broker, context.store, context.incidents
        self._retained = RetainedMessages(broker, context)
        self.owned: Mapping[str, Entity] = {}  # by topic
        self._removed: queue.SimpleQueue[Entity] = queue.SimpleQueue()
        self._told: dict[str, Entity] = {}
        self._available: dict[str, str] = {}
        self._commands: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._connections, self._looked_at = 0, 0.0
        broker.subscriptions, broker.on_message = (
            [f"{ROOT}/+/+/armed/set", f"{DISCOVERY}/status"],
            lambda *got: self._commands.put(got),
        )

    def own(self, groups: Sequence[tuple[WatchGroup, frozenset[str]]]) -> None:
        """Each with the watches of it that this worker has now."""
        self.owned = {
            each.topic: each for group, owned in groups for each in _entities(group) if each.identity in owned
        }

    def withdraw(self, group: WatchGroup, removed: frozenset[str], remaining: Sequence[WatchGroup]) -> None:
        """A watch that was only edited has another id, and the same topic."""
        topics = {entity.topic for each in remaining for entity in _entities(each)}
        for entity in _entities(group):
            if entity.identity in removed and entity.topic not in topics:
                self._removed.put(entity)

    def _introduction(self, entity: Entity) -> Messages:
        with self._store.connection.use() as client:
            stored = AlertState.parse(client.hget(key(entity.camera, "states"), f"watch:{entity.identity}") or "{}")
        configs = entity.configs(self._broker.status_topic)
        state = stored.value or "None" if entity.watch.choices else "ON" if stored.raised else "OFF"
        return [
            *((entity.config_topic(kind), json.dumps(config), True) for kind, config in configs.items()),
            (f"{entity.topic}/armed", "ON" if entity.watch.armed else "OFF", True),
            (f"{entity.topic}/state", state, True),
        ]

    def _obey(self, topic: str, payload: bytes) -> None:
        if topic == f"{DISCOVERY}/status":
            self._told, self._available = {}, {}
        elif (
            (entity := self.owned.get(topic.removesuffix("/armed/set")))
            and entity.stored_id
            and payload in (b"ON", b"OFF")
        ):
            try:
                self._incidents.fleet.arm(entity.camera, entity.stored_id, payload == b"ON")
                log.info("changed", by="mqtt", camera=entity.camera, watch=entity.stored_id, armed=payload == b"ON")
            except StillskipError as error:
                log.error("cannot obey an arm switch", camera=entity.camera, error=str(error))

    def _tell(self) -> None:
        broker, owned = self._broker, self.owned
        if broker.connections != self._connections:  # it may have lost what it retained
            self._told, self._available, self._connections = {}, {}, broker.connections
        while not self._removed.empty():
            if (entity := self._removed.get()).topic not in owned:
                broker.publish(entity.withdrawal())
        self._told = {topic: entity for topic, entity in self._told.items() if owned.get(topic) == entity}
        for topic in owned.keys() - self._told.keys():
            if broker.publish(self._introduction(owned[topic])):
                return
            self._told[topic] = owned[topic]
        self._retained.follow({topic: (each.camera, each.identity) for topic, each in owned.items()})
        if time.monotonic() - self._looked_at > _AVAILABILITY_S or not self._available:
            self._looked_at = time.monotonic()
            for camera in {entity.camera for entity in owned.values()}:
                status = "offline" if camera_trouble(self._store, camera) else "online"
                if status != self._available.get(camera) and not broker.publish(
                    [(f"{ROOT}/{level(camera)}/-status", status, True)]
                ):
                    self._available[camera] = status

    def run(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            with suppress(queue.Empty):
                self._obey(*self._commands.get(timeout=0.25))
            if self._broker.connected.is_set():
                with suppress(RedisUnavailable):
                    self._tell()
