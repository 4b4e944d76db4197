"""No record, engine, webhook or edit silences a worker, and no fault makes it say anything twice."""

import json
import signal
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from blake3 import blake3
from rig.basics import free_port, until
from rig.engine import BREAKS, REFUSED_LATE, StandIn, scene
from rig.made import Writer, make_record
from rig.product import cli, lines, toml
from rig.watching import ALERTS, QUESTION, START, summary
from stillskip.records.events import Offline
from stillskip.records.stores.redis import RedisStore
from stillskip.watch.alert_state import digest
from stillskip.watch.items import Outage
from stillskip.watch.live.feeder import Feeder, Pace
from stillskip.watch.notices import Notices
from stillskip.watch.tail import Tail


def kinds(reader, camera="cam"):
    return [alert["type"] for alert in reader.alerts(camera)]


def config(path, cameras, **settings):
    path.write_text(
        toml(settings | {"cameras": {name: {"source": "whip", "watch": own} for name, own in cameras.items()}})
    )
    return path


@pytest.fixture
def other(own, redis, tmp_path):
    return own(Writer(redis.url, tmp_path / "other", "other"))


def test_killing_the_worker_that_has_a_camera_loses_and_repeats_nothing(worker, writer, visits, engine, redis, reader):
    workers = [worker("cam", QUESTION) for _ in range(3)]
    time.sleep(1.5)  # until all agree
    engine.open.clear()
    writer.put(*visits)
    until(lambda: engine.requests)
    tasks_by_worker = redis.client.hgetall("stillskip:{cam}:watchers")
    (holder,) = [name.decode() for name, entry in tasks_by_worker.items() if json.loads(entry)["positions"]]
    next(each for each in workers if f"-{each.process.pid}-" in holder).kill()
    engine.open.set()
    until(lambda: len(reader.alerts("cam")) >= 4)
    assert sorted(each.stop() for each in workers) == [-9, 0, 0]
    printed = [json.loads(line) for each in workers for line in each.out.read_text().splitlines()]
    assert summary(reader.alerts("cam")) == summary(printed) == ALERTS


@pytest.mark.parametrize("fault", [BREAKS, REFUSED_LATE])
def test_a_record_that_the_engine_always_fails_is_set_aside(worker, writer, other, tiny, reader, tmp_path, fault):
    worker("--config", config(tmp_path / "c.toml", {name: [{"question": QUESTION}] for name in ("cam", "other")}))
    writer.put(*(scene(tiny(), seq, [heartbeat] * 4) for seq, heartbeat in enumerate([-1, fault, -1, 1])))
    other.put(scene(tiny(), 0, [1] * 4, "other"))
    until(lambda: (kinds(reader), kinds(reader, "other")) == (["set_aside", "raised"], ["raised"]))


def test_each_record_goes_to_the_engine_with_its_model(own, worker, writer, tiny, small, engine, reader):
    second = own(StandIn(small, key="engine-key"))
    watching = worker("cam", QUESTION, "--model", tiny(), STILLSKIP_MORE_ENGINES=json.dumps([second.url]))
    unserved = scene(tiny("qwen2_vl"), 1, [1] * 4)
    writer.put(scene(tiny(), 0, [-1] * 4), unserved, scene(small, 2, [1] * 4), scene(tiny(), 3, [-1] * 4))
    until(lambda: kinds(reader) == ["set_aside", "raised", "cleared"])
    assert "but the engine serves" in reader.alerts("cam")[0]["error"]
    assert (len(engine.requests), len(second.requests), watching.process.poll()) == (4, 2, None)


def test_deliveries_keep_their_order_and_one_cameras_failure_delays_no_other(
    worker, writer, other, tiny, hook, tmp_path
):
    path = config(
        tmp_path / "c.toml", {name: [{"question": QUESTION, "webhook": hook.url}] for name in ("cam", "other")}
    )
    workers = [worker("--config", path) for _ in range(2)]
    hook.status = lambda alert: 503 if (alert["camera"], alert["type"]) == ("cam", "raised") else 200
    writer.put(scene(tiny(), 0, [1, 1, -1, -1]))
    until(lambda: hook.tried)
    other.put(scene(tiny(), 0, [1, 1, -1, -1], "other"))
    until(lambda: len(hook.taken) == 2)
    assert [each.stop() for each in workers] == [0, 0]
    hook.status = lambda alert: 200
    worker("--config", path)
    until(lambda: len(hook.taken) == 4)
    assert [(alert["camera"], alert["type"]) for alert in hook.taken] == [
        (camera, kind) for camera in ("other", "cam") for kind in ("raised", "cleared")
    ]


def test_a_replay_calls_no_hook_of_the_file_or_of_a_live_worker(worker, writer, visits, tiny, env, hook, tmp_path):
    writer.put(*visits)
    path = config(tmp_path / "c.toml", {"cam": [{"question": QUESTION, "webhook": hook.url}]})
    worker("--config", path)
    assert summary(lines(cli("watch", "--config", path, "--replay", "--json", env=env))) == ALERTS
    writer.put(scene(tiny(), 8, [1] * 4))
    until(lambda: hook.taken)
    assert summary(hook.tried) == [("raised", 16)]


def test_a_replay_ends_at_what_was_stored(worker, writer, visits, engine):
    writer.put(*visits[:2])
    engine.open.clear()
    replay = worker("cam", QUESTION, "--replay")
    writer.put(*visits[2:])
    engine.open.set()
    assert replay.process.wait(60) == 0
    assert summary(map(json.loads, replay.out.read_text().splitlines())) == ALERTS[:1]


def test_an_incident_whose_camera_goes_offline_is_marked_so(worker, writer, tiny, env, hook):
    worker("cam", QUESTION, "--webhook", hook.url, "--cooldown", 0)
    writer.put(scene(tiny(), 0, [1] * 4))
    writer.outbox.announce(Offline(START + 15 * 10**8, "cable"))
    until(lambda: len(hook.taken) == 2)
    writer.put(scene(tiny(), 0, [1] * 4, epoch=2, start_ns=START + 60 * 10**9))
    until(lambda: len(hook.taken) == 3)
    for alerts in (hook.taken, lines(cli("watch", "cam", QUESTION, "--cooldown", 0, "--replay", "--json", env=env))):
        raised, offline, again = alerts
        assert (offline["type"], offline["reason"], again["type"]) == ("offline", "cable", "raised")
        assert raised["incident"] == offline["incident"] != again["incident"]


def test_a_daemon_is_silent_only_when_neither_records_nor_early_frames_come(writer, redis, reader, monkeypatch):
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr("stillskip.watch.live.feeder.time", SimpleNamespace(monotonic=lambda: clock.now_s))
    redis.client.hset("stillskip:{cam}:watchers", "worker", "")
    writer.put(make_record(0))
    store, tracker = RedisStore(redis.url), SimpleNamespace(items=[])
    notices = Notices(store.connection, "cam", print)
    context, tail = SimpleNamespace(recent=reader, llms=None), Tail(store, "cam", "0-0", notices, since_ms=1)
    feeder = Feeder(context, "cam", tail, tracker, notices, Pace())

    def outages_at(now_s):
        clock.now_s = now_s
        feeder.feed(8, may_jump=True)
        return [item for item in tracker.items if isinstance(item, Outage)]

    assert outages_at(0) == []
    writer.outbox.early_frame(make_record(4, grid=(1, 2, 3), entry="1-0", after=1.5, unchanged=[], changed=[6]))
    until(lambda: redis.client.exists("stillskip:{cam}:glimpses"))
    assert outages_at(60) == outages_at(120) == []
    assert outages_at(130) == outages_at(500) == [Outage(START + 2 * 10**9, "its daemon is silent")]


def test_records_whose_steps_fail_in_turn_are_each_set_aside_once(redis, reader):
    notices = Notices(RedisStore(redis.url).connection, "cam", print)
    for entry in ["1-0", "2-0"] * 4:
        notices.dead_letter(entry, "refused")
    assert [alert["entry"] for alert in reader.alerts("cam")] == ["1-0", "2-0"]


def test_two_thresholds_are_two_watches_and_a_new_watch_sees_every_clip(worker, writer, visits, reader, tmp_path):
    old = [{"question": QUESTION, "threshold": 0.5}, {"question": QUESTION, "threshold": 0.99}]
    worker("--config", config(tmp_path / "old.toml", {"cam": old}))
    worker("--config", config(tmp_path / "new.toml", {"cam": [*old, {"question": "Fire?", "name": "fire"}]}))
    writer.put(*visits)
    until(lambda: len(reader.alerts("cam")) >= 8)
    for identity in (digest(QUESTION, 0.5), next(each["watch"] for each in reader.alerts("cam") if each["name"])):
        assert summary(each for each in reader.alerts("cam") if each["watch"] == identity) == ALERTS


def test_what_the_first_release_stored_is_taken_up(worker, writer, tiny, redis, hook, reader, tmp_path):
    now_ns, identity, client = time.time_ns() + 60 * 10**9, digest(QUESTION, None), redis.client
    writer.put(scene(tiny(), 0, [1] * 4, start_ns=now_ns))
    entry, alerts = reader.latest("cam").id, "stillskip:{cam}:alerts"
    client.hset(
        "stillskip:{cam}:states", f"watch:{identity}", json.dumps({"raised": True, "raised_ns": now_ns, "entry": entry})
    )
    client.xgroup_create(
        alerts, "webhook-" + blake3(f"{hook.url}\n{QUESTION}".encode()).hexdigest(8), "$", mkstream=True
    )
    client.xadd(alerts, {"type": "raised", "data": json.dumps({"watch": identity, "key": "undelivered", "pts": 0})})
    writer.put(scene(tiny(), 1, [-1] * 4, start_ns=now_ns))
    worker("--config", config(tmp_path / "c.toml", {"cam": [{"question": QUESTION, "webhook": hook.url}]}))
    until(lambda: summary(hook.taken) == [("raised", 0), ("cleared", 2.5)])


def test_a_reload_changes_the_watches_and_health_is_served(worker, writer, tiny, engine, reader, tmp_path):
    def get(path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}{path}") as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    path, address = config(tmp_path / "c.toml", {"cam": [{"preset": "person"}]}), f"127.0.0.1:{free_port()}"
    watching = worker("--config", path, "--http", address)
    writer.put(scene(tiny(), 0, [1] * 4))
    until(lambda: reader.alerts("cam"))
    path.write_text("watch = 3")
    watching.process.send_signal(signal.SIGHUP)
    until(lambda: "reload refused" in watching.text())
    config(path, {"cam": [{"preset": "fire"}]})
    watching.process.send_signal(signal.SIGHUP)
    until(lambda: "configuration reloaded" in watching.text() and len(reader.alerts("cam")) == 2)
    writer.put(scene(tiny(), 1, [1] * 4))
    until(lambda: len(reader.alerts("cam")) == 3)
    assert [(each["name"], each["type"], each.get("reason")) for each in reader.alerts("cam")] == [
        ("person", "raised", None),
        ("person", "cleared", "removed"),
        ("fire", "raised", None),
    ]
    assert (get("/healthz"), get("/readyz")) == ((200, "ok"), (200, "ok"))
    assert 'stillskip_watch_frames_total{camera="cam"} 2.0' in get("/metrics")[1]
    engine.kill()
    writer.put(scene(tiny(), 2, [-1] * 4))
    until(lambda: get("/readyz") == (503, "the engine is down"))
    assert (get("/healthz")[0], watching.stop()) == (200, 0)
