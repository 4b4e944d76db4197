"""`watch` and `ask` as processes, on a real Redis, with a stand-in engine whose answers are known."""

import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import Process, until
from rig.engine import POISON, StandIn, scene
from rig.made import Writer, make_record
from rig.product import COMMAND, cli, lines, toml
from rig.servers import Web
from stillskip.archive.ask import Candidate, choose
from stillskip.cli.common import report
from stillskip.config import Watch
from stillskip.records.events import Offline, Online
from stillskip.watch.alerting import observe
from stillskip.watch.scoring import calibrated, control_for, log_odds

QUESTION = "Is anybody there?"
START = 1_700_000_000 * 10**9
VISITS = [[-1, -1, 1, 1], [1, 1, 1, 1], [1, -1, -1, -1], [-1] * 4, [-1] * 4, [-1] * 4, [-1, 1, 1, 1], [-1] * 4]
ALERTS = [("raised", 1.0), ("cleared", 5.0), ("raised", 12.5), ("cleared", 14.5)]


@pytest.fixture
def engine(own, tiny):
    return own(StandIn(tiny(), key="engine-key"))


@pytest.fixture
def env(redis, engine):
    return {
        "STILLSKIP_REDIS": redis.url,
        "STILLSKIP_ENGINE": engine.url,
        "STILLSKIP_ENGINE_KEY": "engine-key",
        "STILLSKIP_RECLAIM_AFTER": 2,
    }


@pytest.fixture
def writer(own, redis, tmp_path):
    return own(Writer(redis.url, tmp_path))


@pytest.fixture
def visits(tiny):
    return [scene(tiny(), seq, signs) for seq, signs in enumerate(VISITS)]


def summary(alerts):
    return [(alert["type"], alert.get("pts")) for alert in alerts]


def test_a_replay_raises_and_clears_once_and_calls_the_webhook(own, writer, visits, env, engine, reader):
    calls = []

    def hook(request, body):
        calls.append((request.headers["Idempotency-Key"], body["type"]))
        return 503 if len(calls) == 1 else 200, b""

    repeat = make_record(8, grid=(4, 2, 2), counts=[0] * 4, rows=visits[-1].rows[:0], same_hash=visits[-1].hash)
    writer.put(*visits, repeat)
    command = ["watch", "cam", QUESTION, "--replay", "--json", "--webhook", own(Web(hook)).url]
    alerts = lines(cli(*command, env=env))
    assert summary(alerts) == summary(reader.alerts("cam")) == ALERTS
    assert (alerts[0]["camera"], alerts[0]["question"], alerts[0]["time_ns"], alerts[0]["score"]) == (
        "cam",
        QUESTION,
        START + 10**9,
        0.97,
    )
    assert len(engine.requests) == 5 * 2  # five different frames of 36, each with its control question
    assert calls == [(alert["key"], alert["type"]) for alert in [alerts[0], *alerts]]
    assert summary(lines(cli(*command, env=env))) == summary(reader.alerts("cam")) == ALERTS
    assert (len(engine.requests), len(calls)) == (10, 5)


def test_killing_one_of_three_workers_mid_clip_loses_and_repeats_nothing(
    own, writer, visits, env, engine, redis, reader, tmp_path
):
    workers = [own(Process([*COMMAND, "watch", "cam", QUESTION, "--json"], tmp_path / f"w{n}", env)) for n in range(3)]
    until(lambda: all("watching" in worker.text() for worker in workers))
    engine.open.clear()
    writer.put(*visits)
    until(lambda: len(engine.requests) == 3, 120)
    (group,) = redis.client.xinfo_groups("stillskip:{cam}:clips")
    holder = redis.client.xpending_range("stillskip:{cam}:clips", group["name"], "-", "+", 1)[0]["consumer"].decode()
    next(worker for worker in workers if f"-{worker.process.pid}-" in holder).kill()
    engine.open.set()
    until(
        lambda: (
            not redis.client.xpending("stillskip:{cam}:clips", group["name"])["pending"]
            and len(reader.alerts("cam")) >= 4
        )
    )
    assert sorted(worker.stop() for worker in workers) == [-9, 0, 0]
    assert summary(reader.alerts("cam")) == ALERTS
    printed = [json.loads(line) for worker in workers for line in worker.out.read_text().splitlines()]
    assert summary(sorted(printed, key=lambda alert: alert["pts"])) == ALERTS


def test_work_waits_for_the_engine_and_a_bad_record_is_set_aside(own, writer, tiny, env, engine, reader, tmp_path):
    engine.kill()
    writer.put(*(scene(tiny(), seq, [sign] * 4) for seq, sign in enumerate([-1, POISON, 1])))
    worker = own(Process([*COMMAND, "watch", "cam", QUESTION, "--replay"], tmp_path / "w", env))
    until(lambda: reader.alerts("cam"))
    own(StandIn(tiny(), port=engine.port))
    assert worker.process.wait(60) == 0
    assert [alert["type"] for alert in reader.alerts("cam")] == ["engine_down", "engine_up", "set_aside", "raised"]
    assert "engine-key" not in worker.text()
    assert re.search(rf"cam  raised \(\d\.\d\d\) at \d+\.\d s: {QUESTION}", worker.text())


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


def test_standing_questions_and_captions_outlive_the_video(writer, visits, env, redis, reader, tmp_path):
    writer.put(*visits)
    watches = [{"question": QUESTION}, {"question": "Is it raining?", "cooldown": "1m"}]
    (path := tmp_path / "c.toml").write_text(
        toml({"cameras": {"cam": {"source": "whip", "watch": watches, "captions": True}}})
    )
    printed = lines(cli("watch", "--config", path, "--replay", "--json", env=env))
    assert [summary(each for each in printed if each.get("question") == watch["question"]) for watch in watches] == [
        ALERTS,
        ALERTS[:2],
    ]
    captions = [each for each in printed if each["type"] == "caption"]
    assert [((each["since_ns"] - START) / 1e9, each["text"]) for each in captions] == [
        (0, "Somebody is there."),
        (4, "Nobody is there."),
        (12, "Somebody is there."),
    ]
    redis.client.xtrim("stillskip:{cam}:clips", 0, approximate=False)
    answer = lines(
        cli(
            "ask",
            "cam",
            "What happened?",
            "--since",
            "2023-11-14T22:00Z",
            "--until",
            "2023-11-14T23:00Z",
            "--json",
            env=env,
        )
    )
    assert [each["type"] for each in answer] == ["notice", "caption", "caption", "caption", "answer"]
    assert (answer[0]["text"], answer[-1]["text"]) == ("The video has expired. Using its captions.", "In short.")


def test_ask_spends_its_budget_on_change_and_tells_of_outages(writer, visits, env, engine):
    writer.outbox.announce(Online(START, 1, "h264", 64, 64))
    writer.put(*visits[:4])
    writer.outbox.announce(Offline(START + 8 * 10**9, "cable"))
    writer.outbox.announce(Online(START + 9 * 10**9, 1, "h264", 64, 64))
    writer.put(*visits[4:])
    result = cli("ask", "cam", QUESTION, "--budget", 16, env=env | {"TZ": "UTC"})
    assert result.stdout.splitlines() == [
        "[2023-11-14 22:13:28 to 22:13:29] notice: The camera was offline (cable).",
        "[2023-11-14 22:13:20 to 22:13:35] notice: Looking at 2 of 3 clips with change; --budget allows more.",
        "[2023-11-14 22:13:20 to 22:13:25] answer: Nobody is there.",
    ], result.stderr
    assert [len(part) for part in engine.requests[0][0]] == [4] * 4  # empty steps are text alone
    assert "Nothing was recorded" in cli("ask", "cam", QUESTION, "--last", "30s", env=env).stdout
    assert "nothing is stored for camera other" in cli("ask", "other", QUESTION, env=env).stderr


def test_a_long_range_is_summarised_in_stages(writer, tiny, env, engine):
    writer.put(*(scene(tiny(), seq, [1, -1] * 50, start_ns=time.time_ns() - 3600 * 10**9) for seq in range(14)))
    answer = lines(cli("ask", "cam", QUESTION, "--budget", 10000, "--json", env=env))
    assert [each["type"] for each in answer] == ["note"] * 14 + ["answer"]
    assert [text.count("\n- At ") for parts, text in engine.requests if not parts] == [12, 2, 2]


@given(st.lists(st.floats(0, 1), max_size=60), st.integers(0, 10))
def test_alerts_alternate_and_keep_their_cool_down(scores, cooldown):
    state, watch = {}, Watch(question="?", cooldown=cooldown)
    events = [
        (kind, n, score) for n, score in enumerate(scores) if (kind := observe(state, watch, score, n * 5 * 10**8))
    ]
    assert [kind for kind, _, _ in events] == (["raised", "cleared"] * 30)[: len(events)]
    assert all(score >= 0.7 if kind == "raised" else max(scores[n - 1 : n + 1]) < 0.5 for kind, n, score in events)
    assert all(
        (later[1] - earlier[1]) / 2 >= cooldown for earlier, later in zip(events[::2], events[2::2], strict=False)
    )
    assert bool(events) == any(score >= 0.7 for score in scores)


def test_calibration_takes_off_a_lean_and_never_adds_one():
    assert log_odds({" Yes": -1, "yes": -1, " No": -1, "maybe": -0.5}) == pytest.approx(0.693, abs=1e-3)
    assert log_odds({"maybe": -0.1}) is None
    assert calibrated(1, -9) == calibrated(1, None) == pytest.approx(0.731, abs=1e-3)
    assert calibrated(1, 0) < 0.2 < 0.7 < calibrated(4, 0)
    assert control_for("Any cats? Say yes or no.").endswith("image? Say yes or no.")


def test_every_active_period_is_looked_at_before_any_twice():
    clips = [Candidate(str(n), n, n, 10, activity) for n, activity in enumerate([9, 8, 7, 0, 1, 0, 0])]
    assert [clip.entry for clip in choose(clips, 30)] == ["0", "1", "4"]
    assert [clip.entry for clip in choose(clips[5:], 1)] == ["6"]


def test_lines_that_threads_report_at_once_stay_apart(monkeypatch):
    written = []

    def write(text):
        written.append(text)
        time.sleep(0.001)

    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=write, flush=lambda: None))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: report(True, {"number": number}), range(20)))
    assert sorted(json.loads(line)["number"] for line in "".join(written).splitlines()) == list(range(20))
