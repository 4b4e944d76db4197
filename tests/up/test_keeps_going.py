"""`up` with its own Redis: no part's trouble ends it, it names that trouble, and the soak's oracle can fail."""

import contextlib
import re
import signal

import psutil
import pytest
import yaml
from rig.alert_soak import FleetAlertSoak, UpSoak
from rig.basics import ROOT, small_disk, until
from rig.product import cli

SHORT_RUN = ["edits", "watch killed", "engine failing", "sink down", "camera away", "redis-server killed", "disarmed"]


@pytest.fixture
def soak(tmp_path, small, tiny_search):
    with contextlib.ExitStack() as stack:
        # A frozen worker loses its cameras well before it is replaced, so that its sinks hear of it.
        yield UpSoak(tmp_path, small, tiny_search, 0, stack, cameras=2, reclaim_after=5)


def problem(up):
    return up.get("/api/overview")["problem"] or ""


def check_metrics(up):
    rules = yaml.safe_load((ROOT / "systemd/prometheus-rules.yml").read_text())["groups"][0]["rules"]
    needed = {name for rule in rules for name in re.findall(r"stillskip_\w+", rule["expr"])}
    until(lambda: needed <= set(re.findall(r"(?m)^stillskip_\w+", up.get("/metrics").decode())))
    families = re.findall(r"# TYPE (\w+)", up.get("/metrics").decode())
    assert len(families) == len(set(families))


def check_a_frozen_worker_is_replaced_on_the_last_good_settings(soak):
    up, worker = soak.console, soak.member("watch")
    good = (path := soak.folder / "up.toml").read_text()
    path.write_text("half = [edited")
    assert cli("reload", up.process.pid).returncode == 2
    worker.suspend()
    until(lambda: problem(up) == "the worker does not answer")
    assert up.http("GET", "/readyz")[0] == 503
    soak.visit("c0")
    until(lambda: "the worker froze" in problem(up))
    until(lambda: not problem(up) and soak.hooks[0].taken)
    assert (soak.hooks[0].taken[0]["late"], ("trouble", "no_worker") in soak.hooks[0].told) == (True, True)
    path.write_text(good)


def check_redis_comes_back_from_a_torn_journal(soak):
    up, redis = soak.console, soak.member("redis-server")
    assert up.http("PATCH", "/api/cameras/c1/watches/door", {"threshold": 0.61})[0] == 200
    redis.suspend()
    (journal,) = (soak.folder / "state/redis").glob("*/*.incr.aof")
    with journal.open("ab") as file:
        file.write(bytes(4096))
    redis.send_signal(signal.SIGKILL)
    psutil.wait_procs([redis], 10)
    until(lambda: "journal was damaged" in up.text() and soak.is_well())
    assert soak.reader.alerts("c0")


def test_every_visit_is_alerted_or_told_whatever_fails_and_a_planted_miss_is_found(soak):
    check_metrics(soak.console)
    check_a_frozen_worker_is_replaced_on_the_last_good_settings(soak)
    check_redis_comes_back_from_a_torn_journal(soak)
    soak.run(len(SHORT_RUN), SHORT_RUN, long_share=0)
    soak.plant_miss()
    verdict = soak.verdict()
    (complaint,) = verdict["complaints"]
    assert complaint.endswith("it was recorded, and missed ({'watched'})")
    assert verdict["visits"].get("alerted", 0) + verdict["visits"]["late"] >= 3

    status, periods, _ = soak.console.http("GET", "/api/cameras/c0/watches/door/watched?last=10m")
    (on_timeline, *_) = (
        each for each in soak.console.get("/api/cameras/c0/timeline")["watches"] if each["id"] == "door"
    )
    assert (status, periods[0]["since_ns"]) == (200, on_timeline["periods"][0]["since_ns"])
    assert "watched" in {period["kind"] for period in periods}


@pytest.mark.long
def test_its_own_redis_on_a_full_disk_is_named_and_comes_back(tmp_path, small, tiny_search):
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(small_disk(tmp_path / "state", "64m"))
        soak = UpSoak(tmp_path, small, tiny_search, 0, stack, cameras=1)
        up, hook = soak.console, soak.hooks[0]
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(bytes(64 * 2**20))
        until(lambda: ("trouble", "disk") in hook.told and "the disk is full" in problem(up), 60, up.text)
        soak.visit("c0")
        (disk / "filler").unlink()
        until(lambda: ("trouble_over", "disk") in hook.told and soak.is_well(), 120, up.text)
        until(lambda: hook.kinds == ["raised", "cleared"], 60, up.text)


@pytest.mark.long
def test_a_fleet_does_the_same(tmp_path, small, tiny_search):
    with contextlib.ExitStack() as stack:
        assert FleetAlertSoak(tmp_path, small, tiny_search, 0, stack).run(22).verdict()["complaints"] == []
