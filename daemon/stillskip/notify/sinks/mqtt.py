"""An MQTT broker. docs/alerts.md lists the topics, and `notify.home_assistant` announces them."""

import json
import ssl
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from blake3 import blake3
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from stillskip.notify.sinks import ALERTS, TIMEOUT_S, Failure, Notification
from stillskip.redact import Url
from stillskip.runtime import log

ROOT = "stillskip"
PICTURED = ("raised", "changed")  # alerts whose picture is retained
OF_THE_PAST = ("picture", "attributes")  # a watch's retained topics that show or tell what the camera saw


def level(text: str) -> str:
    """One level of a topic, which can also be an id in Home Assistant. Different texts stay different."""
    plain = "".join(letter if letter.isascii() and (letter.isalnum() or letter in "_-") else "_" for letter in text)[
        :48
    ]
    return plain if plain == text else f"{plain}-{blake3(text.encode()).hexdigest(4)}"


class Broker:
    """One connection, which comes back by itself."""

    def __init__(self, address: str, name: str) -> None:
        self.address, url = address, Url.parse(address)
        self.shown, self.status_topic = f"the MQTT broker at {url.host}", f"{ROOT}/-workers/{level(name)}"
        self.connected = threading.Event()
        self.connections = 0
        self.on_message: Callable[[str, bytes], None] = lambda topic, payload: None
        self.subscriptions: list[str] = []
        self._problem = "it cannot be reached"
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        if url.user:
            client.username_pw_set(url.user, url.password)
        if url.scheme == "mqtts":
            client.tls_set_context(ssl.create_default_context())
        client.will_set(self.status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_disconnect = self._connected, lambda *_: self.connected.clear()
        client.on_message = lambda _, __, got: (
            None if got.retain and got.topic.endswith("/set") else self.on_message(got.topic, bytes(got.payload))
        )
        position = urlsplit(f"//{url.host}")
        client.connect_async(
            position.hostname or "", position.port or (8883 if url.scheme == "mqtts" else 1883), keepalive=20
        )

    def start(self) -> None:
        self._client.loop_start()

    def _connected(
        self, client: paho.Client, data: object, flags: object, reason: paho.ReasonCode, more: object
    ) -> None:
        if reason.is_failure:
            if self._problem != (problem := f"it refuses the connection: {reason}"):
                log.error(f"{self.shown}: {problem}")
            self._problem = problem
            return
        self._problem = "it cannot be reached"
        client.publish(self.status_topic, "online", qos=1, retain=True)
        for topic in self.subscriptions:
            client.subscribe(topic, qos=1)
        self.connections += 1
        self.connected.set()

    def publish(self, messages: list[tuple[str, str | bytes, bool]]) -> Failure | None:
        """Each is a topic, a payload and whether it is retained. Returns once the broker has them."""
        if not self.connected.wait(2):
            return Failure(self._problem, retryable=True)
        sent = [self._client.publish(topic, payload, qos=1, retain=retain) for topic, payload, retain in messages]
        try:
            sent[-1].wait_for_publish(TIMEOUT_S - 2)
            return None if sent[-1].is_published() else Failure("it does not answer", retryable=True)
        except (RuntimeError, ValueError):
            return Failure(self._problem, retryable=True)

    def close(self) -> None:
        if self.connected.is_set():
            self.publish([(self.status_topic, "offline", False), (self.status_topic, "", True)])
        self._client.disconnect()


def clear_retained(broker: Broker, camera: str) -> Failure | None:
    """The last picture and alert of each watch that the camera ever had. The broker must not have been started."""
    topics: set[str] = set()
    echo, echoed = f"{ROOT}/{level(camera)}/-deleted", threading.Event()
    broker.subscriptions = [*(f"{ROOT}/{level(camera)}/+/{part}" for part in OF_THE_PAST), echo]
    broker.on_message = lambda topic, payload: echoed.set() if topic == echo else topics.add(topic)
    broker.start()
    try:
        # What is retained comes before a message that is sent after subscribing.
        if failure := broker.publish([(echo, "history", False)]):
            return failure
        if not echoed.wait(TIMEOUT_S):
            return Failure("it does not let us read what it retains", retryable=False)
        return broker.publish([(topic, "", True) for topic in topics.copy()]) if topics else None
    finally:
        broker.close()


class MqttSink:
    """A `Sink` for one topic: a watch's, or else the operator's."""

    alerts = ALERTS

    def __init__(self, broker: Broker, topic: str = f"{ROOT}/-notices") -> None:
        self._broker, self._topic = broker, topic
        self.address, self.shown = f"{broker.address} {topic}", broker.shown

    def send(self, message: Notification) -> Failure | None:
        alert, topic, text = message.alert, self._topic, json.dumps(message.alert)
        messages: list[tuple[str, str | bytes, bool]] = []
        if alert["type"] in PICTURED and message.picture:
            messages.append((f"{topic}/picture", message.picture, True))
        if alert["type"] in ALERTS:
            state = alert["value"] if alert["type"] == "changed" else "ON" if alert["type"] == "raised" else "OFF"
            messages += [(f"{topic}/attributes", text, True), (f"{topic}/state", state, True)]
        return self._broker.publish([*messages, (f"{topic}/alert", text, False)])
