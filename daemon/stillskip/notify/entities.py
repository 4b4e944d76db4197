"""A watch as Home Assistant sees it: its topics, and the messages that announce and withdraw it."""

from dataclasses import dataclass
from typing import Any, Self

from blake3 import blake3

from stillskip.config import Settings, Watch
from stillskip.coord import key
from stillskip.records import AlertEvent, RedisStore
from stillskip.records.coverage.watches import STATE, Registration
from stillskip.watch.alert_state import AlertState

KINDS = ("binary_sensor", "sensor", "image", "switch")
_MAKER = "stillskip"

Messages = list[tuple[str, str | bytes, bool]]


def level(text: str) -> str:
    """One level of a topic, which can also be an id in Home Assistant. Different texts stay different."""
    plain = "".join(letter if letter.isascii() and (letter.isalnum() or letter in "_-") else "_" for letter in text)[
        :48
    ]
    return plain if plain == text else f"{plain}-{blake3(text.encode()).hexdigest(4)}"


def stored_state(store: RedisStore, camera: str, identity: str) -> AlertState:
    with store.connection.use() as client:
        return AlertState.parse(client.hget(key(camera, "states"), STATE + identity) or "{}")


def is_overtaken(store: RedisStore, late: AlertEvent) -> bool:
    """Whether newer video has given the watch another state."""
    state = stored_state(store, late["camera"], late["watch"])
    return state.value != late["value"] if "value" in late else state.incident not in (None, late.get("incident"))


@dataclass(frozen=True)
class Topics:
    """Where one watch is on the broker."""

    root: str
    discovery: str
    camera_level: str
    watch_level: str

    @property
    def topic(self) -> str:
        return f"{self.root}/{self.camera_level}/{self.watch_level}"

    @property
    def device(self) -> str:
        return f"{level(self.root)}_{self.camera_level}"

    def config_topic(self, kind: str) -> str:
        return f"{self.discovery}/{kind}/{self.device}/{self.watch_level}/config"

    def withdrawal(self) -> Messages:
        parts = (f"{self.topic}/{part}" for part in ("state", "attributes", "picture", "armed"))
        return [(topic, "", True) for topic in (*map(self.config_topic, KINDS), *parts)]


@dataclass(frozen=True)
class Entity(Topics):
    """One watch, as Home Assistant sees it."""

    camera: str
    identity: str
    stored_id: str | None  # None for a watch on the command line, which has no switch
    watch: Watch

    @classmethod
    def of(cls, settings: Settings, camera: str, registration: Registration, watch: Watch) -> Self:
        stored_id, identity = registration.id if registration.origin else None, registration.identity
        levels = level(camera), level(stored_id or watch.name or identity[:8])
        return cls(settings.mqtt_prefix, settings.mqtt_discovery_prefix, *levels, camera, identity, stored_id, watch)

    def configs(self, worker_topic: str) -> dict[str, dict[str, Any]]:
        topic, name = self.topic, self.watch.name or self.watch.question[:100]
        seeing = {
            "availability": [{"topic": worker_topic}, {"topic": f"{self.root}/{self.camera_level}/-status"}],
            "availability_mode": "all",
        }
        state = {"name": name, "state_topic": f"{topic}/state", "json_attributes_topic": f"{topic}/attributes"} | seeing
        if self.watch.answer_schema:  # it refuses a longer state. The attributes have the whole answer.
            state["value_template"] = "{{ value[:255] }}"
        configs: dict[str, dict[str, Any]] = {
            "sensor" if self.watch.reports_values else "binary_sensor": state,
            "image": {"name": f"{name} picture", "image_topic": f"{topic}/picture", "content_type": "image/jpeg"},
        }
        if self.stored_id is not None:
            configs["switch"] = {
                "name": f"{name} armed",
                "state_topic": f"{topic}/armed",
                "command_topic": f"{topic}/armed/set",
            }
        device = {"identifiers": [self.device], "name": self.camera, "manufacturer": _MAKER}
        common = {"device": device, "origin": {"name": _MAKER}, "availability": [{"topic": worker_topic}], "qos": 1}
        return {kind: common | {"unique_id": f"{topic}/{kind}"} | own for kind, own in configs.items()}
