"""The pure parts of a watch: which steps are asked about, when alerts come, wording and schedules."""

from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.made import make_record
from stillskip.bench.evaluation import tally
from stillskip.config import Watch
from stillskip.config.fields import validate
from stillskip.errors import ConfigError, RequestRefused
from stillskip.llm import scoring
from stillskip.llm.choices import any_of, chosen
from stillskip.llm.recipes import RECIPES
from stillskip.records.record import Record
from stillskip.watch.alert_state import Alerter, AlertState, Observation
from stillskip.watch.steps import StepBuilder
from stillskip.watch.tracker import Tracker, track


def alerts(scores, **settings):
    alerter = Alerter("cam", "id", Watch(question="?", **settings), AlertState())
    notes = []
    for n, score in enumerate(scores):
        alerter.state = AlertState.parse(alerter.state.dump())  # as if another worker took every step
        notes.append(alerter.observe(Observation("", n / 2, n * 5 * 10**8, score)))
    return [(note["type"], note["pts"]) for note in notes if note]


@given(st.lists(st.floats(0, 1), max_size=60), st.integers(0, 10))
def test_alerts_alternate_and_keep_their_cool_down(scores, cooldown):
    events = [(kind, int(2 * pts)) for kind, pts in alerts(scores, cooldown=cooldown)]
    assert [kind for kind, _ in events] == (["raised", "cleared"] * 30)[: len(events)]
    assert all(scores[n] >= 0.7 if kind == "raised" else max(scores[n - 1 : n + 1]) < 0.5 for kind, n in events)
    raises = [n for _, n in events[::2]]
    assert all(gap / 2 >= cooldown for gap in np.diff(raises))
    assert bool(events) == any(score >= 0.7 for score in scores)


def test_a_least_duration_names_the_first_step_and_outlasts_one_low_one():
    scores = [0.9, 0.9, 0.1, 0.1, 0.1, 0.9, 0.9, 0.1, 0.9, 0.9, 0.1, 0.1]
    assert alerts(scores, **{"for": "2s"}) == [("raised", 2.5), ("cleared", 5.5)]
    assert alerts(scores, **{"for": "2.5s"}) == []


def watched(angles, is_yes, changed=None, thinned=(), **settings):
    """One cell's row turns by these angles. Returns the alerts, and the steps that were asked about."""
    rows = np.zeros((len(angles), 4, 3), np.float32)
    rows[:, 1:, 2], rows[:, 0, 0], rows[:, 0, 1] = 1, np.cos(angles), np.sin(angles)
    changed = changed or [1] * len(angles)
    made = make_record(0, grid=(len(angles), 2, 2), counts=[4] * len(angles), rows=rows.reshape(-1, 3), changed=changed)
    asked, made.meta["thinned"] = [], list(thinned)

    def read(pictures, questions):
        for picture in pictures:
            asked.append(picture.step)
            picture.readings = dict.fromkeys(questions, 0.97 if is_yes(picture.step) else 0.03)

    tracker = Tracker("cam", {"id": Watch(question="?", cooldown=0, **settings)}, {"id": AlertState()}, read)
    steps = StepBuilder(None).of_record(Record("1-0", made.hash, made.meta, made.rows))
    return [(note["type"], note["pts"]) for outcome in track(tracker, steps) for note in outcome.alerts], asked


def wandering(steps):
    """Every step is new, and none is far from the two before it."""
    return np.arange(steps) * 0.33


@pytest.mark.parametrize("first", range(20, 26))
def test_few_steps_are_asked_about_and_an_alert_still_names_its_first(first):
    notes, asked = watched(wandering(150), lambda step: step >= first)
    assert (notes, len(set(asked)) == len(asked) < 55) == ([("raised", first / 2)], True)


@pytest.mark.parametrize("at", range(20, 26))
def test_one_step_that_stands_out_is_found_in_the_midst_of_movement(at):
    angles = np.where(np.arange(60) % 2, 0.34, 0)
    angles[at] = -0.45
    assert watched(angles, lambda step: step == at)[0] == [("raised", at / 2), ("cleared", at / 2 + 1)]


def test_thinned_steps_are_not_taken_for_stops_and_a_short_absence_among_them_still_clears():
    angles, changed, thinned = np.arange(120) // 2 * 0.33, [1, 0] * 60, range(1, 120, 2)
    as_stops, declared = (watched(angles, lambda step: False, changed, each)[1] for each in ((), thinned))
    assert len(declared) < 0.7 * len(as_stops)
    notes, _ = watched(np.arange(12) // 2 * 1.5, lambda step: step != 6, changed[:12], thinned[:6])
    assert [kind for kind, _ in notes] == ["raised", "cleared", "raised"]


def test_rows_that_were_only_refreshed_cost_nothing():
    assert watched(np.arange(40) % 3 * 0.6, lambda step: False, changed=[4] + [0] * 39) == ([], [0])


def test_nothing_is_asked_outside_the_schedule_and_its_end_clears():
    # The steps begin on a Tuesday at 22:13:20.
    notes, asked = watched(np.arange(240) * 2.0, lambda step: True, schedule="Tue 22:14-22:15 UTC")
    assert (notes, min(asked), max(asked)) == ([("raised", 40), ("cleared", 100)], 80, 199)


@pytest.mark.parametrize(
    ("schedule", "moment", "on"),
    [
        ("Mon-Fri 22:00-06:00 Europe/London", "2026-06-06T04:59Z", True),  # Friday's night, on Saturday
        ("Mon-Fri 22:00-06:00 Europe/London", "2026-06-06T05:00Z", False),
        ("Mon-Fri 22:00-06:00 Europe/London", "2026-06-08T01:00Z", False),  # Sunday's
        ("22:00-06:00 Europe/London", "2026-03-29T04:59Z", True),  # the short night
        ("22:00-06:00 Europe/London", "2026-03-29T05:30Z", False),
        ("22:00-06:00 Europe/London", "2026-10-25T05:30Z", True),  # the long one
        ("1:00-1:30 America/New_York", "2026-11-01T05:15Z", True),  # the hour that comes twice
        ("1:00-1:30 America/New_York", "2026-11-01T05:45Z", False),
        ("1:00-1:30 America/New_York", "2026-11-01T06:15Z", True),
        ("weekdays 6pm to 8 am; Sat, Sun; asia/tokyo", "2026-06-06T03:00Z", True),
        ("Fri\u2013Mon, 9:30 - 24:00, UTC", "2026-06-07T23:59Z", True),
    ],
)
def test_schedules_follow_the_wall_clock(schedule, moment, on):
    assert Watch(question="?", schedule=schedule).is_on(int(datetime.fromisoformat(moment).timestamp()) * 10**9) == on


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"schedule": "22:00-06:00"}, "must end with the name of a time zone"),
        ({"schedule": "22:00-06:00 London"}, "did you mean Europe/London"),
        ({"schedule": "25:00-06:00 UTC"}, "25:00 is not a time of day"),
        ({"schedule": "Mo 1:00-2:00 UTC"}, "'mo' is not a day"),
        ({"for": "2d"}, "for must be from 0s to 1d"),
        ({"fro": "2s"}, "did you mean for"),
        ({"choices": ["a", "A"]}, "different answers"),
        ({"choices": [0, 1], "threshold": 0.5}, "no threshold"),
        ({"preset": "fire"}, "not both"),
        ({"preset": "ghost"}, "one of person"),
        ({"zone": "a.b"}, "a zone's name"),
    ],
)
def test_a_bad_watch_is_refused_with_the_cause(values, words):
    with pytest.raises(ConfigError, match=words):
        validate(Watch, {"question": "?"} | values)


@given(st.text("MonSatfri0123:;,- apmUTC/", max_size=30))
def test_any_schedule_is_read_or_refused(text):
    try:
        assert validate(Watch, {"question": "?", "schedule": f"{text} UTC"}).is_on(10**18) in (True, False)
    except ConfigError as error:
        assert str(error).startswith("schedule")


@pytest.mark.parametrize(
    ("answer", "choices", "value"),
    [
        (" Two.", "0 1 2 more", "2"),
        ("12", "0 1 2 more", "more"),
        ("None", "0 1 2 more", "0"),
        ("No one.", "0 1", "0"),
        ("7", "0 1", None),
        ("It is Closed.", "open closed", "closed"),
        ("Reopened", "open closed", None),
    ],
)
def test_an_answer_is_matched_to_a_choice(answer, choices, value):
    assert chosen(answer, choices.split()) == value


def test_deeds_and_counts_are_told_from_other_questions():
    deeds = ["Is there a person lying on a bed?", "Has a person fallen?", "Are people fighting?"]
    others = ["Is there a person?", "Is there a person in the building?", "Is anything burning?"]
    assert [scoring.is_about_an_action(question) for question in deeds + others] == [True] * 3 + [False] * 3
    asked = [any_of(each) for each in ("How many red cars are in the yard?", "how many people", "Which door?")]
    assert asked == ["Are there any red cars in this image?", "Are there any people in this image?", None]


def test_a_model_without_a_calibration_keeps_the_released_scale():
    assert scoring.log_odds({" Yes": -1, "yes": -1, " No": -1, "maybe": -0.5}) == pytest.approx(0.693, abs=1e-3)
    assert scoring.log_odds({"maybe": -0.1}) is None
    score = scoring._AT_ITS_WORD.score
    assert (score(1, 0, -9), score(1, 0, 0), score(4, 0, 0)) == pytest.approx((0.731, 0.119, 0.731), abs=1e-3)
    assert scoring.control_for("Any cats? Say yes or no.").endswith("image? Say yes or no.")


def test_eval_counts_events_false_alarms_and_delay():
    raised_and_cleared = [{"pts": pts} for pts in (3, 4, 11, 32, 50, 51, 70)]
    counted = tally(raised_and_cleared, [(10, 15), (30, 35), (40, 42)], [(49, 52)], tolerance_s=2)
    assert (counted.events, counted.delays_s, counted.false_alarms) == (3, [1, 0], 2)


@pytest.mark.parametrize("question", [*RECIPES, "Is there a goat in this image?"])
def test_an_answer_that_is_neither_yes_nor_no_is_refused_and_not_scored(question):
    class Babbling:
        prompter = SimpleNamespace(family=SimpleNamespace(name="smolvlm", hidden=960))

        def first_tokens(self, records, questions):
            return [{"The": -0.1, "A": -3.0}] * len(questions)

    with pytest.raises(RequestRefused, match="neither yes nor no"):
        scoring.scores(Babbling(), make_record(), [question])
