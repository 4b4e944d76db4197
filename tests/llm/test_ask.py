"""`ask` as a process, and what keeps it and captions from inventing."""

import json
import time
from types import SimpleNamespace

import numpy as np
import pytest
from rig.engine import REFUSED_LATE, StandIn, overfull_scene, scene
from rig.made import make_record, no_masks, repaired
from rig.product import cli, lines
from rig.servers import Web
from rig.watching import QUESTION, START, VISITS
from stillskip.config import load
from stillskip.llm.ask import RangeQuestion, View
from stillskip.llm.backends.routing import Backends
from stillskip.llm.captions import extended
from stillskip.llm.clip_choice import Candidate, choose
from stillskip.llm.facts import Sighting, in_words
from stillskip.llm.grounding import checked, true_frames
from stillskip.models.prompt import Prompter
from stillskip.records import Geometry
from stillskip.records.events import Offline, Online
from stillskip.records.frames import key_frames, steps_within


def test_ask_spends_its_budget_on_change_and_tells_of_outages(writer, visits, tiny, env, engine):
    writer.outbox.announce(Online(START, 1, "h264", 64, 64))
    writer.put(*visits[:4])
    writer.outbox.announce(Offline(START + 8 * 10**9, "cable"))
    writer.outbox.announce(Online(START + 9 * 10**9, 1, "h264", 64, 64))
    writer.put(*(scene(tiny(), seq, VISITS[seq], start_ns=START + 10**9) for seq in range(4, 8)))
    result = cli("ask", "cam", QUESTION, "--budget", 16, env=env | {"TZ": "UTC"})
    assert result.stdout.splitlines() == [
        "[2023-11-14 22:13:28 to 22:13:29] notice: The camera was offline (cable).",
        "[2023-11-14 22:13:20 to 22:13:36] notice: Looking at 2 of 3 clips with change. "
        "A shorter range leaves out fewer.",
        "[2023-11-14 22:13:20 to 22:13:25] answer: Nobody is there.",
    ], result.stderr
    assert [len(part) for part in engine.requests[0][0]] == [4] * 4  # empty steps are text alone
    assert "Nothing was recorded" in cli("ask", "cam", QUESTION, "--until", "2023-11-14T22:00Z", env=env).stdout
    assert "Some video was lost (overdue)" in cli("ask", "cam", QUESTION, "--last", "30s", env=env).stdout
    assert "nothing is stored for camera other" in cli("ask", "other", QUESTION, env=env).stderr


def test_a_long_range_is_summarised_in_stages(writer, tiny, env, engine):
    writer.put(*(scene(tiny(), seq, [1, -1] * 50, start_ns=time.time_ns() - 3600 * 10**9) for seq in range(14)))
    answer = lines(cli("ask", "cam", QUESTION, "--budget", 10000, "--json", env=env))
    assert [each["type"] for each in answer] == ["note"] * 14 + ["answer"]
    assert [text.count("\n- At ") for parts, text in engine.requests if not parts] == [12, 2, 2]


@pytest.mark.parametrize(
    ("since", "until", "shown"),
    [
        ("20", "20.9", [-1, -1]),  # somebody comes later in the same clip
        ("20", "21", [-1, 1]),
        ("20", "21.5", [-1, 1]),  # a whole clip, of which pruning kept only the empty room
        ("21.5", "22.5", [1, 1]),
        ("22.6", "24", [-1, -1]),  # somebody has left earlier in the same clip
        ("23", "23", [-1]),
        ("21.1", "21.4", []),
        ("21.6", "21.9", []),
    ],
)
def test_ask_sees_true_frames_from_inside_its_range_only(writer, tiny, reader, engine, since, until, shown):
    writer.put(overfull_scene(tiny(), 0, [-1, -1, 1, 1]), overfull_scene(tiny(), 1, [1, 1, -1, -1]))
    caption = {"time_ns": START, "until_ns": START + 4 * 10**9, "text": "A man passes."}
    with reader.store.connection.use() as client:
        client.xadd("stillskip:{cam}:captions", {"type": "caption", "data": json.dumps(caption)})
    backends = Backends(load(None, {"engine": engine.url, "engine_key": engine.key}).settings)
    since_ns, until_ns = (START + round((float(second) - 20) * 10**9) for second in (since, until))
    pieces = list(
        RangeQuestion(reader, backends, None, no_masks(), QUESTION).answer([View("cam", since_ns, until_ns)], 2048)
    )
    asked = engine.requests[0][0] if engine.requests else []
    assert [round(part[0, 0].item()) for part in asked] == shown
    assert "caption" not in {piece.kind for piece in pieces}
    assert all(since_ns <= time_ns <= until_ns for piece in pieces for _, time_ns in piece.moments)
    assert shown or "between two steps" in pieces[-1].text


def test_a_whole_clip_is_shown_pruned_and_checked_against_its_true_steps(writer, tiny, env, engine):
    """One retained token shows that something came, and only the repairs show what."""
    engine.words = lambda parts: ["A man came."]
    first = scene(tiny(), 0, [-1] * 4)
    rows, meta = np.full((5, 64), -1, np.float32), {key: first.meta[key] for key in ("model", "revision")}
    record = make_record(grid=(4, 2, 2), counts=[4, 0, 1, 0], index=[0, 1, 2, 3, 11], rows=rows, **meta)
    writer.put(repaired(record, np.float32([-1, -1, 1, 1]).repeat(4 * 64).reshape(16, 64)))
    assert lines(cli("ask", "cam", "Who came?", "--json", env=env))[-1]["text"] == "A man came."
    assert [len(part) for part in engine.requests[0][0]] == [4, 1]


def test_a_step_of_two_frames_is_inside_a_range_only_with_both():
    record = make_record(frame_times=[[step / 2, step / 2 + 0.25] for step in range(4)], frames_per_step=2)
    assert steps_within(record, START + 10**8, START + 16 * 10**8) == [1, 2]


@pytest.mark.parametrize("brief", range(8))
def test_key_frames_hold_a_brief_visit_and_the_scene_without_it(tiny, brief):
    frames = key_frames(overfull_scene(tiny(), 0, [1 if step == brief else -1 for step in range(8)]))
    assert (frames.tokens, sorted(frames.refill()[:, 0, 0, 0].round())) == (8, [-1, 1])
    assert (brief / 2 in frames.pts, frames.pts == sorted(frames.pts)) == (True, True)


def test_qwen_is_shown_key_frames_one_by_one_so_that_no_engine_prunes_them(tiny):
    shown = true_frames(SimpleNamespace(prompter=Prompter(tiny("qwen3_vl"))), make_record())
    assert [(clip.grid[0], clip.tokens) for clip in shown] == [(1, 6), (1, 6)]


def test_every_active_period_is_looked_at_before_any_twice():
    clips = [Candidate(str(n), n, n, 10, activity) for n, activity in enumerate([9, 8, 7, 0, 1, 0, 0])]
    assert [clip.entry for clip in choose(clips, 30)] == ["0", "1", "4"]
    assert [clip.entry for clip in choose(clips[5:], 1)] == ["6"]


def test_another_model_or_a_wrong_key_is_refused(own, writer, visits, env, tiny):
    writer.put(visits[0])
    other = tiny("qwen2_vl")
    for options, extra, words in [
        (["--model", "org/other"], {}, [tiny(), "org/other"]),
        (["--model", other], {}, [tiny(), other]),
        (["--engine", own(StandIn("org/served")).url], {}, [tiny(), "org/served"]),
        ([], {"STILLSKIP_ENGINE_KEY": "wrong-key"}, ["refused the API key"]),
    ]:
        result = cli("ask", "cam", QUESTION, *options, env=env | extra)
        assert result.returncode == 2
        assert all(word in result.stderr for word in words), result.stderr


def test_an_invented_person_is_not_reported_and_a_cut_answer_says_so(writer, tiny, env, engine):
    engine.words = lambda parts: ["A man", " came in.", " He wore", " a hat."]
    writer.put(scene(tiny(), 0, [-1] * 4), scene(tiny(), 1, [1] * 4))

    def ask(*options):
        return lines(cli("ask", "cam", "Who came into the yard?", "--json", *options, env=env))[-1]["text"]

    assert ask("--until", "2023-11-14T22:13:21Z") == "No person can be seen."
    assert ask() == "A man came in. He wore a hat."
    assert ask("--max-tokens", 3) == "A man came in. He wore [cut short]"


def test_a_refusal_inside_a_stream_is_an_error_with_its_cause(writer, tiny, env):
    writer.put(scene(tiny(), 0, [REFUSED_LATE] * 4))
    result = cli("ask", "cam", QUESTION, env=env)
    assert (result.returncode, "refused the request: out of range" in result.stderr) == (1, True)


def test_an_engine_that_quotes_the_login_does_not_leak_it(own, writer, visits, env):
    writer.put(visits[0])
    echo = own(Web(lambda request, _: (500, request.headers["Authorization"].encode())))
    variables = {"STILLSKIP_ENGINE": echo.url.replace("//", "//u:hunter22@"), "STILLSKIP_ENGINE_KEY": ""}
    assert "HTTP 500: Basic ***" in cli("ask", "cam", QUESTION, env=env | variables).stderr


@pytest.mark.parametrize(
    ("question", "answer", "shown"),
    [
        ("Who came?", "The postman.", "No person can be seen."),
        ("Did anyone come?", "Yes.", "No person can be seen."),
        ("Did anyone come?", "No, nobody did.", "No, nobody did."),
        ("What happens?", "A car is parked. A man gets out. It rains.", "A car is parked."),
        ("What happens?", "A man walks past the car and is not wet.", "No person can be seen."),
        ("What happens?", "Two cars have had a collision.", "Two cars have had a ... No accident can be seen."),
        ("What happens?", "A car is parked. A child is playing.", "A car is parked."),
        ("Is it a car or a dog?", "A car.", "A car."),
        (
            "What happens?",
            "It rains on the car park. Version 1.5 shows.",
            "It rains on the car park. Version 1.5 shows.",
        ),
    ],
)
def test_only_what_is_there_is_spoken_of(question, answer, shown):
    assert "".join(checked(iter(answer), question, lambda kind: kind.name == "vehicle")) == shown


def test_an_answer_is_passed_on_while_it_is_written():
    taken, answer = [], "A car is parked by the gate in the rain"
    pieces = (taken.append(word) or f" {word}" for word in answer.split())
    shown = checked(pieces, "What happens?", lambda kind: True)
    assert (next(shown), next(shown), len(taken)) == (" A car is parked by", " the", 7)


def test_an_answer_is_checked_with_one_request_allowed_in_flight(writer, tiny, env, engine):
    engine.words = lambda parts: ["A man", " came in", " by the", " gate."]
    writer.put(scene(tiny(), 0, [1] * 4))
    result = cli("ask", "cam", "Who came?", "--json", env=env | {"STILLSKIP_ENGINE_REQUESTS": 1}, timeout=120)
    assert lines(result)[-1]["text"] == "A man came in by the gate."


@pytest.mark.parametrize(
    ("scores", "text"),
    [
        ({"person": [0.99, 0.5], "vehicle": [0.9, 0.9]}, "A person and a vehicle can be seen."),
        ({"person": [0.1, 0.99], "vehicle": [0.9, 0.1]}, "A person comes into view. A vehicle goes out of view."),
        ({"animal": [0.1, 0.9, 0.1]}, "An animal can be seen for a while."),
        ({"person": [0.99], "person_down": [0.9]}, "A person can be seen. Somebody is lying on the ground."),
        ({"person": [0.8], "fight": [0.99], "fire": [0.84]}, ""),
    ],
)
def test_a_sentence_holds_only_what_is_sure(scores, text):
    assert in_words([Sighting(preset, own) for preset, own in scores.items()]) == text


def test_an_episode_ends_where_a_mask_is_drawn(tiny):
    views = [Geometry("cam").text] * 2 + [Geometry("cam", masks=((0.0, 0.0, 0.5, 0.5),)).text]
    first, second, masked = (scene(tiny(), seq, [1, -1], geometry=view) for seq, view in enumerate(views))
    ended, episode = extended(extended({}, first)[1], second)
    assert (ended, episode["since_ns"]) == ({}, first.time_ns[0])
    ended, episode = extended(episode, masked)
    assert (ended["until_ns"], ended["geometry"]) == (second.time_ns[-1], views[0])
    assert (episode["since_ns"], episode["geometry"]) == (masked.time_ns[0], views[2])
