"""The registry of sinks: which one serves an address, and sending each a test."""

import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import SecretStr

from stillskip.config import Config, Settings, Watch
from stillskip.entry_points import SINKS
from stillskip.errors import ConfigError, SettingError
from stillskip.notify.sinks import ALERTS, Failure, Notification, Sink
from stillskip.notify.sinks.webhook import WebhookSink
from stillskip.records import AlertEvent
from stillskip.records.preview import encode
from stillskip.units import iso_time
from stillskip.watch.verification import Judge

if TYPE_CHECKING:
    from stillskip.notify.sinks.mqtt import Broker


class UnusableSink:
    """In place of a stored address that cannot work. It fails with the cause, and its neighbours go on."""

    alerts = ALERTS

    def __init__(self, address: str, problem: str) -> None:
        self.address, self.shown, self.problem = address, address.partition("://")[0][:20], problem

    def send(self, message: Notification) -> Failure | None:
        return Failure(self.problem, retryable=False)


@dataclass
class SinkFactory:
    """The maker of one process's sinks, which share one connection to the MQTT broker."""

    settings: Settings
    worker: str | None = None  # the name of this process, if it is one

    @cached_property
    def broker(self) -> "Broker | None":
        """It connects when it is first used."""
        if self.settings.mqtt is None:
            return None
        from stillskip.notify.sinks.mqtt import Broker

        return Broker(self.settings, self.worker)

    def at(self, address: str) -> list[Sink]:
        """One for each of its targets."""
        if address != "mqtt":
            return _sinks_at(address)
        if self.broker is None:
            return [UnusableSink(address, "a sink is mqtt, but the setting mqtt names no broker")]
        return [SINKS.load("mqtt")(self.broker)]

    def all_at(self, addresses: Sequence[SecretStr]) -> list[Sink]:
        return [sink for address in addresses for sink in self.at(address.get_secret_value())]

    def of(self, watch: Watch) -> list[Sink]:
        """Those that it names."""
        sinks = self.all_at(watch.notify)
        if watch.webhook:
            headers = {name: value.get_secret_value() for name, value in watch.webhook_headers}
            secret = watch.webhook_secret.get_secret_value() if watch.webhook_secret else None
            sinks.insert(0, WebhookSink(watch.webhook.get_secret_value(), headers, secret))
        return sinks

    def close(self) -> None:
        if broker := self.broker:
            broker.close()


@lru_cache(4096)
def _sinks_at(address: str) -> list[Sink]:
    """Apprise has every scheme that nothing else is registered for. `mqtt://` is one: ours is the bare word."""
    scheme = address.partition("://")[0].lower()
    try:
        sink = SINKS.load(scheme if scheme in SINKS.names and scheme != "mqtt" else "apprise")(address)
    except ConfigError as error:
        return [UnusableSink(address, str(error))]
    return list(sink.targets()) if hasattr(sink, "targets") else [sink]


def check_sinks(sinks: Iterable[Sink]) -> None:
    """Refuses an address that cannot work. Nothing is contacted."""
    for sink in sinks:
        if isinstance(sink, UnusableSink):
            raise SettingError("notify", sink.problem.removeprefix("notify: "), sink.problem)


def check_configured_sinks(config: Config, more: Sequence[Watch] = ()) -> None:
    settings, sinks = config.settings, SinkFactory(config.settings)
    check_sinks(sinks.all_at([*settings.notify_health, *settings.notify_digest]))
    for watch in (*more, *settings.watch, *(each for camera in config.cameras().values() for each in camera.watch)):
        # A fleet's workers may have a broker that this process has not heard of.
        check_sinks(sink for sink in sinks.of(watch) if sink.address != "mqtt" or not settings.fleet)


def _outcome(shown: str, problem: str | None) -> dict[str, Any]:
    return {"sink": shown, "delivered": problem is None, "error": problem}


def _send_test(sink: Sink) -> dict[str, Any]:
    now_ns, bars = time.time_ns(), np.array([[[255, 190, 0], [0, 170, 255], [60, 200, 120]]], np.uint8)
    alert = AlertEvent(type="test", key=uuid.uuid4().hex, time_ns=now_ns, time=iso_time(now_ns))
    alert |= {"title": "A test from stillskip", "text": "Alerts can reach you here."}
    failure = sink.send(Notification(alert, lambda: encode(bars.repeat(180, 0).repeat(107, 1))))
    outcome = _outcome(sink.shown, failure.problem if failure else None)
    return outcome | {"warning": warning} if (warning := getattr(sink, "warning", None)) else outcome


def _test_judge(watch: Watch) -> dict[str, Any]:
    judge = Judge(watch)
    return _outcome(f"the second opinion at {judge.url.host}", judge.problem())


def tested(settings: Settings, watches: Sequence[Watch], with_own: bool = False) -> list[dict[str, Any]]:
    """Tests each sink and second opinion of the watches, and with `with_own` the sinks of the settings too."""
    sinks = SinkFactory(settings)
    chosen = [sink for watch in watches for sink in sinks.of(watch)]
    if with_own:
        chosen += sinks.all_at([*settings.notify_health, *settings.notify_digest])
        chosen += sinks.at("mqtt") if settings.mqtt else []
    judged = {(watch.confirm, watch.confirm_model, watch.confirm_key): watch for watch in watches if watch.confirm}
    with closing(sinks):
        return [*map(_send_test, {sink.address: sink for sink in chosen}.values()), *map(_test_judge, judged.values())]
