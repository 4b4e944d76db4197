"""`watch` as a process: what it raises, and what it keeps."""

import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from rig.basics import Process, until
from rig.engine import POISON, StandIn, overfull_scene, scene
from rig.made import make_record
from rig.product import COMMAND, cli, lines, toml
from rig.servers import Camera, Web
from rig.watching import ALERTS, QUESTION, START, VISITS, summary
from stillskip.bench import scenes
from stillskip.cli.common import report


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
    assert all(alert["replay"] for alert in alerts)
    assert (alerts[0]["incident"], alerts[0]["time"]) == (alerts[1]["incident"], "2023-11-14T22:13:21.000+00:00")
    assert len(engine.requests) == 5 * 2  # five different frames of 36, each with its control question
    assert calls == [(alert["key"], alert["type"]) for alert in [alerts[0], *alerts]]
    assert summary(lines(cli(*command, env=env))) == summary(reader.alerts("cam")) == ALERTS
    assert (len(engine.requests), len(calls)) == (10, 5)


def test_work_waits_for_the_engine_and_a_bad_record_is_set_aside(own, writer, tiny, env, engine, reader, tmp_path):
    engine.kill()
    writer.put(*(scene(tiny(), seq, [heartbeat] * 4) for seq, heartbeat in enumerate([-1, POISON, -1, 1])))
    worker = own(Process([*COMMAND, "watch", "cam", QUESTION, "--replay"], tmp_path / "w", env))
    until(lambda: reader.alerts("cam"))
    own(StandIn(tiny(), port=engine.port))
    assert worker.process.wait(60) == 0
    assert [alert["type"] for alert in reader.alerts("cam")] == ["engine_down", "engine_up", "set_aside", "raised"]
    assert "engine-key" not in worker.text()
    assert re.search(rf"cam  raised \(\d\.\d\d\) at \d+\.\d s: {QUESTION}", worker.text())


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
    writer.kill()
    redis.client.xtrim("stillskip:{cam}:clips", 0, approximate=False)
    command = ["ask", "cam", "What happened?", "--since", "2023-11-14T22:00Z", "--until", "2023-11-14T23:00Z", "--json"]
    expired = "The video has expired. Using its captions."
    told = [*(each["text"] for each in captions), "In short."]
    accounted = ["Nothing was recorded.", expired, "Some video was lost (no_daemon)."]
    assert [each["text"] for each in lines(cli(*command, env=env))] == [*accounted, *told]
    redis.client.delete("stillskip:{cam}:state", "stillskip:{cam}:events")  # they outlive the account of time too
    assert [each["text"] for each in lines(cli(*command, env=env))] == [expired, *told]


def test_lines_that_threads_report_at_once_stay_apart(monkeypatch):
    written = []

    def write(text):
        written.append(text)
        time.sleep(0.001)

    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=write, flush=lambda: None))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: report(True, {"number": number}), range(20)))
    assert sorted(json.loads(line)["number"] for line in "".join(written).splitlines()) == list(range(20))


def test_another_threshold_costs_no_llm_time(writer, visits, env, engine, reader):
    writer.put(*visits)
    assert summary(lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=env))) == ALERTS
    asked = len(engine.requests)
    for command in (["watch", "cam", QUESTION, "--replay"], ["scores", "cam", QUESTION]):
        assert summary(lines(cli(*command, "--threshold", 0.5, "--for", "2s", "--json", env=env))) == ALERTS[:2]
    assert lines(cli("scores", "cam", QUESTION, "--threshold", 0.99, "--json", env=env)) == []
    assert len(engine.requests) == asked
    spans = [(span.pts, span.steps, span.reading) for span in reader.scores("cam", QUESTION)]
    assert spans == [(0, 2, 0.03), (1, 7, 0.97), (4.5, 16, 0.03), (12.5, 3, 0.97), (14, 4, 0.03)]


def test_choices_report_each_change_of_value(writer, tiny, env, engine):
    engine.words = lambda parts: [" Five."] if parts[0][0, 0] > 0 else [" Two"]
    writer.put(*(scene(tiny(), seq, signs) for seq, signs in enumerate([[-1] * 4, [-1, 1, -1, -1], [-1, 1, 1, 1]])))
    notes = lines(
        cli("watch", "cam", "How many cars are there?", "--choices", "0,1,2,more", "--replay", "--json", env=env)
    )
    assert [(note["type"], note["pts"], note["previous"], note["value"]) for note in notes] == [
        ("changed", 0, None, "0"),
        ("changed", 4.5, "0", "more"),
    ]


def test_many_requests_are_in_flight_up_to_the_bound(writer, tiny, env, engine):
    engine.delay_s = 0.3
    writer.put(*(scene(tiny(), seq, [1, -1, 1, -1]) for seq in range(4)))
    lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=env | {"STILLSKIP_ENGINE_REQUESTS": 5}))
    assert engine.max_in_flight == 5


def test_a_watched_camera_does_not_wait_for_its_clip(
    own, start, mediamtx, worker, engine, reader, redis, tiny, tmp_path
):
    watching = worker("cam", QUESTION)
    engine.kill()  # the worker is held up from its first step
    own(Camera(tmp_path, scenes.write_video(tmp_path / "garden.mp4", scenes.garden(8, (320, 180), 2)), mediamtx.url()))
    daemon = start({"cam": mediamtx.url(), "later": mediamtx.url()}, model=tiny(), steps=200, ratio=0.75, fps=2)
    until(lambda: redis.client.xlen("stillskip:{cam}:glimpses") > 12)
    assert not redis.client.exists("stillskip:{later}:glimpses")
    redis.client.hset("stillskip:{later}:watchers", "worker", "")
    own(StandIn(tiny(), port=engine.port))
    until(lambda: sum(span.steps for span in reader.scores("cam", QUESTION)) > 12)
    until(lambda: redis.client.exists("stillskip:{later}:glimpses"))
    assert reader.latest("cam") is None
    daemon.stop()
    (record,) = reader.range("cam")
    until(lambda: sum(span.steps for span in reader.scores("cam", QUESTION)) == record.grid[0])
    assert record.tokens == max(64, int(record.total / 4))
    assert {span.time_ns for span in reader.scores("cam", QUESTION)} <= set(record.time_ns)
    assert watching.stop() == 0


def test_a_replay_judges_the_true_steps_and_not_what_pruning_left(writer, tiny, env, engine):
    writer.put(*(overfull_scene(tiny(), seq, signs) for seq, signs in enumerate(VISITS)))
    assert summary(lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=env))) == ALERTS
