"""The registry of sinks: which one serves an address, and sending each a test."""

import pkgutil
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import SecretStr

from stillskip.config import Settings, Watch
from stillskip.errors import ConfigError
from stillskip.notify.sinks import Notification, Sink
from stillskip.notify.sinks.webhook import WebhookSink
from stillskip.records import AlertEvent
from stillskip.records.preview import encode
from stillskip.units import iso_time

if TYPE_CHECKING:
    from stillskip.notify.sinks.mqtt import Broker


SINKS = {
    ("http://", "https://"): "stillskip.notify.sinks.webhook:WebhookSink",
    ("",): "stillskip.notify.sinks.apprise:AppriseSink",
}
"""By how an address begins; the first match wins. Each is imported when it is used, and called with the address."""


@dataclass
class SinkFactory:
    """The maker of one process's sinks, which share one connection to the MQTT broker."""

    settings: Settings
    name: str  # of this process

    @cached_property
    def broker(self) -> "Broker | None":
        """It has yet to be started."""
        if self.settings.mqtt is None:
            return None
        from stillskip.notify.sinks.mqtt import Broker

        return Broker(self.settings.mqtt.get_secret_value(), self.name)

    def at(self, address: str) -> Sink:
        if address == "mqtt":
            if self.broker is None:
                raise ConfigError("a sink is mqtt, but the setting mqtt names no broker")
            from stillskip.notify.sinks.mqtt import MqttSink

            return MqttSink(self.broker)
        return pkgutil.resolve_name(next(sink for starts, sink in SINKS.items() if address.startswith(starts)))(address)

    def all_at(self, addresses: Sequence[SecretStr]) -> list[Sink]:
        return [self.at(address.get_secret_value()) for address in addresses]

    def of(self, watch: Watch) -> Iterator[Sink]:
        """Those that it names."""
        if watch.webhook:
            headers = {name: value.get_secret_value() for name, value in watch.webhook_headers}
            secret = watch.webhook_secret.get_secret_value() if watch.webhook_secret else None
            yield WebhookSink(watch.webhook.get_secret_value(), headers, secret)
        yield from self.all_at(watch.notify)


def _send_test(sink: Sink) -> dict[str, Any]:
    now_ns, bars = time.time_ns(), np.array([[[255, 190, 0], [0, 170, 255], [60, 200, 120]]], np.uint8)
    alert = AlertEvent(type="test", key=uuid.uuid4().hex, time_ns=now_ns, time=iso_time(now_ns))
    alert |= {"title": "A test from stillskip", "text": "Alerts can reach you here."}
    failure = sink.send(Notification(alert, lambda: encode(bars.repeat(180, 0).repeat(107, 1))))
    return {"sink": sink.shown, "delivered": failure is None, "error": failure.problem if failure else None}


def tested(settings: Settings, watches: Sequence[Watch], with_own: bool = False) -> list[dict[str, Any]]:
    """Sends a test to each sink of the watches, and with `with_own` to those of the settings too."""
    sinks = SinkFactory(settings, f"test-{uuid.uuid4().hex[:6]}")
    chosen = [sink for watch in watches for sink in sinks.of(watch)]
    if with_own:
        chosen += sinks.all_at([*settings.notify_health, *settings.notify_digest])
        chosen += [sinks.at("mqtt")] if settings.mqtt else []
    if sinks.broker:
        sinks.broker.start()
    try:
        return list(map(_send_test, {sink.address: sink for sink in chosen}.values()))
    finally:
        if sinks.broker:
            sinks.broker.close()
