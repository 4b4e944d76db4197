"""An MQTT broker. docs/alerts.md lists the topics, and `notify.home_assistant` announces them."""

import json
import ssl
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from stillskip.config import Settings
from stillskip.errors import ConfigError
from stillskip.notify.entities import level
from stillskip.notify.sinks import ALERTS, TIMEOUT_S, Failure, Notification
from stillskip.records import AlertEvent
from stillskip.redact import Url
from stillskip.runtime import log

_UNREACHABLE = "it cannot be reached"
PICTURED = ("raised", "changed")  # alerts whose picture is retained
OF_THE_PAST = ("picture", "attributes")  # a watch's retained topics that show or tell what the camera saw


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"cannot use mqtt_ca_file: {cause}") from None


class Broker:
    """One connection, which comes back by itself."""

    def __init__(self, settings: Settings, name: str | None) -> None:
        """With a `name`, it says whether that worker is online."""
        assert settings.mqtt is not None
        self.address, self.root = settings.mqtt.get_secret_value(), settings.mqtt_prefix
        self._url = Url.parse(self.address)
        self._tls = _tls_context(settings.mqtt_ca_file) if self._url.scheme == "mqtts" else None
        self.shown = f"the MQTT broker at {self._url.host}"
        self.status_topic = self.worker_topic(name) if name else ""
        self.connected = threading.Event()
        self.connections = 0
        self.on_message: Callable[[str, bytes], None] = lambda topic, payload: None
        self.subscriptions: list[str] = []
        self._problem = _UNREACHABLE
        self._refusals: deque[tuple[int, str]] = deque(maxlen=256)  # of recent messages, each with its number
        self._client, self._started = self._new_client(paho.MQTTv5), threading.Lock()

    def worker_topic(self, name: str) -> str:
        return f"{self.root}/-workers/{level(name)}"

    def _new_client(self, version: MQTTProtocolVersion) -> paho.Client:
        url, client = self._url, paho.Client(CallbackAPIVersion.VERSION2, protocol=version)
        if url.user:
            client.username_pw_set(url.user, url.password)
        if self._tls:
            client.tls_set_context(self._tls)
        if self.status_topic:
            client.will_set(self.status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_connect_fail = self._connected, self._not_connected
        client.on_disconnect, client.on_publish = lambda *_: self.connected.clear(), self._acknowledged
        client.on_message = lambda _, __, got: (
            None if got.retain and got.topic.endswith("/set") else self.on_message(got.topic, bytes(got.payload))
        )
        position = urlsplit(f"//{url.host}")
        client.connect_async(position.hostname or "", position.port or (8883 if self._tls else 1883), keepalive=20)
        return client

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            self._client.loop_start()

    def _fail(self, problem: str) -> None:
        if problem not in (self._problem, _UNREACHABLE):
            log.error(f"{self.shown}: {problem}")
        self._problem = problem

    def _not_connected(self, client: paho.Client, data: object) -> None:
        match error := sys.exception():  # the library calls this while it handles the error, and passes nothing
            case ssl.SSLCertVerificationError():
                self._fail(f"its certificate is not trusted: {error.verify_message}; see mqtt_ca_file")
            case ssl.SSLError():
                self._fail(f"TLS has failed: {error.reason}")
            case _:
                self._fail(_UNREACHABLE)

    def _connected(
        self, client: paho.Client, data: object, flags: object, reason: paho.ReasonCode, more: object
    ) -> None:
        if reason == "Unsupported protocol version" and client.protocol == paho.MQTTv5:
            client.on_disconnect = None
            client.disconnect()
            self._client = self._new_client(paho.MQTTv311)  # which acknowledges even what it discards
            self._client.loop_start()
            return
        if reason.is_failure:
            return self._fail(f"it refuses the connection: {reason}")
        self._problem = _UNREACHABLE
        if self.status_topic:
            client.publish(self.status_topic, "online", qos=1, retain=True)
        for topic in self.subscriptions:
            client.subscribe(topic, qos=1)
        self.connections += 1
        self.connected.set()

    def _acknowledged(
        self, client: paho.Client, data: object, number: int, reason: paho.ReasonCode, more: object
    ) -> None:
        if reason.is_failure:
            self._refusals.append((number, str(reason)))

    def publish(self, messages: list[tuple[str, str | bytes, bool]]) -> Failure | None:
        """Each is a topic, a payload and whether it is retained. Returns once the broker has them."""
        self.start()
        if not self.connected.wait(3):
            return Failure(self._problem, retryable=True)
        earlier = set(self._refusals.copy())
        sent = [self._client.publish(topic, payload, qos=1, retain=retain) for topic, payload, retain in messages]
        try:
            sent[-1].wait_for_publish(TIMEOUT_S - 3)
            if not sent[-1].is_published():
                return Failure("it does not answer", retryable=True)
        except (RuntimeError, ValueError):
            return Failure(self._problem, retryable=True)
        refusals = dict(set(self._refusals.copy()) - earlier)
        refused = [
            (topic, refusals[each.mid])
            for (topic, *_), each in zip(messages, sent, strict=True)
            if each.mid in refusals
        ]
        return Failure("it refuses the topic {}: {}".format(*refused[0]), retryable=False) if refused else None

    def close(self) -> None:
        if self.connected.is_set() and self.status_topic:
            self.publish([(self.status_topic, "offline", False), (self.status_topic, "", True)])
        self._client.disconnect()


def clear_retained(broker: Broker, camera: str) -> Failure | None:
    """The last picture and alert of each watch that the camera ever had. The broker must not have been started."""
    topics: set[str] = set()
    echo, echoed = f"{broker.root}/{level(camera)}/-deleted", threading.Event()
    broker.subscriptions = [*(f"{broker.root}/{level(camera)}/+/{part}" for part in OF_THE_PAST), echo]
    broker.on_message = lambda topic, payload: echoed.set() if topic == echo else topics.add(topic)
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

    def __init__(
        self, broker: Broker, topic: str | None = None, is_overtaken: Callable[[AlertEvent], bool] = lambda alert: False
    ) -> None:
        """`is_overtaken` says that a late alert is no longer the watch's state, which the broker retains."""
        self._broker, self._topic, self._is_overtaken = broker, topic or f"{broker.root}/-notices", is_overtaken
        self.address, self.shown = f"{broker.address} {self._topic}", broker.shown

    def send(self, message: Notification) -> Failure | None:
        alert, topic, text = message.alert, self._topic, json.dumps(message.alert)
        messages: list[tuple[str, str | bytes, bool]] = []
        is_state = alert["type"] in ALERTS and not (alert.get("late") and self._is_overtaken(alert))
        if is_state and alert["type"] in PICTURED and message.picture:
            messages.append((f"{topic}/picture", message.picture, True))
        if is_state:
            state = alert["value"] if alert["type"] == "changed" else "ON" if alert["type"] == "raised" else "OFF"
            messages += [(f"{topic}/attributes", text, True), (f"{topic}/state", state, True)]
        return self._broker.publish([*messages, (f"{topic}/alert", text, False)])
