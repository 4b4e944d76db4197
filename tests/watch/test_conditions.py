"""`negate` and `all`, with `for`: live, in a replay, in `scores`, and as the API stores them."""

import pytest
from rig.basics import until
from rig.engine import scene
from rig.fleet import store
from rig.made import Writer
from rig.product import Console, cli, lines
from stillskip.config import Watch, load, validate
from stillskip.config.watch import PRESETS
from stillskip.errors import ConfigError
from stillskip.watch.alert_state import digest, watch_id


def look(door, person):
    return (door,) * 32 + (person,) * 32


SHUT, OPEN, ATTENDED = [look(-1, -1)] * 4, [look(1, -1)] * 4, [look(1, 1)] * 4
DOOR = {"name": "open", "question": "Is the door open?", "armed": False}
NOBODY = {"name": "nobody", "question": "Is anybody there?", "negate": True, "armed": False}


@pytest.fixture(autouse=True)
def _by_the_question(engine):
    engine.probability = lambda row, text: 0.97 if row[0 if "door" in text else -1] > 0 else 0.03


def seconds(site, alerts):
    kinds = ("raised", "cleared")
    return [(each["type"], (each["time_ns"] - site.start_ns) / 1e9) for each in alerts if each["type"] in kinds]


@pytest.mark.parametrize(
    "watches",
    [
        [{"question": "Is the door open?", "all": ["nobody"], "for": 3}, NOBODY],
        [{"all": ["open", "nobody"], "for": 3}, DOOR, NOBODY],
        [{"preset": "door_open", "all": [{"preset": "person", "negate": True}], "for": 3}],
        [{"question": "The door is open and nobody is there, for three seconds"}],
    ],
    ids=["named", "only named", "written out", "one sentence"],
)
def test_the_door_is_open_and_nobody_is_there_for_a_while(site, reader, env, watches):
    site.store_camera(watch=[watches[0] | {"name": "door"}, *watches[1:]])
    site.play(SHUT).start().settle(reader)
    site.play(OPEN, ATTENDED, ATTENDED, OPEN, OPEN, OPEN, SHUT).settle(reader)
    assert seconds(site, reader.alerts("cam")) == [("raised", 8), ("cleared", 14.5)]
    assert reader.alerts("cam")[0]["looks_for"].startswith("Is the door open? and not: Is there a person")
    what_if = cli(
        "scores", "cam", "door", "--for", "3s", "--fleet", "f", "--json", env=env | {"STILLSKIP_FLEET_KEY": "k" * 20}
    )
    assert seconds(site, lines(what_if)) == [("raised", 8), ("cleared", 14.5)]


def test_nobody_at_the_desk_and_its_opposite_keep_their_scores_apart(site, reader, env):
    site.store({"question": "nobody at the desk for four seconds"}).play(ATTENDED).start().settle(reader)
    site.play(SHUT, ATTENDED, SHUT, SHUT, SHUT, ATTENDED).settle(reader)
    assert seconds(site, reader.alerts("cam")) == [("raised", 6), ("cleared", 12.5)]
    for flags in ([], ["--negate"]):
        lines(cli("watch", "cam", "--preset", "person", *flags, "--replay", "--json", env=env))
    plain, negated = (reader.scores("cam", PRESETS["person"], negate=negate) for negate in (False, True))
    assert (
        [span.reading > 0.7 for span in plain]
        == [span.reading < 0.49 for span in negated]
        == [True, False] * 2 + [True]
    )


def test_a_black_picture_does_not_say_that_nobody_is_there(site, reader):
    site.store({"negate": True}).play(ATTENDED).start().settle(reader)
    site.play(SHUT, blind=["black"] * 4).play(SHUT).settle(reader)
    assert seconds(site, reader.alerts("cam")) == [("raised", 4)]


def test_a_condition_in_another_zone_waits_for_that_zone(own, site, reader, redis, tiny, tmp_path):
    watches = [{"name": "door", "question": "Is the door open?", "all": ["nobody"]}, NOBODY | {"zone": "desk"}]
    site.store_camera(watch=watches, zones={"desk": [0, 0, 0.5, 0.5]})
    desk = own(Writer(redis.url, tmp_path / "desk", "cam.desk"))

    def play_desk(seq, signs):
        desk.put(scene(tiny(), seq, signs, name="cam.desk", start_ns=site.start_ns))

    play_desk(0, SHUT)
    site.play(SHUT).start().settle(reader)
    site.play(OPEN, OPEN)  # the whole picture shows nobody, and the zone's record is yet to come
    until(lambda: site.watched(reader)[-1][0] == "pending")
    play_desk(1, ATTENDED)
    play_desk(2, SHUT)
    site.settle(reader)
    assert seconds(site, reader.alerts("cam")) == [("raised", 4)]


def test_a_zone_without_video_is_told_and_not_taken_for_empty(site, reader, monkeypatch):
    monkeypatch.setattr("stillskip.watch.scores.other_zones._WAIT_S", 0.2)
    nobody = {"preset": "person", "negate": True, "zone": "desk"}
    site.store_camera(
        watch=[{"name": "door", "question": "Is the door open?", "all": [nobody]}], zones={"desk": [0, 0, 0.5, 0.5]}
    )
    site.play(SHUT).start().settle(reader).play(OPEN, SHUT).settle(reader)
    assert seconds(site, reader.alerts("cam")) == []
    assert ("unwatched", "other_zone", 2, 4) in site.watched(reader)


@pytest.mark.parametrize(
    ("watch", "cause"),
    [
        (
            '{question = "?", all = ["nobdy"]}',
            "all names 'nobdy', which is no yes/no watch of its camera; there are: fire",
        ),
        ('{question = "?", all = "fire"}', "must be a list"),
        ('{question = "?", all = [{questoin = "?"}]}', "question is required"),
        ('{question = "?", all = [{question = "?", zone = "desk"}]}', "names the zone desk"),
        ('{question = "?", negate = true, choices = ["a", "b"]}', "not with choices"),
        ('{all = ["fire"], negate = true}', "need a question"),
        (f'{{question = "?", all = {["fire"] * 9}}}', "limited to 8 conditions"),
    ],
)
def test_conditions_that_cannot_work_are_refused(tmp_path, watch, cause):
    (tmp_path / "a.toml").write_text(f'[cameras.cam]\nsource = "whip"\nwatch = [{watch}, {{preset = "fire"}}]\n')
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path / "a.toml", {}).cameras()


def test_a_watch_keeps_the_identity_that_it_was_released_with():
    watch = {"question": "Is anyone there?"}
    assert watch_id(validate(Watch, watch | {"looks_for": "person"})) == digest("Is anyone there?", None)
    assert watch_id(validate(Watch, watch | {"negate": True})) != digest("Is anyone there?", None)


def test_the_api_stores_what_it_understood_and_lets_it_be_changed(own, tmp_path, redis):
    old = {"name": "old", "question": "Who is that?"}
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip", "watch": [old]}}})
    console = own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20))
    path = "/api/cameras/gate/watches"

    def meaning(method, suffix, body):
        status, watch, _ = console.http(method, path + suffix, body)
        assert status < 300, watch
        return watch["looks_for"], watch["negate"], len(watch["all"])

    assert meaning("POST", "", {"name": "a", "question": "Ist niemand da?"}) == (PRESETS["person"], True, 0)
    assert meaning("PATCH", "/a", {"cooldown": 5}) == (PRESETS["person"], True, 0)
    assert meaning("PUT", "/a", console.get(f"{path}/a")) == (PRESETS["person"], True, 0)
    assert meaning("PATCH", "/a", {"looks_for": "Is there a chair?"}) == ("Is there a chair?", True, 0)
    assert meaning("PATCH", "/a", {"looks_for": None}) == (PRESETS["person"], True, 0)
    assert meaning("PATCH", "/a", {"question": "The door is open and nobody is there"}) == (
        PRESETS["door_open"],
        False,
        1,
    )
    reworded = console.get(f"{path}/a") | {"question": "Did the postman leave something?"}
    assert meaning("PUT", "/a", reworded) == (PRESETS["parcel"], False, 0)
    assert meaning("PATCH", "/a", {"preset": "fire"}) == (None, False, 0)

    status, refusal, _ = console.http("POST", path, {"question": "Is that my husband?"})
    assert (status, "cannot tell people apart" in refusal["error"]) == (400, True)
    assert meaning("POST", "", {"question": "Is that my husband?", "looks_for": "person"})[0] == PRESETS["person"]
    assert meaning("PUT", "/old", console.get(f"{path}/old")) == meaning("POST", "/old/disarm", {}) == (None, False, 0)

    assert meaning("PATCH", "/a", {"all": ["old"]})[2] == 1
    status, refusal, _ = console.http("DELETE", f"{path}/old")
    assert (status, "all names 'old'" in refusal["error"]) == (400, True)
    listed = console.http("PATCH", "/api/cameras/gate", {"watch": [{"question": "Is the room empty?"}]})[1]["watch"]
    assert [(each["looks_for"], each["negate"]) for each in listed] == [(PRESETS["person"], True)]


def test_a_question_that_a_small_model_cannot_judge_is_refused_or_told(site, reader, env, hook):
    small = {"family": "smolvlm", "hidden": 960}
    site.settings["offline_after"] = 1
    site.store({"question": "Who is that?", "webhook": hook.url}).play(SHUT, **small).start().play(SHUT, **small)
    (notice,) = until(lambda: [each for each in hook.notices if each.get("cause") == "question"])
    assert "cannot tell people apart" in notice["reason"]
    result = cli("watch", "cam", "Who is that?", "--replay", env=env)
    assert (result.returncode, "cannot tell people apart" in result.stderr) == (2, True)
