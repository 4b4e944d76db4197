"""Measured load: in placement, in the API, in `status` and in the benchmark."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.fleet import name_of, store
from rig.product import TOKEN, Daemon, cli, lines
from stillskip.config import load
from stillskip.console.capacity import fit
from stillskip.coord import Connection
from stillskip.fleet.placement.members import Measured, Member, Members
from stillskip.fleet.placement.planner import Capacity, plan
from stillskip.fleet.placement.share import Placement
from stillskip.fleet.store import ConfigStore


def replanned(shares, loads, new=(), cell_s=None):
    offers = {
        member: Capacity(100, (), {camera: loads[camera] for camera in share}, (cell_s or {}).get(member))
        for member, share in shares.items()
    }
    return plan([*loads, *new], offers, shares, lambda camera: True)


def test_a_new_camera_goes_where_there_is_room_and_not_where_there_are_fewest():
    loads = {"busy": 0.45} | {f"quiet{n}": 0.01 for n in range(3)}
    shares = replanned({"a": ["busy"], "b": ["quiet0", "quiet1", "quiet2"]}, loads, ["new"])
    assert shares == {"a": ["busy"], "b": ["quiet0", "quiet1", "quiet2", "new"]}


def test_a_full_member_hands_busy_cameras_on_and_more_of_them_to_a_faster_one():
    loads, shares = dict.fromkeys("uvwxyz", 0.2) | {"quiet": 0.01}, {"a": list("uvwxyz"), "b": ["quiet"]}
    alike, faster = (replanned(shares, loads, cell_s={"a": 1, "b": each}) for each in (1, 0.1))
    assert [len(set(each["b"]) - {"quiet"}) for each in (alike, faster)] == [3, 4]


@given(st.lists(st.lists(st.floats(0, 0.6), max_size=8), min_size=1, max_size=5))
def test_a_plan_loses_no_camera_burdens_nobody_and_then_stays(members):
    loads = {f"c{member}-{n}": each for member, own in enumerate(members) for n, each in enumerate(own)}
    before = {f"m{member}": [f"c{member}-{n}" for n in range(len(own))] for member, own in enumerate(members)}
    after = replanned(before, loads)
    assert sorted(camera for share in after.values() for camera in share) == sorted(loads)
    fullest = [max(sum(map(loads.get, share)) for share in each.values()) for each in (before, after)]
    assert fullest[1] <= max(fullest[0], 0.25) + 1e-9
    plans = [after]
    for _ in range(6):
        plans.append(replanned(plans[-1], loads))
    assert plans[-1] == plans[-2]


def test_whether_a_camera_fits():
    statuses = [{"load": 0.3, "frame_rate": 2, "member": "a"}] * 2
    assert (fit(statuses, ["a"], 1).fits, fit(statuses, ["a"], 2).fits) == (True, False)
    assert (fit(statuses, ["a", "b"], 2).load_after, fit([], ["a"], 2).fits) == (0.3, None)


def test_a_daemon_measures_its_load_and_the_fleet_places_by_it(own, tmp_path, redis, small, live, mediamtx):
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": mediamtx.url()}}})
    daemon = own(Daemon(tmp_path, small, redis.url, {}, fleet="f"))
    full = until(lambda: daemon.get("/api/status")["load"], 60)
    assert 0 < full == pytest.approx(daemon.status("gate")["load"], rel=0.5)
    assert until(lambda: daemon.get("/api/system")["daemons"][0]["load"]) > 0
    assert 'stillskip_camera_load{camera="gate"} 0.' in daemon.get("/metrics").decode()
    said = cli("status", "--http", f"127.0.0.1:{daemon.port}", env={"STILLSKIP_HTTP_TOKEN": TOKEN}).stdout
    assert ("% full." in said, "THINNED" in said) == (True, True)
    slow, fast = (daemon.get(f"/api/capacity?fps={fps}") for fps in (0.01, 120))
    assert slow["load_after"] < fast["load_after"]
    status, added, _ = daemon.http("POST", "/api/cameras", {"name": "door", "source": "whip", "priority": 3})
    assert (status, added["priority"], added["fit"]["load_after"] > 0) == (201, 3, True)

    members = Members(Connection(redis.url), "f")
    until(lambda: "gate" in members.measured([name_of(daemon)])[name_of(daemon)].loads, 30)
    assert members.stats() == {}  # which are the workers' and archivers'


def test_the_plan_is_made_from_what_the_members_have_measured(tmp_path, redis):
    store(tmp_path, redis.url, {"cameras": {name: {"source": "rtsp://127.0.0.1:9/x"} for name in "wxyz"}})
    fleet = ConfigStore.followed(load(None, {"redis": redis.url, "fleet": "f"}), Connection(redis.url))
    placements, idle = [Placement(fleet, name) for name in "ab"], Member("daemon", "host", capacity=10)

    def beat(members=(idle, idle), measured=(None, None)):
        for placement, *said in zip(placements, members, measured, strict=True):
            placement.heartbeat(*said)
        return [len(placement.share) for placement in placements]

    until(lambda: beat() == [2, 2])
    busy, quiet = (dict.fromkeys(each.share, share) for each, share in zip(placements, (0.5, 0.01), strict=True))
    assert beat(measured=(Measured(busy), Measured(quiet))) == [2, 2]
    until(lambda: beat((replace(idle, full_minutes=1), idle)) and set(busy) & set(placements[1].share))
    assert len(set(busy) & set(placements[0].share)) == 1


@pytest.mark.long
def test_the_benchmark_measures_a_live_camera(small, live, mediamtx):
    secret_url = mediamtx.url() + "?token=hunter2hunter2"
    _, found = lines(cli("bench", secret_url, "--model", small, "--seconds", 12, "--json"))
    assert (found["type"], 20 <= found["frames"] <= 32, "hunter2" in str(found)) == ("live", True, False)
    assert found["stillskip"]["cameras"] == pytest.approx(1 / found["load"], rel=0.3)
    assert "cannot read" in cli("bench", mediamtx.url("nothing"), "--model", small).stderr
    assert "needs files" in cli("bench", mediamtx.url(), "--against", ".").stderr
