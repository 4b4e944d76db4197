"""Daemons and workers that share a fleet: takeover, handover, fencing, and watches that change while they run."""

import contextlib
import io
import sys
import time

import pytest
from PIL import Image
from rig.basics import ROOT, Process, free_port, until
from rig.engine import StandIn, scene
from rig.fleet import Line, name_of, owners, store
from rig.oracle import Oracle
from rig.product import TOKEN, Daemon, cli, lines
from rig.servers import cluster
from rig.soak import ALLOWED_S, SETTINGS
from rig.watching import QUESTION
from stillskip import Reader
from stillskip.errors import StillskipError


class Numbered:
    """Cameras whose frames the oracle can tell apart."""

    def __init__(self, own, folder, model):
        self.start_s, self.model, port = time.time(), model, free_port()
        command = [sys.executable, "-m", "rig.numbered", self.start_s, port, free_port()]
        own(Process(command, folder / "cameras.log", {"PYTHONPATH": ROOT / "tests"}))
        self.url = f"rtsp://127.0.0.1:{port}/cam"

    def complaints(self, reader, name, since_s, until_s):
        def account_and_records():
            """Of one moment: the camera still publishes, and a clip between the two reads would be in only one."""
            newest = reader.latest(name).id
            periods, records = reader.coverage(name), list(reader.range(name))
            return records[-1].id == newest and (periods, records)

        periods, records = until(account_and_records)
        oracle = Oracle(self.model, self.start_s)
        return list(oracle.complaints(oracle.frames(records), periods, since_s, until_s, ALLOWED_S["tcp"]))


@pytest.fixture
def numbered(own, tmp_path, small):
    return Numbered(own, tmp_path, small)


@pytest.fixture
def members(own, tmp_path, small):
    def start(*urls, **settings):
        options = SETTINGS | {"fleet": "f", "wait": False} | settings
        daemons = [own(Daemon(tmp_path, small, url, {}, **options)) for url in urls]
        until(lambda: all(each.is_ready() for each in daemons), 180, lambda: daemons[0].text())
        return daemons

    return start


def publishing(reader, names, timeout=60):
    since_ns = time.time_ns()

    def fresh():
        with contextlib.suppress(StillskipError):
            return all((record := reader.latest(name)) and record.time_ns[0] > since_ns for name in names)

    until(fresh, timeout, "every camera to publish")


def test_cameras_outlive_their_daemons_on_a_cluster(own, tmp_path, numbered, members, worker, engine):
    url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in cluster(own, tmp_path))
    names, reader = ["a", "b", "c"], Reader(url, lambda problem: None)
    cameras = {name: {"source": numbered.url} for name in [*names, "masked"]}
    store(tmp_path, url, {"cameras": cameras})
    daemons = {name_of(daemon): daemon for daemon in members(url, url, url)}
    for _ in range(2):
        worker("--fleet", "f", STILLSKIP_REDIS=url)
    until(lambda: len(set(owners(url).values())) == 3)
    first, *_ = daemons.values()
    assert first.http("POST", "/api/cameras/masked/privacy", {"region": [0, 0, 1, 1]})[0] == 200
    publishing(reader, cameras)
    since_s, masked = time.time(), reader.latest("masked").rows
    listed = lines(cli("fleet", "f", "--redis", url, "--json"))
    assert sorted(each["role"] for each in listed if each["type"] == "member") == ["daemon"] * 3 + ["worker"] * 2

    frozen = daemons[owners(url)["masked"]]
    frozen.freeze()
    publishing(reader, cameras)
    frozen.thaw()
    until(lambda: len(set(owners(url).values())) == 3)
    publishing(reader, cameras)
    daemons.pop(owners(url)["a"]).kill()
    publishing(reader, cameras)
    leaver = owners(url)["b"]
    moved, stopped_ns = [name for name, member in owners(url).items() if member == leaver], time.time_ns()
    assert daemons.pop(leaver).stop(timeout=20) == 0
    publishing(reader, cameras)

    (last,) = daemons.values()
    assert [camera["status"]["state"] for camera in last.http("GET", "/api/cameras")[1]] == ["online"] * 4
    until_s = time.time() - 2
    assert {name: numbered.complaints(reader, name, since_s, until_s) for name in names} == {name: [] for name in names}
    assert "takeover" in {period.cause for period in reader.coverage("a")}
    for name in moved:
        assert not {period.cause for period in reader.coverage(name, stopped_ns)} & {"restart", "unknown", "no_daemon"}
    for record in reader.range("masked", int(since_s * 1e9)):
        assert abs(record.rows[:4] - masked[:4]).max() < 1e-3
    assert "Traceback" not in last.text() + frozen.text()


@pytest.mark.parametrize("fleet", ["f", pytest.param(None, marks=pytest.mark.long)])
def test_a_daemon_that_was_cut_off_never_publishes_what_its_successor_covered(
    own, tmp_path, small, redis, reader, numbered, fleet
):
    line, cameras = own(Line(redis.port)), {"cam": numbered.url}
    first = own(Daemon(tmp_path, small, line.url, cameras, fleet=fleet, **SETTINGS))
    publishing(reader, ["cam"])
    since_s, more = time.time(), {} if fleet else cameras | {"spare": "whip"}
    second = own(Daemon(tmp_path, small, redis.url, more, fleet=fleet, state_dir=tmp_path / "other", **SETTINGS))
    line.up = False
    until(lambda: second.status("cam")["clips"] > 3)
    assert first.http("GET", "/readyz")[0] == 503
    line.up = True
    until(
        lambda: (
            first.status("cam").get("member") == name_of(second) if fleet else first.status("cam")["state"] == "refused"
        )
    )
    assert second.stop(timeout=20) == 0
    publishing(reader, ["cam"])
    assert numbered.complaints(reader, "cam", since_s, time.time() - 2) == []
    assert "takeover" in {period.cause for period in reader.coverage("cam")}


@pytest.mark.long
def test_a_fleet_rides_out_redis_reports_what_nobody_takes_and_answers_anywhere(
    namespace, own, tmp_path, redis, reader, numbered, members
):
    cameras = {"a": {"source": numbered.url}, "phone": {"source": "whip"}}
    store(tmp_path, redis.url, {"cameras": cameras | {"x": {"source": "rtsp://h/x", "password_env": "NOT_SET"}}})
    daemons = members(redis.url, redis.url, capacity=1)
    until(lambda: owners(redis.url).keys() == {"a", "phone"})
    before = owners(redis.url)
    has_a, has_phone = sorted(daemons, key=lambda daemon: name_of(daemon) != before["a"])
    assert has_a.http("PUT", "/api/cameras/z", {"source": "whip"})[1]["status"]["state"] == "unplaced"
    assert "capacity" in has_phone.status("z")["error"]
    assert b"stillskip_fleet_unplaced_cameras 2.0" in has_a.http("GET", "/metrics")[1]
    publishing(reader, ["a"])
    assert has_a.http("POST", "/api/cameras/a/privacy", {"region": [0, 0, 1, 1]})[0] == 200
    assert Image.open(io.BytesIO(has_phone.http("GET", "/api/cameras/a/picture.jpg")[1])).getextrema() == ((0, 0),) * 3
    sender = [sys.executable, ROOT / "tests/rig/whip_sender.py", f"{has_a.url}/whip/phone", TOKEN, "vp8"]
    own(Process(sender, tmp_path / "sender.log"))
    publishing(reader, ["phone"])

    redis.kill()
    assert has_a.http("PATCH", "/api/cameras/a", {"fps": 1})[0] == 503
    assert has_a.stop(timeout=20) == 0
    has_a.start()
    until(lambda: has_a.is_ready() and has_a.status("a")["state"] == "online")
    redis.start()
    publishing(reader, ["a", "phone"])
    assert until(lambda: owners(redis.url)) == before
    assert "privacy" in cli("fleet", "f", "--toml", "--redis", redis.url).stdout
    assert has_a.http("PATCH", "/api/cameras/a", {"paused": True})[1]["status"]["state"] == "paused"
    until(lambda: "NOT_SET" not in str(status := has_a.status("x")) and "variable" in str(status["error"]))
    until(lambda: owners(redis.url).keys() == {"phone", "z"})


@pytest.mark.parametrize("fleet", ["f", pytest.param(None, marks=pytest.mark.long)])
def test_watches_are_edited_snoozed_and_disarmed_while_workers_run(
    start, worker, writer, redis, reader, tiny, hook, fleet
):
    daemon = start(
        {"cam": {"source": "whip", "paused": True, "watch": [{"preset": "bus"}]}}, fleet=fleet, fleet_key="k" * 20
    )
    running = worker("--config", daemon.config)
    seqs, path = iter(range(100)), "/api/cameras/cam/watches"

    def alerts_after(method, more="", body=None, code=200):
        """Of a visit that comes after the change."""
        assert daemon.http(method, path + more, body)[0] == code
        time.sleep(2.5)
        before = len(reader.alerts("cam"))
        writer.put(*(scene(tiny(), next(seqs), signs) for signs in ([1] * 4, [-1] * 4)))
        last, states = reader.latest("cam").id.encode(), "stillskip:{cam}:states"
        until(lambda: all(last in state for name, state in redis.client.hgetall(states).items() if b"watch:" in name))
        return [alert["type"] for alert in reader.alerts("cam")[before:] if alert.get("name") == "anybody"]

    watch = {"question": QUESTION, "name": "anybody", "cooldown": 0, "webhook": f"{hook.url}/private/path"}
    assert alerts_after("POST", "", watch, 201) == ["raised", "cleared"]
    assert alerts_after("POST", "/anybody/snooze", {"for": "1h"}) == []
    assert daemon.http("DELETE", path + "/bus")[0] == 204
    assert daemon.http("POST", path + "/anybody/disarm")[1]["armed"] is False
    daemon.stop()
    daemon.start()
    (shown,) = daemon.http("GET", "/api/cameras/cam")[1]["watch"]
    assert (shown["armed"], shown["webhook"][:-4], bool(shown["snooze_until"])) == (False, f"{hook.url}/***", True)
    assert daemon.http("PATCH", "/api/cameras/cam", {"watch": [shown | {"threshold": 0.6}]})[0] == 200
    assert alerts_after("POST", "/anybody/arm") == ["raised", "cleared"]
    until(lambda: [alert["type"] for alert in hook.taken] == ["raised", "cleared"] * 2)
    assert daemon.http("PATCH", path + "/anybody", {"threshold": 7})[0] == 400
    assert daemon.http("DELETE", path + "/anybody", If_Match='"1"')[0] == 412
    assert running.process.poll() is None


@pytest.mark.long
def test_a_rolling_change_of_model_stops_no_watch(own, tmp_path, redis, reader, live, mediamtx, tiny, small, worker):
    store(tmp_path, redis.url, {"cameras": {"cam": {"source": mediamtx.url(), "watch": [{"preset": "person"}]}}})
    old = own(Daemon(tmp_path, tiny(), redis.url, {}, fleet="f"))
    watching = worker("--fleet", "f", STILLSKIP_MORE_ENGINES=f'["{own(StandIn(small)).url}"]')

    def scorers():
        return {span.scorer for span in reader.scores("cam", "Is there a person in this image?")}

    until(scorers, 60, watching.text)
    own(Daemon(tmp_path, small, redis.url, {}, fleet="f"))
    assert old.stop(timeout=20) == 0
    until(lambda: len(scorers()) == 2, 60, watching.text)
    assert [alert for alert in reader.alerts("cam") if alert["type"] == "set_aside"] == []
