"""Each target is retried alone, with an end and a cause, and the broker holds what is true."""

import json
import threading
from types import SimpleNamespace

import pytest
from rig.basics import free_port, until
from rig.servers import Hook, Mosquitto, Relay, Web, certificate, recorder
from rig.site import EMPTY, THERE, VISIT
from stillskip.config import Settings, Watch
from stillskip.errors import ConfigError
from stillskip.notify.attempts import Attempts
from stillskip.notify.health.store import stored_troubles
from stillskip.notify.sinks import Failure, registry
from stillskip.runtime import Backoff


def tried(*addresses, **settings):
    return registry.tested(Settings(**settings), [Watch(question="?", notify=addresses)], with_own=True)


def test_pauses_grow_and_attempts_end(monkeypatch):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    for module in ("notify.attempts", "runtime.retry"):
        monkeypatch.setattr(f"stillskip.{module}.time", clock)

    def pauses(attempts, failure):
        found = []
        while attempts.failed(failure):
            found.append(attempts.wait_s)
            clock.now_s += found[-1]
        return found

    away = pauses(attempts := Attempts(), Failure("away", retryable=True))
    assert (away[0] < 0.6, max(away[:10]) < 11, 200 < away[-1] <= 300) == (True, True, True)
    assert (round(sum(away) / 3600), attempts.problem) == (24, "away")
    assert 20 < sum(pauses(Attempts(), Failure("404", retryable=False))) < 32
    silent, attempts = Failure("no answer", retryable=True, unanswered=True), Attempts()
    assert [len(pauses(attempts, silent)) for _ in range(2)] == [2, 0]


def test_a_hook_that_hangs_or_refuses_is_told_of_and_delays_no_other(own, site, hook, reader, monkeypatch):
    monkeypatch.setattr("stillskip.notify.attempts._BACKOFF", Backoff(0.05, 0.5))
    released, refusing = threading.Event(), own(Hook())
    hanging, refusing.status = own(Web(lambda request, body: released.wait(9) and (200, b""))), lambda alert: 404
    crowd = [{"name": f"w{number}", "webhook": hanging.url} for number in range(20)]
    site.store({"notify": [refusing.url, hook.url]}, *crowd).start(offline_after=1).play(VISIT, EMPTY)
    until(lambda: hook.kinds == ["raised", "cleared"], 8)
    released.set()
    until(lambda: hook.notices and [each["type"] for each in reader.alerts("cam")].count("webhook_failed") == 2)
    assert (hook.told, hook.notices[0]["reason"][-8:], len(refusing.tried)) == (
        [("trouble", "undelivered")],
        "HTTP 404",
        14,
    )
    refusing.status = lambda alert: 200
    site.play(VISIT, EMPTY)
    until(lambda: hook.told[-1] == ("trouble_over", "undelivered"))


def test_a_stored_address_that_cannot_work_shows_and_silences_no_other(site, hook):
    site.store({}).patch(notify=["ntyf://127.0.0.1:9/gate", hook.url])  # as the last release stored it
    site.settings["offline_after"] = 1
    site.start().play(VISIT, EMPTY)
    until(lambda: len(hook.taken) == 2 and hook.notices)
    assert "cannot use that ntyf:// address" in stored_troubles(site.fleet)["cam"][0].text
    with pytest.raises(ConfigError, match="ntyf://"):
        registry.check_configured_sinks(site.store({"notify": ["ntyf://127.0.0.1:9/gate"]}).config())


def test_one_topic_that_is_refused_repeats_nothing_to_the_others(own, site):
    def ntfy(request, body):
        topics.append(topic := (body or {}).get("topic") or request.path.strip("/").partition("?")[0])
        return 403 if topic == "secret-bad" else 200, b"{}"

    topics, server = [], own(Web(ntfy))
    address = f"ntfy://127.0.0.1:{server.port}/secret-good/secret-bad?mode=private"
    site.store({"notify": [address], "health": False}).start().play(VISIT, EMPTY)
    until(lambda: topics.count("secret-bad") >= 6)
    assert topics.count("secret-good") == 1
    outcomes = tried(address)
    assert sorted(each["delivered"] for each in outcomes) == [False, True]
    assert ("403" in json.dumps(outcomes), "secret" in json.dumps(outcomes)) == (True, False)


@pytest.mark.parametrize("scheme", ["form", "apprise", "json", "ntfy"])
def test_the_picture_reaches_services_that_read_it_from_a_file(own, scheme):
    server = recorder(own)
    assert tried(f"{scheme}://127.0.0.1:{server.port}/gate")[0]["delivered"]
    (request,) = server.requests
    assert b"\xff\xd8\xff" in request.raw or b"/9j/" in request.raw


def test_the_words_go_alone_if_the_picture_is_refused(own):
    server = own(Web(lambda request, body: (400 if request.raw[:2] == b"\xff\xd8" else 200, b'{"error": "no files"}')))
    (outcome,) = tried(f"ntfy://127.0.0.1:{server.port}/gate")
    assert (outcome["delivered"], "picture was refused" in outcome["warning"]) == (True, True)


def test_a_broker_with_a_private_authority(own, tmp_path):
    (cert, key), port = certificate(tmp_path), free_port()
    own(Mosquitto(tmp_path, f"listener {port} 127.0.0.1\ncertfile {cert}\nkeyfile {key}\n"))
    assert "certificate is not trusted" in tried(mqtt=f"mqtts://127.0.0.1:{port}")[0]["error"]
    assert tried(mqtt=f"mqtts://127.0.0.1:{port}", mqtt_ca_file=cert)[0]["delivered"]
    with pytest.raises(ConfigError, match="mqtt_ca_file: it holds no certificate"):
        tried(mqtt=f"mqtts://127.0.0.1:{port}", mqtt_ca_file=key)


def test_a_test_that_the_broker_discards_is_not_delivered(own, tmp_path):
    (acl := tmp_path / "acl").write_text("topic readwrite shop/#\n")
    broker = own(Mosquitto(tmp_path, f"acl_file {acl}\n"))
    assert "Not authorized" in tried(mqtt=broker.url)[0]["error"]
    assert tried(mqtt=broker.url, mqtt_prefix="shop")[0]["delivered"]


def test_a_broker_without_mqtt_5_is_still_served(own, tmp_path):
    broker, versions = own(Mosquitto(tmp_path)), []

    def from_client(data):
        versions.extend(data.partition(b"MQTT")[2][:1])
        return data

    old = own(Relay(broker.port, from_client, lambda data: b"\x20\x02\x00\x01" if versions[-1] == 5 else data))
    assert (tried(mqtt=f"mqtt://127.0.0.1:{old.port}")[0]["delivered"], versions) == (True, [5, 4])


def retained(broker, ending):
    return {topic for topic, payload in dict(broker.messages).items() if payload and topic.endswith(ending)}


def test_the_broker_loses_what_is_gone_whenever_it_went_and_nothing_of_another_site(own, site, tmp_path):
    broker = own(Mosquitto(tmp_path))
    foreign = {"unique_id": "stillskip/cam/door/switch", "availability": [{"topic": "stillskip/-workers/gone"}]}
    broker.client.publish(other := "homeassistant/switch/stillskip_cam/door/config", json.dumps(foreign), retain=True)
    foreign["unique_id"] = "shop/elsewhere/door/switch"
    broker.client.publish(near := "homeassistant/switch/shop_elsewhere/door/config", json.dumps(foreign), retain=True)
    site.store({}, {"name": "count"}).start(mqtt=broker.url, mqtt_prefix="shop").play(THERE)
    until(lambda: len(retained(broker, "/config")) == 8 and len(retained(broker, "/picture")) == 2)
    site.stop()
    site.store({"name": "count", "choices": ["0", "1"]}).start()
    left = {other, near, *(f"homeassistant/{kind}/shop_cam/count/config" for kind in ("sensor", "image", "switch"))}
    until(lambda: retained(broker, "/config") == left and not retained(broker, "/door/picture"))


def test_a_switch_that_another_site_shares_does_not_disarm(own, site, tmp_path):
    broker, stranger = own(Mosquitto(tmp_path)), "stillskip/-workers/elsewhere"
    foreign = {"unique_id": "stillskip/cam/door/switch", "availability": [{"topic": stranger}]}
    broker.client.publish(stranger, "online", retain=True)
    broker.client.publish("homeassistant/switch/stillskip_cam/door/config", json.dumps(foreign), retain=True)
    site.store({}, {"name": "own"}).start(mqtt=broker.url)
    until(lambda: len(retained(broker, "/armed")) == 2)
    for name in ("door", "own"):  # they are obeyed in order
        broker.client.publish(f"stillskip/cam/{name}/armed/set", "OFF")
    until(lambda: b"OFF" in broker.payloads("stillskip/cam/own/armed"))
    assert broker.payloads("stillskip/cam/door/armed") == [b"ON"]
    broker.client.publish(stranger, "offline", retain=True)
    broker.client.publish("stillskip/cam/door/armed/set", "OFF")
    until(lambda: b"OFF" in broker.payloads("stillskip/cam/door/armed"))


def test_a_late_alert_does_not_undo_the_state_that_newer_video_gave(own, site, reader, tmp_path, monkeypatch):
    broker = own(Mosquitto(tmp_path))
    site.store({}).start(mqtt=broker.url).play(EMPTY).settle(reader).stop()
    monkeypatch.setattr("stillskip.watch.live.feeder.BEHIND_S", 0.01)
    site.play(VISIT, *[EMPTY] * 4, THERE).start()
    until(lambda: len(broker.payloads("stillskip/cam/door/alert")) == 3)
    assert broker.payloads("stillskip/cam/door/state")[-1] == b"ON"
