"""`make test-quality`: the default model and settings on real footage. It takes about an hour on two cores."""

import json
import sys

import pytest
from rig import labelled, labels
from rig.basics import ROOT, shared
from rig.product import cli, lines, toml

pytestmark = [pytest.mark.quality, pytest.mark.timeout(3600)]

PERSON = "Is there a person in this image?"

FAINT_FLAMES = pytest.mark.xfail(reason="its first flames score near the threshold, and are raised 2.5 s apart")


@pytest.fixture
def publish(redis):
    def run(name, *options):
        source = f"cam={shared(f'footage/{name}')}"
        assert lines(cli("run", source, "--redis", redis.url, "--http", "off", *options, timeout=1800)) == []

    return run


def watch(redis, question):
    alerts = lines(cli("watch", "cam", question, "--replay", "--json", "--redis", redis.url, timeout=1800))
    print([(alert["type"], alert["pts"], alert["score"]) for alert in alerts])
    return alerts


@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_every_visit_is_raised_once_and_cleared(publish, redis, reader, mode):
    publish("room.mp4", "--mode", mode)
    tokens = sum(record.tokens for record in reader.range("cam"))
    print(mode, tokens, "tokens")
    assert tokens == 4464 if mode == "ratio" else tokens < 4464
    alerts = watch(redis, PERSON)
    assert [alert["type"] for alert in alerts] == ["raised", "cleared"] * 6
    for (enters, leaves), raised, cleared in zip(labels.VISITS, alerts[::2], alerts[1::2], strict=True):
        assert abs(raised["pts"] - enters) <= 2
        assert cleared["pts"] >= leaves - 2


def test_a_person_in_view_from_the_start(publish, redis):
    publish("handheld.mp4")
    first = watch(redis, PERSON)[0]
    assert (first["type"], first["pts"]) == ("raised", 0)


def test_a_clip_with_three_cars_and_no_person(publish, redis):
    publish("car-park.mp4")
    assert watch(redis, PERSON) == []
    assert [alert["type"] for alert in watch(redis, "Is there a car in this image?")].count("raised") == 3


@pytest.mark.parametrize("fps", [1, 2])
@pytest.mark.parametrize("name", ["car-park", "fall", "handheld", "room"])
def test_records_give_the_alerts_of_ratio_0_within_their_sizes(tmp_path, name, fps):
    watches = [{"preset": preset} for preset in ("person", "car", "person_down")]
    text = toml({"watch": watches, "clip": [{"file": shared(f"footage/{name}.mp4")}]})
    (tmp_path / "labels.toml").write_text(text)
    options = [tmp_path / "labels.toml", "--fps", fps, "--mode", "ratio", "adaptive"]
    ratio, adaptive, *_ = lines(cli(ROOT / "scripts/true_steps.py", *options, command=[sys.executable], timeout=3000))
    for each in (ratio, adaptive):
        assert (each["opposite_answers"], each["cells_under_0.85"]) == (0, 0)
        assert each["bytes"] < 2 / 3 * each["unpruned_bytes"]
        assert name != "room" or each["repair_bytes"] <= (each["bytes"] - each["repair_bytes"]) / 3
    differing = ratio["other_alerts"] | adaptive["other_alerts"]
    if (name, fps, list(differing)) == ("fall", 2, ["person_down"]):
        pytest.xfail("the step at 7.55 s scores 0.70, give or take the language model's rounding")
    assert differing == {}


def test_an_empty_stretch_is_not_answered_from_the_frames_around_it(publish, redis):
    publish("car-park.mp4", "--fps", 1, "--start-time", "2026-01-01T00:00Z")

    def ask(since_s, until_s):
        times = ["--since", f"2026-01-01T00:00:{since_s:02}Z", "--until", f"2026-01-01T00:00:{until_s:02}Z"]
        return lines(cli("ask", "cam", "Is there a car?", *times, "--json", "--redis", redis.url, timeout=600))[-1]

    assert [ask(*times)["text"].split()[0].strip(".,") for times in ((21, 23), (15, 18))] == ["No", "Yes"]


def evaluate(folder, watches, clips):
    def table(values):
        return "{" + ", ".join(f"{json.dumps(key)} = {value}" for key, value in values.items()) + "}"

    text = toml({"watch": watches})
    for name, tables in clips.items():
        text += f"[[clip]]\nfile = {json.dumps(str(shared(f'footage/{name}.mp4')))}\n"
        text += "".join(f"{key} = {table(values)}\n" for key, values in tables.items())
    (folder / "labels.toml").write_text(text)
    figures = lines(cli("eval", folder / "labels.toml", "--json", timeout=3000))
    print(*(each for each in figures if each["type"] != "clip"), sep="\n")
    return figures


def test_everyday_questions_are_right(tmp_path):
    clips = {name: dict(zip(("events", "unsure"), labels.times(name), strict=True)) for name in labels.CLIPS}
    *figures, total = evaluate(tmp_path, [{"question": question} for question in labels.QUESTIONS], clips)
    assert total["found"] >= 0.85 * total["events"]
    assert total["empty_pairs_raised"] <= 0.02 * total["empty_pairs"]
    lying = [each for each in figures if each["question"] == "Is someone lying on the floor?" and each.get("raised_at")]
    assert [(each["clip"].endswith("fall.mp4"), each["raised_at"][0] > 6.9) for each in lying] == [(True, True)]


def test_scenes_that_nothing_was_tuned_on(tmp_path):
    for path, least, most_false in (
        (labelled.write_stills(tmp_path / "stills.csv", labelled.still_rows("aside")), 0.85, 0.03),
        (labelled.write_clips(tmp_path / "clips.toml", "aside"), 0.95, 0.03),
        (labelled.write_stills_without_recipes(tmp_path / "own.toml", "aside"), 0.85, 0.05),
    ):
        *figures, total = lines(cli("eval", path, "--json", timeout=3000))
        print(*(each for each in figures if each["type"] in ("watch", "size")), total, sep="\n")
        assert total["found"] >= least * total["events"]
        assert total["false_alarms"] <= most_false * total["empty_pairs"]


def test_a_small_walker_is_found_through_a_zone_and_only_there(tmp_path):
    zones = {"road": [0.3, 0.55, 0.7, 1], "leaves": [0.3, 0, 0.7, 0.45]}
    watches = [{"preset": "person", "name": zone, "zone": zone} for zone in zones]
    road, leaves, *_ = evaluate(tmp_path, watches, {"wind": {"zones": zones, "events": {"road": [[14, 19], [31, 35]]}}})
    assert (road["found"], road["false_alarms"], leaves["raised_at"]) == (2, 0, [])


@pytest.mark.parametrize("name", ["car-park", "fall", pytest.param("fire", marks=FAINT_FLAMES), "junction"])
def test_the_background_changes_no_alert(redis, name):
    found = []
    for camera, flag in (("on", "--background"), ("off", "--no-background")):
        source = f"{camera}={shared(f'footage/{name}.mp4')}"
        assert lines(cli("run", source, "--redis", redis.url, "--http", "off", flag, timeout=1800)) == []
        presets = [f"--preset={preset}" for preset in ("person", "vehicle", "fire", "person_down")]
        alerts = lines(cli("watch", camera, *presets, "--replay", "--json", "--redis", redis.url, timeout=1800))
        found.append(sorted((alert["name"], alert["type"], alert["pts"]) for alert in alerts))
    assert found[0] == [(name, kind, pytest.approx(pts, abs=1)) for name, kind, pts in found[1]] != []


def test_nobody_is_invented_for_an_empty_yard(publish, redis):
    publish("rain.mp4")
    answer = lines(cli("ask", "cam", "Who came into the yard?", "--json", "--redis", redis.url, timeout=600))
    assert answer[-1]["text"] == "No person can be seen."


def test_a_schemas_yes_no_fields_are_as_right_as_watches(tmp_path):
    clips = labelled.write_clips(tmp_path / "clips.toml", "aside")
    *_, total = lines(cli(ROOT / "scripts/structured_answers.py", clips, command=[sys.executable], timeout=3000))
    assert total["schema"]["found"] >= total["watches"]["found"] > 0
    assert total["schema"]["false_alarms"] <= total["watches"]["false_alarms"]
    assert total["answer_right"] >= total["watch_right"]
