"""Describes this worker's watches to Home Assistant by MQTT discovery, and obeys their arm switches."""

import json
import queue
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from stillskip.coord import key
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.fleet.placement.members import Members
from stillskip.notify.entities import KINDS, Entity, Messages, Topics, level, stored_state
from stillskip.notify.retained import RetainedMessages
from stillskip.notify.sinks.mqtt import Broker
from stillskip.records import RedisStore, parse_note
from stillskip.runtime import log
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup

_AVAILABILITY_S = 5.0
_SETTLE_S = 2.0  # for the broker to send what it retains
_MAX_COMMANDS = 1024


def _is_online(store: RedisStore, camera: str) -> bool:
    with store.connection.use() as client:
        leased, entries = client.exists(key(camera, "owner")), client.xrevrange(key(camera, "events"), count=8)
    events = (parse_note((entry.decode(), fields)) for entry, fields in entries)
    last = next((event for event in events if event and event["type"] != "gap"), None)
    return bool(leased and entries) and not (last and last["type"] == "offline")


class HomeAssistant:
    """The bridge to Home Assistant. Its `run` has a thread of its own. Others only tell it what the worker has."""

    def __init__(self, broker: Broker, context: WorkerContext) -> None:
        self._broker, self._store, self._incidents = broker, context.store, context.incidents
        self._root, self._discovery = broker.root, context.settings.mqtt_discovery_prefix
        self._retained = RetainedMessages(broker, context)
        self._owned: Mapping[str, Entity] = {}  # by topic
        self._planned: set[str] | None = None  # the topics of all stored watches, whoever owns them
        self._told: dict[str, Entity] = {}
        self._available: dict[str, str] = {}
        self._announced: dict[Topics, str] = {}  # as the broker retains them, each with its worker's topic
        self._online: set[str] = set()  # the topics of workers
        self._announcers: dict[str, set[str]] = {}  # by a watch's topic: those of the online workers that announced it
        self._commands: queue.Queue[tuple[str, bytes]] = queue.Queue(_MAX_COMMANDS)
        self._connections, self._connected_at, self._looked_at = 0, 0.0, 0.0
        broker.subscriptions = [f"{self._root}/-workers/+", f"{self._root}/+/+/armed/set"]
        broker.subscriptions += [f"{self._discovery}/status", f"{self._discovery}/switch/+/+/config"]
        broker.on_message = self._hear

    def own(self, entities: Iterable[Entity]) -> None:
        self._owned = {each.topic: each for each in entities}

    def plan(self, groups: Iterable[WatchGroup]) -> None:
        """Any other stored watch is withdrawn, unless a worker that is online has announced it."""
        names = ((group.camera, name) for group in groups for name in (*group.watches, *group.left_out))
        self._planned = {f"{self._root}/{level(camera)}/{level(name)}" for camera, name in names}

    def _hear(self, topic: str, payload: bytes) -> None:
        if topic.startswith(f"{self._root}/-workers/"):
            (self._online.add if payload == b"online" else self._online.discard)(topic)
        elif topic.endswith("/config"):
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # another program's
                config = json.loads(payload)
                root, camera_level, watch_level, _ = config["unique_id"].rsplit("/", 3)
                topics = Topics(root, self._discovery, camera_level, watch_level)
                if root == self._root and topics.config_topic("switch") == topic:
                    worker = self._announced[topics] = config["availability"][0]["topic"]
                    self._announcers[topics.topic] = {worker, *self._announcers.get(topics.topic, ())} & self._online
        else:
            with suppress(queue.Full):
                self._commands.put_nowait((topic, payload))

    def _introduction(self, entity: Entity) -> Messages:
        """It also withdraws the kinds that the watch had before an edit."""
        stored, configs = (
            stored_state(self._store, entity.camera, entity.identity),
            entity.configs(self._broker.status_topic),
        )
        state = stored.value or "None" if entity.watch.reports_values else "ON" if stored.raised else "OFF"
        return [
            *(
                (entity.config_topic(kind), json.dumps(configs[kind]) if kind in configs else "", True)
                for kind in KINDS
            ),
            (f"{entity.topic}/armed", "ON" if entity.watch.armed else "OFF", True),
            (f"{entity.topic}/state", state, True),
        ]

    def _is_also_another_sites(self, entity: Entity) -> bool:
        """Whether it was announced by a worker that is online, and no member of our fleet."""
        if not (others := self._announcers.get(entity.topic, set()) & self._online - {self._broker.status_topic}):
            return False
        colleagues = Members(self._store.connection, self._incidents.fleet.name).look().members
        return bool(others - {self._broker.worker_topic(name) for name in colleagues})

    def _obey(self, topic: str, payload: bytes) -> None:
        entity = self._owned.get(topic.removesuffix("/armed/set"))
        if topic == f"{self._discovery}/status":
            self._told, self._available = {}, {}
        elif entity and entity.stored_id and payload in (b"ON", b"OFF"):
            try:
                if payload == b"OFF" and self._is_also_another_sites(entity):
                    raise ConfigError("another site on this broker has the same switch; give each its own mqtt_prefix")
                self._incidents.fleet.arm(entity.camera, entity.stored_id, payload == b"ON")
                log.info("changed", by="mqtt", camera=entity.camera, watch=entity.stored_id, armed=payload == b"ON")
            except StillskipError as error:
                log.error("cannot obey an arm switch", camera=entity.camera, error=str(error))

    def _withdraw_gone(self) -> None:
        if (planned := self._planned) is None or time.monotonic() - self._connected_at < _SETTLE_S:
            return
        others = self._online - {self._broker.status_topic}
        kept = planned | self._owned.keys()
        gone = [
            each for each, worker in self._announced.copy().items() if each.topic not in kept and worker not in others
        ]
        ours = set(map(level, [*self._incidents.fleet.documents, *self._store.cameras()])) if gone else ()
        for topics in gone:
            if topics.camera_level not in ours:  # it is another site's, whose worker is down
                del self._announced[topics]
                continue
            messages, prefix = topics.withdrawal(), f"{self._root}/{topics.camera_level}/"
            if not any(topic.startswith(prefix) for topic in planned):
                messages.append((f"{prefix}-status", "", True))
                self._available = {}
            if not self._broker.publish(messages):
                del self._announced[topics]

    def _tell(self) -> None:
        broker, owned = self._broker, self._owned
        if broker.connections != self._connections:  # it may have lost what it retained
            self._told, self._available, self._connections = {}, {}, broker.connections
            self._connected_at = time.monotonic()
        self._withdraw_gone()
        self._told = {topic: entity for topic, entity in self._told.items() if owned.get(topic) == entity}
        for topic in owned.keys() - self._told.keys():
            if failure := broker.publish(self._introduction(owned[topic])):
                if failure.retryable:
                    return
                log.error(f"{broker.shown}: {failure.problem}")
            self._told[topic] = owned[topic]
        self._retained.follow({topic: (each.camera, each.identity) for topic, each in owned.items()})
        if time.monotonic() - self._looked_at > _AVAILABILITY_S or not self._available:
            self._looked_at = time.monotonic()
            for camera in {entity.camera for entity in owned.values()}:
                status = "online" if _is_online(self._store, camera) else "offline"
                message = f"{self._root}/{level(camera)}/-status", status, True
                if status != self._available.get(camera) and not broker.publish([message]):
                    self._available[camera] = status

    def run(self, stopped: Callable[[], bool]) -> None:
        self._broker.start()
        while not stopped():
            with suppress(queue.Empty):
                self._obey(*self._commands.get(timeout=0.25))
            if self._broker.connected.is_set():
                with suppress(RedisUnavailable):
                    self._tell()
