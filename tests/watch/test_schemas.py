"""A watch with a schema: when its answer has changed, where that goes, and its sums by the hour."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.product import Console, cli, lines
from rig.schemas import PEOPLE
from rig.site import EMPTY, THERE, VISIT
from stillskip.config import Watch, validate
from stillskip.records import Span
from stillskip.records.scores import JsonAnswer
from stillskip.watch.alert_state import Alerter, AlertState, Observation, alerts_of
from stillskip.watch.json_answers import held
from stillskip.watch.scores.hourly import hourly

WATCH = validate(Watch, {"schema": PEOPLE})
STEP_NS, HOUR_NS = 5 * 10**8, 3600 * 10**9


def spans(answers, start_ns=0):
    """One for each step, of a person and a count."""
    texts = [json.dumps({"person": person, "people": people}) for person, people in answers]
    return [Span(at := start_ns + n * STEP_NS, at, n / 2, 1, text, "") for n, text in enumerate(texts)]


def changes(answers):
    return [(alert["pts"], *alert["answer"].values()) for alert in alerts_of("cam", WATCH, spans(answers))]


def test_a_brief_event_is_reported_and_a_flicker_is_not():
    nobody, one, two = (False, 0), (True, 1), (True, 2)
    assert changes([nobody, nobody, one, nobody, nobody]) == [(0, *nobody), (1, *one), (1.5, *nobody)]
    assert changes([one, one, two, one, nobody, one]) == [(0, *one)]


def test_a_field_that_never_settles_hides_no_other():
    answers = [(True, 1), (True, 1), *((False, 2 + n) for n in range(4))]
    assert changes(answers) == [(0, True, 1), (1, False, 2)]


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.6, 0.9]), st.integers(0, 2)), max_size=30))
def test_a_yes_no_field_rises_whenever_a_watch_would_raise(steps):
    plain = Alerter("cam", "", validate(Watch, {"preset": "person", "cooldown": 0}), AlertState())
    structured = Alerter("cam", "", WATCH, AlertState())
    for number, (score, people) in enumerate(steps):
        answer = JsonAnswer.of({"person": score > 0.7, "people": people}, [("person",)] * (score == 0.6))
        plain.observe(Observation("", 0, number * STEP_NS, score))
        structured.observe(Observation("", 0, number * STEP_NS, held(answer, structured.state.value)))
        is_true = json.loads(structured.state.value or "{}").get("person", False)
        assert is_true or score < 0.7
        assert not is_true or plain.state.raised


@pytest.fixture
def india(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_answers_are_summed_by_the_local_hour_and_only_while_watched(india):
    nobody, one, three = [(False, 0)] * 4, [(True, 1)] * 4, [(True, 3)] * 4
    on_the_hour = HOUR_NS // 2
    early, late = (
        spans(nobody + one + three + nobody + one, on_the_hour - 10 * STEP_NS),
        spans(one, on_the_hour + 2 * HOUR_NS),
    )
    before, after, last = hourly(WATCH, early + late)
    assert [(each.since_ns - on_the_hour) / HOUR_NS for each in (before, after, last)] == [-1, 0, 2]
    assert (before.watched_s, after.watched_s, last.watched_s) == (5, 5, 2)
    assert before.fields == {"person": {"times": 1, "seconds": 3}, "people": {"sum": 3, "mean": 1, "min": 0, "max": 3}}
    assert after.fields == {"person": {"times": 1, "seconds": 3}, "people": {"sum": 1, "mean": 1, "min": 0, "max": 3}}
    assert last.fields["person"] == {"times": 0, "seconds": 2}


def test_other_watches_are_summed_too():
    readings = [Span(n * 2 * 10**9, n * 2 * 10**9 + 3 * STEP_NS, 0, 4, each, "") for n, each in enumerate("aba")]
    (hour,) = hourly(validate(Watch, {"question": "Which?", "choices": ["a", "b"]}), readings)
    assert hour.fields == {"answer": {"a": {"times": 2, "seconds": 4}, "b": {"times": 1, "seconds": 2}}}
    scores = [Span(each.time_ns, each.until_ns, 0, 4, 0.9 * (each.reading == "b"), "") for each in readings]
    assert hourly(validate(Watch, {"preset": "person"}), scores)[0].fields["raised"]["times"] == 1


def test_a_stored_watch_sends_its_answers_and_keeps_them(site, engine, reader, hook, own, tmp_path):
    schema = PEOPLE | {"properties": PEOPLE["properties"] | {"note": {"enum": [None, "x"]}}}
    engine.words = lambda parts: [json.dumps({"person": bool(there := parts[0][0, 0] > 0), "people": 2 * int(there)})]
    site.store({"schema": json.dumps(schema), "webhook": hook.url}).start()
    site.play(EMPTY, VISIT, EMPTY, THERE, EMPTY).settle(reader)
    alerts = until(lambda: len(hook.taken) == 5 and hook.taken)
    assert [(each["type"], each["answer"]["people"]) for each in alerts] == [("changed", n) for n in (0, 2, 0, 2, 0)]
    assert [json.loads(each["previous"]) for each in alerts[1:]] == [each["answer"] for each in alerts[:-1]]

    env = {f"STILLSKIP_{name.upper()}": site.settings[name] for name in ("redis", "fleet", "fleet_key")}
    hours = lines(cli("scores", "cam", "door", "--by-hour", "--json", env=env))
    assert sum(each["fields"]["people"]["sum"] for each in hours) == 4
    assert sum(each["fields"]["person"]["seconds"] for each in hours) == 3
    console = own(Console(tmp_path, "serve", **{name: site.settings[name] for name in ("redis", "fleet", "fleet_key")}))
    assert console.get("/api/cameras/cam/watches/door/hours") == [
        {k: v for k, v in each.items() if k != "camera"} for each in hours
    ]
    assert console.get("/api/cameras/cam/watches/door")["schema"] == schema
    status, refusal, _ = console.http(
        "PATCH",
        "/api/cameras/cam/watches/door",
        {"schema": {"properties": {"a": {"type": "string", "description": "Who is it?"}}}},
    )
    assert (status, "the field 'a'" in refusal["error"]) == (400, True)
    (exported := tmp_path / "again.toml").write_text(cli("fleet", "--toml", "--secrets", env=env).stdout)
    assert cli("apply", exported, env=env).returncode == 0
    assert console.get("/api/cameras/cam/watches/door")["schema"] == schema
