"""A watch that cannot watch says so: once, for all cameras together, and again when that is over."""

import random
import time
from types import SimpleNamespace

import pytest
from rig.basics import small_disk, until
from rig.servers import Hook
from rig.site import EMPTY, VISIT
from stillskip.config.schedule import parse_schedule
from stillskip.incidents import IncidentService
from stillskip.notify import templates
from stillskip.notify.digest import compose
from stillskip.notify.health.monitor import HealthMonitor, monitor_fleet
from stillskip.notify.health.notices import SinkHealth
from stillskip.notify.health.store import HealthStore, stored_troubles
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.notify.troubles import CameraHealth, Look
from stillskip.records import Offline, Online, RedisStore
from stillskip.runtime import Service
from stillskip.watch.plan import WatchPlan, WatchRequest

NS, WORKER = 10**9, {"tasks": {"door": None}}


def told(outages, seconds, cause="offline", edits=()):
    """`outages` are by camera. Each is from and to, in seconds. Returns the notices, each with when it was sent.

    At each of the seconds in `edits`, another address replaces the sink's.
    """
    cameras, sink, notices = {name: CameraHealth() for name in outages}, SinkHealth(), []
    for now_s in range(1000, 1000 + seconds):
        at_s, now_ns = now_s - 1000, now_s * NS
        for name, own in outages.items():
            if cause == "offline":
                events = [{"type": "offline", "reason": "cable"} for since, _ in own if since == at_s]
                events += [{"type": "online"} for _, end in own if end == at_s]
            else:
                gaps = [(since + 1000) * NS for since, end in own if end == at_s]
                events = [{"type": "gap", "cause": cause, "since_ns": each, "until_ns": now_ns} for each in gaps]
            look = Look(events=[each | {"time_ns": now_ns, "id": f"{now_s}-0"} for each in events], workers=[WORKER])
            cameras[name] = CameraHealth.parse(cameras[name].dump())  # as if another process took every look
            for loss in cameras[name].update(look, ["door"], now_ns, 30):
                sink.lose(name, loss, now_ns)
        troubles = {(name, each.cause): each for name, health in cameras.items() for each in health.troubles}
        sink = SinkHealth.parse(sink.dump())
        if at_s in edits:
            replaced, sink = sink, SinkHealth()
            sink.take_over(replaced, outages.keys(), now_ns)
        if notice := sink.next_notice(troubles, troubles.keys(), now_ns, 30):
            sink.sent(notice)
            notices.append(notice.alert | {"sent_s": at_s})
    return notices


def brief(notices):
    return [(each["type"], each["cause"], each["sent_s"]) for each in notices]


def test_cameras_that_go_together_are_one_notice_and_one_end():
    began, ended = told({f"cam{number}": [(10 + number % 5, 100)] for number in range(50)}, 200)
    assert brief([began, ended]) == [("camera_offline", "offline", 40), ("camera_online", "offline", 100)]
    assert (len(began["cameras"]), ended["until_ns"] - ended["since_ns"]) == (50, 90 * NS)
    assert templates.title(began) == "50 cameras: the camera is offline"
    assert templates.text(began).splitlines()[-2:] == ["and 38 more", "cable"]


def test_a_brief_outage_is_told_afterwards_and_a_lost_frame_is_not():
    (notice,) = told({"gate": [(10, 15)], "yard": [(12, 16)], "shed": [(10, 11)]}, 100)
    assert (notice["type"], notice["cameras"]) == ("skipped", ["gate", "yard"])
    assert templates.text(notice).splitlines()[0].endswith("for 0:00:05 (offline)")


@pytest.mark.parametrize(("cause", "trouble"), [("offline", "flapping"), ("overload", "dropping")])
def test_losses_that_keep_coming_are_one_trouble(cause, trouble):
    notices = told({"gate": [(at, at + 20) for at in range(10, 3000, 25)]}, 3300, cause)
    assert [each[:2] for each in brief(notices)][-2:] == [("trouble", trouble), ("trouble_over", trouble)]
    assert len(notices) <= 4


def random_outages(chance):
    outages = {}
    for name in "abcd":
        edges = sorted(chance.sample(range(2, 1500, 2), 2 * chance.randint(1, 20)))
        outages[name] = list(zip(edges[::2], edges[1::2], strict=True))
    return outages


def assert_all_are_told(outages, notices):
    periods = [period for each in notices for period in each["periods"] if period["until_ns"]]
    for name, own in outages.items():
        spans = [(p["since_ns"] / NS - 1000, p["until_ns"] / NS - 1000) for p in periods if p["camera"] == name]
        assert all(any(since <= first and last <= end for since, end in spans) for first, last in own)


@pytest.mark.parametrize("seed", range(6))
def test_every_outage_is_told_and_every_trouble_ended_within_the_rate(seed):
    outages = random_outages(random.Random(seed))
    assert_all_are_told(outages, notices := told(outages, 2200))
    lasting = [period for each in notices for period in each["periods"] if each["type"] != "skipped"]
    assert 2 * sum(period["until_ns"] is None for period in lasting) == len(lasting)
    assert all(count <= 10 + each["sent_s"] / 60 for count, each in enumerate(notices, 1))


@pytest.mark.parametrize("seed", range(6))
def test_every_outage_is_told_and_every_trouble_ended_whenever_the_address_is_replaced(seed):
    outages = random_outages(chance := random.Random(seed))
    notices = told(outages, 2200, edits=set(chance.sample(range(1600), 200)))
    assert_all_are_told(outages, notices)
    lasting = [period for each in notices for period in each["periods"] if each["type"] != "skipped"]
    latest = {(period["camera"], period["cause"]): period for period in lasting}
    assert latest
    assert all(period["until_ns"] for period in latest.values())


def test_a_watchs_own_sinks_hear_while_it_is_on_and_notify_health_always(own, site, hook):
    deaf, asleep, operator = (own(Hook()) for _ in range(3))
    others = (
        {"name": "deaf", "webhook": deaf.url, "health": False},
        {"name": "asleep", "webhook": asleep.url, "armed": False},
    )
    site.store({"webhook": hook.url}, *others).start(offline_after=1, notify_health=[operator.url]).play(EMPTY)
    site.writer.outbox.announce(Offline(time.time_ns(), "cable"))
    until(lambda: hook.notices and operator.notices)
    assert (asleep.notices, [each.text for each in stored_troubles(site.fleet)["cam"]]) == (
        [],
        ["the camera is offline: cable"],
    )
    site.patch("asleep", armed=True)
    until(lambda: asleep.notices)
    site.stop()  # the next one knows what has been told
    site.start().writer.outbox.announce(Online(time.time_ns(), 2, "h264", 1, 1))
    until(lambda: [len(each.notices) for each in (hook, asleep, operator)] == [2] * 3)
    assert hook.told == operator.told == [("camera_offline", "offline"), ("camera_online", "offline")]
    assert deaf.notices == []


@pytest.fixture
def monitored(site, hook, redis):
    """By a process that is no worker."""
    site.settings["offline_after"] = 1
    site.fleet.configure(site.config())
    site.store({"webhook": hook.url}).play(EMPTY)
    monitor_fleet(service := Service(), RedisStore(redis.url), site.fleet, "daemon")
    until(lambda: hook.told == [("trouble", "no_worker")])
    yield site
    service.stopping.set()


def test_a_paused_camera_is_no_trouble_to_tell(monitored, hook):
    monitored.fleet.edit("cam", lambda editor: editor.patch({"paused": True}, False))
    until(lambda: hook.told == [("trouble", "no_worker"), ("trouble_over", "no_worker")])
    assert stored_troubles(monitored.fleet) == {}


class Monitors:
    """Each looks only when it is asked to, so that a test can put an edit between any two looks."""

    def __init__(self, site, redis):
        self.site, self._store, self._current = site, RedisStore(redis.url), None
        site.settings["offline_after"] = 0.1
        site.fleet.configure(site.config())

    def replace(self, by="worker"):
        """As if its process had been killed. Under `up`, the console's is the only one."""
        if self._current:
            self._current._health_store.resign()
        plan, sinks = WatchPlan(self.site.fleet, WatchRequest()), SinkFactory(self.site.config().settings)
        parts = SimpleNamespace(starting=False, archiver_failure=lambda: None) if by == "console" else None
        self._current = HealthMonitor(self._store, lambda: plan, sinks, by, parts)

    def look_until(self, hook, kind):
        until(lambda: self._current.check() or (kind, "offline") in hook.told)

    def announce(self, event):
        self.site.writer.outbox.announce(event)
        until(lambda: any(each["time_ns"] == event.time_ns for each in self._store.notes("cam", "events")))


@pytest.fixture
def monitors(site, hook, redis):
    """Of a camera that is offline."""
    monitors = Monitors(site, redis)
    site.store({"webhook": hook.url}).play(EMPTY)
    monitors.replace()
    monitors.announce(Offline(time.time_ns(), "cable"))
    return monitors


@pytest.mark.parametrize("lasts", [False, True])
@pytest.mark.parametrize("replaced", [None, "worker", "console"])
def test_an_address_that_replaces_another_hears_the_end_of_its_troubles(own, monitors, site, hook, lasts, replaced):
    monitors.look_until(hook, "camera_offline")
    new = own(Hook())
    site.patch(webhook=new.url)
    if replaced:
        monitors.replace(by=replaced)
    if lasts:
        monitors.look_until(new, "camera_offline")
    monitors.announce(Online(time.time_ns(), 2, "h264", 1, 1))
    monitors.look_until(new, "camera_online")
    assert [kind for kind, cause in new.told if cause == "offline"] == ["camera_offline"] * lasts + ["camera_online"]
    with site.fleet.connection.use() as client:
        (state,) = client.keys("*health*state*")
        assert sum(name.startswith(b"sink") for name in client.hkeys(state)) == 1


def test_a_trouble_is_ended_even_if_its_monitor_died_while_telling_it(monitors, hook, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(SinkHealth, "sent", lambda health, notice: None)
        monitors.look_until(hook, "camera_offline")
        monitors.replace()
    monitors.announce(Online(time.time_ns(), 2, "h264", 1, 1))
    monitors.look_until(hook, "camera_online")


def test_a_monitor_that_was_away_learns_that_another_has_led(redis):
    first, second = (HealthStore(RedisStore(redis.url), "scope", "worker") for _ in range(2))
    for store, role in ((first, "leader"), (first, "leader"), (second, "successor"), (first, "successor")):
        assert store.elect() == role
        store.save({"camera gate": "{}"})
        assert store.elect() == "leader"
        store.resign()


def test_that_no_worker_runs_is_told_by_another_role(monitored, hook):
    monitored.start()
    until(lambda: hook.told == [("trouble", "no_worker"), ("trouble_over", "no_worker")])


@pytest.mark.parametrize("fault", ["full", "frozen"])
def test_that_redis_has_failed_is_told_without_it(monitored, hook, redis, fault):
    redis.freeze() if fault == "frozen" else redis.client.config_set("maxmemory", 1)
    until(lambda: ("trouble", "redis") in hook.told)
    redis.thaw()
    redis.client.config_set("maxmemory", 0)
    until(lambda: ("trouble_over", "redis") in hook.told)


def test_a_full_disk_is_told(site, hook, tmp_path):
    with small_disk(tmp_path / "disk", "1m") as disk:
        site.store({"webhook": hook.url}).start(state_dir=disk, offline_after=0.5)
        (disk / "filler").write_bytes(bytes(2**20))
        until(lambda: hook.notices)
        (disk / "filler").unlink()
        until(lambda: hook.told == [("trouble", "disk"), ("trouble_over", "disk")])


def test_the_digest_says_what_was_recorded_and_not_watched(site, reader):
    site.store({"armed": False}).start().play(*[EMPTY] * 31).settle(reader).stop()
    site.play(*[VISIT] * 31)
    incidents = IncidentService(site.config().settings, reader.store, site.fleet)
    text = compose(reader, incidents, parse_schedule("0:00-1:00 UTC"), site.start_ns, site.time_ns())["text"]
    assert {"cam, door: 1 min (off: disarmed)", "cam, door: 1 min (pending: not yet judged)"} <= set(text.splitlines())
