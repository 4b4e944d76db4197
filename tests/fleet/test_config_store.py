"""The stored cameras: applying files, editing, secrets, losses of Redis, and who may uncover a region."""

import json
import os
import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.fleet import Machine
from rig.product import cli, lines, toml
from stillskip.errors import ConfigError, Conflict, StaleRevision
from stillskip.fleet.placement.planner import Capacity, plan
from stillskip.fleet.store.editor import Editor
from stillskip.fleet.store.items import fingerprint
from stillskip.fleet.store.migration import own_name

KEY = "a long and random text"
A, B, C = [0.0, 0.0, 0.1, 0.1], [0.2, 0.2, 0.3, 0.3], [0.4, 0.4, 0.5, 0.5]


@pytest.fixture
def machine(tmp_path, redis):
    return lambda name="one", **flags: Machine(tmp_path / name, redis.url, **flags)


@pytest.fixture
def apply(tmp_path, redis):
    def run(table, *more, name="fleet.toml", key=KEY):
        (tmp_path / name).write_text(toml(table))
        env = {"STILLSKIP_FLEET_KEY": key}
        return cli("apply", tmp_path / name, "--fleet", "f", "--redis", redis.url, "--json", *more, env=env)

    return run


def gate(**settings):
    return {"cameras": {"gate": {"source": "rtsp://h/a"} | settings}}


def test_applying_a_file_changes_only_what_it_changed_and_prints_that(apply, machine):
    first = {
        "ratio": 0.5,
        "cameras": {"gate": {"source": "rtsp://h/a", "fps": 3, "steps": 4}, "old": {"source": "whip"}},
    }
    assert [(c["camera"], c["change"]) for c in lines(apply(first))] == [
        (None, "added"),
        ("gate", "added"),
        ("old", "added"),
    ]
    assert lines(apply(first)) == []
    assert len(lines(apply({"cameras": {"shed": {"source": "whip"}}}, name="other.toml"))) == 1
    member = machine(fleet="f").start()
    member.patch("gate", fps=9, steps=9)
    member.fleet.edit("yard", lambda editor: editor.put({"source": "whip"}))
    second = {"ratio": 0.5} | gate(fps=4, steps=4)
    printed = [
        {"camera": "old", "change": "removed", "source": "whip"},
        {"camera": "gate", "change": "changed", "setting": "fps", "value": 4, "was": 3},
    ]
    assert lines(apply(second, "--dry-run")) == lines(apply(second)) == printed
    assert "cameras.gate.fps must be" in apply(gate(fps=0)).stderr
    member.fleet.sync()
    assert sorted(member.fleet.names) == ["gate", "shed", "yard"]
    assert (member.camera().fps, member.camera().steps) == (4, 9)
    assert [member.camera(name).ratio for name in ("gate", "shed", "yard")] == [0.5, 0.75, 0.5]


def test_a_members_old_copy_of_the_file_undoes_nothing(apply, machine):
    member = machine(fleet="f").start(gate(fps=1, steps=2))
    newcomer = machine("two", fleet="f")
    newcomer.config(gate(fps=1, steps=2))
    lines(apply({"cameras": gate(fps=5, steps=2, privacy=[A])["cameras"] | {"new": {"source": "whip"}}}, name="c.toml"))
    member.start().reload(gate(fps=1, steps=3))
    newcomer.start()
    for each in (member, newcomer):
        assert (each.camera().fps, each.camera().steps, each.regions(), len(each.fleet.names)) == (5, 3, [A], 2)


def test_a_stale_write_is_refused_and_writers_at_once_lose_nothing(machine):
    members = [machine(f"m{n}", fleet="f").start(gate() if n == 0 else None) for n in range(4)]
    revision = members[1].fleet.stored("gate").revision
    members[0].patch("gate", revision, fps=5)
    with pytest.raises(StaleRevision):
        members[1].patch("gate", revision, fps=6)
    changes = [{"steps": 3}, {"ratio": 0.1}, {"privacy": [A]}, {"privacy": [B]}]
    threads = [threading.Thread(target=m.patch, args=["gate"], kwargs=c) for m, c in zip(members, changes, strict=True)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    for each in members:
        each.fleet.sync()
        assert (each.camera().fps, each.camera().steps, each.camera().ratio, each.regions()) == (5, 3, 0.1, [A, B])


def test_secrets_are_stored_only_encrypted_and_a_wrong_key_is_named(apply, machine, redis, tmp_path):
    secrets = ["hunter-22", "in-the-query", "whip-token-1", "hook-path-9"]
    watch = [{"preset": "person", "webhook": "http://127.0.0.1:1/hook-path-9"}]
    table = gate(source="rtsp://me:hunter-22@h/a?key=in-the-query", watch=watch)
    table["cameras"]["phone"] = {"source": "whip", "token": "whip-token-1"}
    assert "set fleet_key" in apply(table, key="").stderr
    shown = apply(table).stdout + apply(table | {"watch": watch}).stdout
    member = machine(fleet="f", fleet_key=KEY).start()
    assert (member.camera().url().password, member.camera("phone").bearer()) == ("hunter-22", "whip-token-1")
    machine("alone").start(table)
    shown += cli("fleet", "f", "--toml", "--redis", redis.url).stdout
    stored = b"".join(redis.client.hvals("stillskip:{fleet:f}:documents"))
    stored += b"".join(path.read_bytes() for path in tmp_path.glob("*/state/*"))
    assert [secret for secret in secrets if secret.encode() in stored or secret in shown] == []
    for key, message in ((None, "needs fleet_key"), ("another long random text", "not the key")):
        with pytest.raises(ConfigError, match=message):
            machine(str(key), fleet="f", fleet_key=key).start()
    assert "not the key" in apply(gate(), key="another long random text").stderr


def test_an_export_can_be_applied_again(apply, machine, redis, tmp_path):
    table = gate(password="p&ss word", privacy=[A], zones={"door": C}, watch=[{"preset": "person", "zone": "door"}])
    lines(apply(table | {"max_age": "2h", "privacy": [B]}))
    member = machine(fleet="f", fleet_key=KEY).start()
    member.patch("gate", fps=7, privacy=[C])
    member.fleet.edit("gate", lambda editor: editor.patch_watch("person", {"armed": False}))
    env = {"STILLSKIP_FLEET_KEY": KEY, "STILLSKIP_REDIS": redis.url}
    (tmp_path / "out.toml").write_text(cli("fleet", "f", "--toml", "--secrets", env=env).stdout)
    lines(cli("apply", tmp_path / "out.toml", "--fleet", "copy", "--json", env=env))
    assert machine("two", fleet="copy", fleet_key=KEY).start().camera() == member.camera()
    (tmp_path / "out.toml").write_text(cli("fleet", "f", "--toml", env=env).stdout)
    assert "***" in cli("apply", tmp_path / "out.toml", "--fleet", "copy", env=env).stderr


@pytest.mark.parametrize("loss", ["everything", "older", "the hash"])
def test_members_restore_what_redis_lost_and_start_without_it(machine, redis, loss):
    member = machine(fleet="f").start({"cameras": {"gate": {"source": "whip"}, "old": {"source": "whip"}}})
    redis.client.save()
    member.patch("gate", privacy=[A], fps=5)
    member.fleet.edit("old", Editor.remove)
    if loss == "the hash":
        redis.client.delete("stillskip:{fleet:f}:documents")
    else:
        redis.kill()
        if loss == "everything":
            (redis.log.parent / "dump.rdb").unlink()
        member.start({"cameras": {"gate": {"source": "whip", "privacy": [B]}, "old": {"source": "whip"}}})
        assert (member.regions(), member.fleet.names) == ([A, B], {"gate"})
        redis.start()
    member.fleet.sync()
    newcomer = machine("two", fleet="f").start()
    assert (newcomer.regions(), newcomer.camera().fps, newcomer.fleet.names) == (member.regions(), 5, {"gate"})


def test_a_later_edit_of_the_file_overrules_only_that_api_change(machine):
    alone = machine().start({"cameras": gate(fps=3, password="hunter22")["cameras"] | {"yard": {"source": "whip"}}})
    alone.patch("gate", fps=9, steps=9, source="rtsp://me@elsewhere/a")
    alone.fleet.edit("yard", Editor.remove)
    alone.start({"cameras": gate(fps=4, password="hunter22")["cameras"] | {"yard": {"source": "whip"}}})
    assert (alone.camera().fps, alone.camera().steps, alone.fleet.names) == (4, 9, {"gate"})
    assert alone.camera().url().password is None  # the file's does not follow a source that the API chose


def test_put_replaces_but_keeps_regions_and_only_a_list_with_the_revision_uncovers(machine):
    alone = machine().start(gate(privacy=[A]))
    alone.patch("gate", privacy=[A, B], fps=9)
    alone.patch("gate", privacy=[A, B, C])
    for without_revision in ([], [A, B], None):
        with pytest.raises(Conflict):
            alone.patch("gate", privacy=without_revision)
    alone.fleet.edit("gate", lambda editor: editor.put({"steps": 3, "privacy": []}))
    assert (alone.camera().fps, alone.camera().steps, alone.regions()) == (2, 3, [A, B, C])
    alone.patch("gate", alone.fleet.stored("gate").revision, privacy=[C])
    assert alone.start().regions() == [C]


def test_regions_follow_a_camera_to_another_command_line_shard_and_fleet(machine):
    alone = machine().start(sources=["gate=rtsp://h/a"])
    alone.patch("gate", privacy=[A])
    assert alone.start(sources=["gate=rtsp://h/a", "yard=whip"]).regions() == [A]
    alone.fleet.sync()
    elsewhere = machine("two").start(gate())
    elsewhere.fleet.sync()
    elsewhere.patch("gate", fps=7)
    assert elsewhere.regions() == [A]
    joined = machine("two", fleet="f").start()
    assert (joined.regions(), joined.camera().fps) == ([A], 7)


def test_the_first_releases_saved_changes_are_migrated(machine):
    alone = machine()
    table = {"privacy": [C], "cameras": gate(fps=3, privacy=[A])["cameras"] | {"old": {"source": "whip"}}}
    state, none = alone.flags["state_dir"], fingerprint(None)
    values = {"gate": {"privacy": [[B], fingerprint([A])], "fps": [9, fingerprint(2)], "steps": [5, none]}}
    values["yard"] = {"source": ["whip", none], "token": ["yard-token", none]}
    removed = {"old": fingerprint({"source": "whip"})}
    state.mkdir()
    path = state / f"changes-{own_name(alone.config(table))}.json"
    path.write_text(json.dumps({"version": 1, "values": values, "removed": removed}))
    orphan = {"version": 1, "values": {"yard": {"privacy": [[A], none]}}, "removed": {}}
    (state / "changes-000000000000.json").write_text(json.dumps(orphan))
    for _ in range(2):
        alone.start()
        assert (alone.fleet.names, alone.camera().fps, alone.camera().steps) == ({"gate", "yard"}, 3, 5)
        assert (alone.regions(), alone.regions("yard"), alone.camera("yard").bearer()) == ([B, C], [A, C], "yard-token")
    assert not path.exists()
    alone.fleet.edit("yard", lambda editor: editor.uncover(A))
    assert alone.start().regions("yard") == [C]


@pytest.mark.parametrize("fleet", [None, "f"])
@pytest.mark.parametrize("seed", range(6))
def test_only_an_act_that_names_a_region_uncovers_it(machine, redis, seed, fleet):
    """And every act that hides one does so."""
    chance, regions = random.Random(seed), [(n / 10, 0.0, n / 10 + 0.05, 0.1) for n in range(5)]
    one = machine(fleet=fleet)
    top, own, in_file, fps = set(), set(), True, 1

    def table():
        cameras = gate(privacy=sorted(map(list, own)), fps=fps)["cameras"] if in_file else {}
        return {"privacy": sorted(map(list, top)), "cameras": cameras | {"other": {"source": "whip"}}}

    one.start(table())
    editors = [one, machine("two", fleet=fleet).start()] if fleet else [one]
    hidden = set()
    for _ in range(120):
        region, editor, uncovered, covered = chance.choice(regions), chance.choice(editors), set(), set()
        act = chance.choice(["top", "own", "fps", "file", "draw", "erase", "list", "put", "delete", "restart", "flush"])
        editor.fleet.sync()
        if act in ("top", "own", "fps", "file"):
            if act == "top" or (act == "own" and in_file):
                listed = top if act == "top" else own
                (uncovered if region in listed else covered).add(region)
                listed ^= {region}
            in_file, fps = in_file ^ (act == "file"), fps % 3 + (act == "fps") or 1
            one.reload(table()) if chance.random() < 0.5 else one.start(table())
        elif act == "restart":
            editor.start()
        elif act == "flush":
            redis.client.flushall()
        elif act == "put":
            editor.fleet.edit("gate", lambda each: each.put({"source": "whip", "privacy": []}))
        elif "gate" not in editor.fleet.names:
            continue
        elif act == "delete":
            editor.fleet.edit("gate", Editor.remove)
        elif act == "draw":
            editor.fleet.edit("gate", lambda each, region=region: each.cover(region))
            covered.add(region)
        elif act == "erase" and region in editor.camera().privacy:
            editor.fleet.edit("gate", lambda each, region=region: each.uncover(region))
            uncovered.add(region)
        elif act == "list" and region not in editor.camera().privacy:
            editor.patch("gate", privacy=[region])
            covered.add(region)
        hidden = hidden - uncovered | covered
        for each in editors * 2:
            each.fleet.sync()
        for each in (each for each in editors if "gate" in each.fleet.names):
            assert hidden <= set(each.camera().privacy), act
            assert act != "erase" or not uncovered & set(each.camera().privacy)
            hidden = set(each.camera().privacy)


def test_a_state_folder_that_takes_nothing_refuses_the_change(machine):
    alone = machine().start(gate())
    os.replace(alone.flags["state_dir"], alone.path.parent / "moved")
    alone.flags["state_dir"].write_text("")
    with pytest.raises(Exception, match="cannot save the change"):
        alone.patch("gate", fps=9)
    assert alone.camera().fps == 2


@given(st.integers(0, 60), st.lists(st.integers(0, 30), min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_a_plan_is_within_capacity_whole_and_steady(count, capacities, chance):
    cameras = [f"c{n}" for n in range(count)]
    offers = {f"m{n}": Capacity(capacity) for n, capacity in enumerate(capacities)}
    shares = plan(cameras, offers, {}, lambda camera: True)
    placed = [camera for share in shares.values() for camera in share]
    assert len(placed) == len(set(placed)) == min(count, sum(capacities))
    assert all(len(shares[member]) <= offer.capacity for member, offer in offers.items())
    assert plan(cameras, offers, shares, lambda camera: True) == shares
    joined = plan(cameras, offers | {"new": Capacity(10)}, shares, lambda camera: True)
    assert all(set(joined[member]) <= set(shares[member]) for member in offers)
    assert plan(placed, offers | {"new": Capacity(10)}, shares, lambda camera: False)["new"] == []
    del offers[chance.choice(list(offers))]
    left = plan(cameras, offers, shares, lambda camera: True)
    assert all(set(left[member]) >= set(shares[member]) for member in offers)


def test_a_camera_goes_to_a_member_that_is_fit_for_it():
    offers = {"a": Capacity(1), "b": Capacity(1, {"file"})}
    assert plan(["file", "net"], offers, {"a": ["net"]}, lambda camera: True) == {"a": ["file"], "b": ["net"]}
