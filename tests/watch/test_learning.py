"""Marks, and what a watch learns from them."""

import base64
import itertools
import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.product import Console, cli, lines
from rig.site import scoring
from rig.watching import QUESTION
from stillskip.config import RAISE_AT, Watch
from stillskip.incidents import Scene
from stillskip.incidents.marks import Mark
from stillskip.records import Span
from stillskip.records.scores import newest_readings
from stillskip.watch.learning.fitting import Figures, before_and_after, fitted_threshold, lowest_threshold
from stillskip.watch.scores.criteria import criteria_of
from stillskip.watch.scores.scorer import is_known_to_be_wrong

KEY = {"STILLSKIP_FLEET_KEY": "k" * 20}
SCORES = st.floats(0.001, 0.999)
PERSON = criteria_of(None, Watch(preset="person"))
LOOKS = np.random.default_rng(0).integers(-127, 127, (8, 128)).astype(np.int8)


def scene_of(*cells):
    return Scene("r", LOOKS[list(cells)])


def mark(is_event, score, *cells):
    scene = base64.b64encode(scene_of(*cells).dump()).decode() if cells else None
    return Mark("id", is_event, QUESTION, None, score, 0, "me", scene=scene)


@given(st.lists(st.tuples(st.booleans(), SCORES), max_size=12), SCORES, SCORES)
def test_a_fit_is_never_worse_and_never_passes_the_default(marked, given_threshold, lowest):
    marks = list(itertools.starmap(mark, marked))
    fitted = fitted_threshold(marks, given_threshold, lowest)

    def right_at(threshold):
        kinds = (
            [(each.score >= threshold) == kind for each in marks if each.is_event == kind] for kind in (True, False)
        )
        return sum(np.mean(own) for own in kinds if own)

    assert min(lowest, given_threshold) - 1e-4 <= fitted <= max(given_threshold, RAISE_AT)
    assert fitted == given_threshold or right_at(fitted) > right_at(given_threshold)


@given(st.lists(st.tuples(SCORES, st.integers(0, 6), st.integers(0, 6)), max_size=12), SCORES, st.integers(0, 6))
def test_no_marks_hide_a_frame_with_anything_new(wrong, score, known):
    assert not is_known_to_be_wrong(PERSON, [mark(False, *each) for each in wrong], scene_of(known, 7), score)


def test_wrong_marks_add_up_and_give_way_to_a_surer_score_or_a_true_mark():
    marks = [mark(False, 0.75, 0, 1), mark(False, 0.72, 2, 3)]
    assert [is_known_to_be_wrong(PERSON, marks, scene_of(0, 3), score) for score in (0.7, 0.9, 0.97)] == [
        True,
        True,
        False,
    ]
    assert not is_known_to_be_wrong(PERSON, marks, scene_of(1, 0), 0.7)
    assert not is_known_to_be_wrong(PERSON, [*marks, mark(True, None, 0, 3)], scene_of(0, 3), 0.7)
    assert not is_known_to_be_wrong(PERSON, marks, Scene("another model", LOOKS[[0, 1]]), 0.7)


@pytest.mark.parametrize("watch", [{"preset": "person", "negate": True}, {"question": "Is the shelf empty?"}])
def test_the_empty_parts_of_wrong_marks_do_not_hide_an_absence(watch):
    criteria, marks = criteria_of(None, Watch(**watch)), [mark(False, 0.8, 5, 1), mark(False, 0.8, 0, 6)]
    assert [is_known_to_be_wrong(criteria, marks, scene_of(*each), 0.8) for each in ((0, 1), (5, 1))] == [False, True]


def test_a_wrong_mark_hides_nothing_that_depends_on_another_zone():
    criteria = criteria_of(None, Watch(preset="door_open", zone="door", all=[{"preset": "person", "zone": "desk"}]))
    assert not is_known_to_be_wrong(criteria, [mark(False, 0.8, 0, 1)], scene_of(0, 1), 0.8)


def test_figures_are_of_marks_that_were_left_out():
    assert before_and_after(PERSON, [mark(True, 0.9), mark(True, 0.3)], 0.01) == (Figures(1, 0.5), Figures(1, 0.5))
    marks = [mark(True, 0.9), mark(True, 0.3), mark(True, 0.35), mark(False, 0.8, 0), mark(False, 0.8, 0)]
    assert before_and_after(PERSON, marks, 0.01) == (Figures(0.33, 0.33), Figures(1, 1))


def test_a_missed_moment_that_scores_like_the_empty_scene_does_not_make_it_raise_for_ever():
    lowest = lowest_threshold([Span(0, 0, 0, 100, 0.1, ""), Span(0, 0, 0, 10, 0.9, "")])
    assert fitted_threshold([mark(True, 0.1)], RAISE_AT, lowest) == RAISE_AT
    assert lowest <= fitted_threshold([mark(True, 0.1), mark(True, 0.3)], RAISE_AT, lowest) < 0.3


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 12)), max_size=8))
def test_of_each_step_the_last_reading_stays(written):
    half_s, expected, spans = 5 * 10**8, {}, []
    for number, (first, steps) in enumerate(written):
        spans.append(Span(first * half_s, (first + steps - 1) * half_s, first / 2, steps, float(number), ""))
        expected |= dict.fromkeys(range(first, first + steps), number)
    found = [(span.pts * 2 + step, span.reading) for span in newest_readings(spans) for step in range(span.steps)]
    assert found == sorted(expected.items())


EMPTY = scoring(0.03, 0)


def test_a_watch_learns_from_marks_everything_agrees_and_it_can_be_put_back(
    own, site, reader, engine, env, tiny, tmp_path
):
    engine.probability = lambda row, text: row[0]
    console = own(Console(tmp_path, "serve", redis=site.settings["redis"], fleet="f", fleet_key="k" * 20))
    site.store({}).play(EMPTY).start().settle(reader)

    def run(*arguments):
        return lines(cli(*arguments, "--fleet", "f", "--json", env=env | KEY))

    def is_raised(probability, look):
        before = len(site.incidents())
        site.play(scoring(probability, look), EMPTY).settle(reader)
        raised = [each for each in reader.alerts("cam") if each["type"] == "raised"]
        until(lambda: len(site.incidents()) == len(raised))
        return len(raised) > before

    def raised_at(alerts):
        return [(each["time_ns"] - site.start_ns) / 1e9 for each in alerts if each["type"] == "raised"]

    assert "has no marks" in cli("tune", "cam/door", "--fleet", "f", env=env | KEY).stderr
    assert [is_raised(*each) for each in ((0.97, 1), (0.85, 2), (0.45, 3), (0.5, 4))] == [True, True, False, False]
    right, wrong = site.incidents()
    assert run("incidents", "--right", right.id)[0]["state"] == "right"
    assert console.http("POST", f"/api/incidents/{wrong.id}/wrong")[1]["state"] == "wrong"
    moment = datetime.fromtimestamp(site.start_ns / 1e9 + 9, UTC).isoformat()  # a second early
    (missed,) = run("incidents", "--missed", "cam/door", moment)
    assert (missed["time_ns"] - site.start_ns, missed["score"]) == (10 * 10**9, pytest.approx(0.45, abs=0.01))
    watch = "/api/cameras/cam/watches/door"
    assert console.http("POST", f"{watch}/missed", {"time_ns": site.start_ns + 15 * 10**9})[0] == 201
    assert console.http("POST", f"{watch}/missed", {"time_ns": 5})[0] == 404
    assert sorted(each["verdict"] for each in console.get("/api/marks")) == ["missed", "missed", "right", "wrong"]

    (tuning,) = run("tune", "cam/door")
    assert (tuning["before"], tuning["after"]) == ({"precision": 0.5, "recall": 0.33}, {"precision": 0.75, "recall": 1})
    assert 0.1 < tuning["learned"] == console.get(f"{watch}/tuning")["learned"] < 0.45
    # A faint event, the wrong scene again, and a new kind of event that scores less than that did.
    assert [is_raised(*each) for each in ((0.4, 5), (0.85, 2), (0.75, 6))] == [True, False, True]

    as_learned = [2, 10, 14, 18, 26]
    tried = {"question": QUESTION, "since_ns": site.start_ns, "until_ns": site.time_ns()}
    assert json.loads(console.http("POST", "/api/cameras/cam/try", tried)[1].splitlines()[-1])["type"] == "end"
    assert raised_at(run("scores", "cam", "door", "--cooldown", 0)) == as_learned
    assert raised_at(run("watch", "cam", QUESTION, "--cooldown", 0, "--replay")) == as_learned

    (exported,) = run("tune", "cam/door", "--export", tmp_path / "marks")
    engine.probability = lambda row, text: 0.97
    *stills, _, total = lines(cli("eval", exported["file"], "--model", tiny(), "--json", env=env))
    assert (len(stills), total["found"], total["events"], total["false_alarms"]) == (4, 3, 3, 1)

    engine.probability = lambda row, text: row[0]
    assert console.http("DELETE", f"{watch}/tuning")[1]["learned"] is None
    run("incidents", "--undo", wrong.id)
    assert [is_raised(*each) for each in ((0.4, 5), (0.85, 2))] == [False, True]
    assert run("tune", "cam/door")[0]["learned"] < 0.45
    site.patch(threshold=0.65)  # by hand, which overrules what it has learned
    assert not is_raised(0.4, 7)
    assert "has no watch dor; there are: door" in cli("tune", "cam/dor", "--fleet", "f", env=env | KEY).stderr
