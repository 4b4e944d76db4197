"""`stillskip run` and its neighbours, as processes."""

import json
import os
import pty
import signal
import subprocess
import sys
import wave
from urllib.parse import quote

import pytest
import torch
from rig.account import assert_accounted
from rig.basics import ROOT, SMALL_MODEL, Process, free_port, listening, until
from rig.product import COMMAND, cli, lines
from rig.release import RELEASES, Release
from rig.servers import Camera, MediaMtx


def test_a_real_camera_with_real_weights_reaches_a_consumer_group(start, live, mediamtx, reader, problems, video):
    group = reader.group("test", ["gate", "file"])
    daemon = start(
        {"gate": mediamtx.url(), "file": {"source": video, "fps": 0.4}}, SMALL_MODEL, fps=1, steps=3, threads=None
    )
    seen = {}
    for record in group.records(idle_s=120):
        group.ack(record)
        seen[record.camera] = record
        if len(seen) == 2:
            break
    for record in seen.values():
        assert (record.model, record.grid, record.rows.shape, record.counts[0]) == (
            SMALL_MODEL,
            (3, 8, 8),
            (96, 576),
            64,
        )
    # The same scene by two routes, so the rows must be alike.
    first_steps = [record.to_torch()[:64].float() for record in seen.values()]
    assert torch.cosine_similarity(*first_steps, dim=1).mean() > 0.85
    assert (len(seen), problems, daemon.stop()) == (2, [], 0)


def test_files_finish_repeat_their_hashes_and_survive_a_bad_neighbour(tiny, redis, reader, video, tmp_path):
    common = ["--model", tiny(), "--redis", redis.url, "--http", "off"]
    first = cli("run", f"a={video}", *common)
    assert (first.returncode, first.stdout) == (0, "")
    assert all(json.loads(line)["event"] for line in first.stderr.splitlines())
    second = cli("run", f"a={video}", f"bad={tmp_path / 'absent.mp4'}", *common)
    assert second.returncode == 1
    assert "absent.mp4: no such file" in second.stderr
    records, gaps = assert_accounted(reader, "a")
    assert [(record.seq, record.grid[0], record.tokens) for record in records] == [(0, 8, 128), (1, 4, 64)] * 2
    assert [record.hash for record in records[:2]] == [record.hash for record in records[2:]]
    assert [int(record.id.split("-")[0]) for record in records] == [record.time_ns[0] // 10**6 for record in records]
    assert (gaps, [event["type"] for event in reader.events("a")]) == ([], ["online", "offline"] * 2)
    example = cli(ROOT / "examples/consumer.py", redis.url, 0.5, command=[sys.executable])
    assert example.stdout.count("(8, 8, 8, 64)") == 2, example.stderr


def test_a_terminal_gets_a_progress_bar_readable_logs_and_the_ratio_warning(tiny, redis, video):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", video, "--model", tiny(), "--redis", redis.url, "--http", "off", "--steps", "4"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "200"}) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that it has closed
            while True:
                shown += os.read(ours, 4096)
    assert process.returncode == 0
    assert b"100%" in shown
    assert b"keeps only the first step" in shown
    assert b'{"' not in shown


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["absent.mp4"], 1, "absent.mp4: no such file"),
        (["sound.wav"], 1, "no video stream"),
        (["text.mp4"], 1, "not a video file"),
        (["VIDEO", "--redis", "redis://:s3cr3t-pw@127.0.0.1:PORT"], 1, "cannot reach Redis"),
        (["VIDEO", "--redis", "localhost"], 2, "redis must be a URL"),
        (["VIDEO", "--redis", "redis://127.0.0.1:PORT?colour=red"], 2, "unknown option"),
        (["VIDEO", "--decode", "fast"], 2, "'all' or 'lazy'"),
        (["VIDEO", "--ratio", "1.5"], 2, "ratio must be in [0, 1)"),
        (["VIDEO", "--model", "nobody/no-such-model"], 2, "unknown model nobody/no-such-model"),
        (["VIDEO", "--model", "."], 2, "unsupported model"),
        (["VIDEO", "--http", "192.0.2.1:8787"], 2, "needs http_token"),
        (["VIDEO", "--fast"], 2, "--fast"),
        ([], 2, "no cameras"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, redis, video, arguments, code, message):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    (tmp_path / "text.mp4").write_text("hello")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    given = [each.replace("VIDEO", str(video)).replace("PORT", str(free_port())) for each in arguments]
    environment = {"STILLSKIP_REDIS": redis.url, "HF_HUB_OFFLINE": 1} | ({"STILLSKIP_HTTP": "off"} if arguments else {})
    result = cli("run", *given, env=environment, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (code, 1), result.stderr
    assert message in result.stderr
    assert "s3cr3t" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_flushes_the_open_clip_even_with_a_frozen_camera(start, live, mediamtx, reader, number):
    daemon = start({"gate": mediamtx.url()}, steps=200, timeout=60)
    until(lambda: daemon.status("gate")["frames"] >= 4)
    mediamtx.freeze()
    assert daemon.stop(number, timeout=10) == 0
    (record,) = reader.range("gate")
    assert record.grid[0] >= 4
    assert reader.events("gate")[-1]["reason"] == "stopped"


@pytest.mark.long
def test_cameras_come_back_from_every_fault_and_leave_the_others_alone(
    own, start, live, mediamtx, reader, tmp_path, video
):
    other = own(MediaMtx(tmp_path))
    own(Camera(tmp_path, video, other.url()))
    daemon = start({"gate": {"source": mediamtx.url(), "timeout": 1}, "other": other.url()})
    daemon.more_clips("gate", 1)

    def restart_server():
        live.kill()
        mediamtx.start()
        live.start()

    faults = [
        (live.kill, live.start),
        (live.freeze, lambda: (live.kill(), live.start())),
        (mediamtx.freeze, mediamtx.thaw),
    ]
    for begin, end in [*faults, (mediamtx.kill, restart_server)]:
        begin()
        until(lambda: daemon.status("gate")["state"] == "offline")
        end()
        daemon.more_clips("gate", 2)
    daemon.stop()
    kinds = [event["type"] for event in reader.events("gate") if event["type"] != "gap"]
    assert kinds == ["online", "offline"] * (len(kinds) // 2)
    assert len({record.epoch for record in assert_accounted(reader, "gate")[0]}) >= 5
    assert len({record.epoch for record in assert_accounted(reader, "other")[0]}) == 1


def test_kill_9_with_a_full_spool_loses_nothing_silently(start, live, mediamtx, redis, reader, tmp_path):
    daemon = start({"gate": mediamtx.url()}, fps=10, spool_bytes=80_000)
    daemon.more_clips("gate")
    redis.freeze()
    until(lambda: daemon.status("gate")["drops"].get("spool_full", 0) >= 8)
    daemon.kill()
    waiting = len(list(tmp_path.glob("state/spool/*/gate/*.msg")))
    redis.thaw()
    before = len(list(reader.range("gate")))
    daemon.start()
    until(lambda: len({record.epoch for record in reader.range("gate")}) == 2)
    records, gaps = assert_accounted(reader, "gate")
    assert sum(record.epoch == records[0].epoch for record in records) - before >= waiting - 2 >= 1
    assert {gap["cause"] for gap in gaps} >= {"spool_full", "restart"}


def test_a_second_daemon_is_refused_a_camera_in_use(start, live, mediamtx, redis, reader, tiny, tmp_path):
    daemon = start({"gate": mediamtx.url()})
    second = cli("run", f"gate={mediamtx.url()}", "--model", tiny(), "--redis", redis.url, "--http", "off")
    assert second.returncode == 1
    assert "camera gate is already published by another daemon" in second.stderr
    daemon.more_clips("gate")
    assert len({record.epoch for record in assert_accounted(reader, "gate")[0]}) == 1


def test_a_wrong_password_appears_nowhere(own, start, tmp_path, redis, reader):
    password = "Wr0ng/p@ss#w%rd"
    server = own(
        MediaMtx(tmp_path, authInternalUsers=[{"user": "me", "pass": "right", "permissions": [{"action": "read"}]}])
    )
    raw, quoted = (server.url(login=f"me:{each}@") for each in (password, quote(password, safe="")))
    cameras = {"a": raw, "b": quoted, "c": {"source": server.url(login="me@"), "password_env": "PASS"}}
    daemon = start(cameras, env={"PASS": password}, log_level="debug")
    until(lambda: all(reader.events(name) for name in cameras))
    probe = cli("probe", raw, "--log-level", "debug")
    assert probe.returncode == 1
    assert "refused the user name or password" in probe.stderr
    assert "refused the user name or password" in reader.events("c")[0]["reason"]
    everything = [daemon.http("GET", path)[1] for path in ("/api/cameras", "/api/status", "/metrics")]
    everything += [daemon.text(), probe.stderr, *(reader.events(name) for name in cameras), redis.client.keys()]
    assert not [part for part in ("Wr0ng", "p@ss", "p%40ss", "rd@") if part in repr(everything)]


def test_probe_says_what_a_camera_sends_and_costs(live, mediamtx):
    (seen,) = lines(cli("probe", mediamtx.url(), "--json"))
    assert (seen["codec"], seen["width"], seen["height"], seen["keyframe_interval_s"]) == ("h264", 320, 180, 2)
    assert seen["frame_rate"] == pytest.approx(10, abs=1)
    assert (seen["retained"], seen["bytes_per_record"], seen["tokens_per_camera_hour"]) == (128, 245760, 115200)
    assert (seen["most_repair_bytes_per_record"], seen["most_bytes_per_camera_hour"]) == (393216, 575078400)


def test_check_warns_of_eviction_and_fails_without_redis(tiny, redis, tmp_path):
    (path := tmp_path / "c.toml").write_text('[cameras.gate]\nsource = "rtsp://127.0.0.1/gate"\n')
    command = ["check", "--config", path, "--model", tiny(), "--redis", redis.url, "--json"]
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    found = lines(cli(*command))
    assert [(line["subject"], line["level"]) for line in found] == [
        ("configuration", "ok"),
        ("redis", "ok"),
        ("redis", "warning"),
        ("model", "ok"),
    ]
    assert "allkeys-lru" in found[2]["text"]
    redis.kill()
    assert cli(*command).returncode == 1


def test_the_demo_does_its_own_set_up(tiny, tmp_path):
    figures, said = lines(cli("demo", "--model", tiny(), "--json", cwd=tmp_path))
    assert (figures["tokens_in"], figures["tokens_out"]) == (1536, 384)
    assert figures["work_saved"] > 0.8
    assert (tmp_path / figures["picture"]).read_bytes().startswith(b"\x89PNG")
    assert said["description"]


@pytest.mark.long
def test_the_benchmark_reports_scaling_and_quality(tiny, video):
    parts = ["--quality", "--answers", "--cameras", 2, "--no-hd", "--no-baseline"]
    by_type = {line["type"]: line for line in lines(cli("bench", video, "--model", tiny(), *parts, "--json"))}
    assert set(by_type) == {"machine", "cameras", "throughput", "quality", "answers"}
    assert (by_type["throughput"]["frames"], 0 < by_type["throughput"]["recomputed"] < 1) == (12, True)
    assert by_type["throughput"]["published_bytes"] > (128 + 64) * 64 * 2
    assert 0.9 < by_type["quality"]["worst_step_cosine"] <= by_type["quality"]["mean_cosine"] <= 1


@pytest.mark.long
def test_the_benchmark_gives_its_peers_the_same_frames(small, video):
    parts = ["--streams", 2, "--openvino", "--dense-seconds", 4]
    _, still, hd, lazy, given = lines(cli("bench", video, "--model", small, *parts, "--json"))
    assert [line["stillskip"]["frames"] for line in (still, hd, lazy, given)] == [120, 120, 1200, 24]
    peers = [given[side] for side in ("no_reuse", "baseline", "openvino")]
    assert [side["frames"] for side in peers] == [16] * 3
    assert all(side["device_s_per_step"] > 0 and side["ms_per_frame"]["scale"] > 0 for side in peers)
    # A peer is spared our detector, and OpenVINO's rows are those of the same tower.
    assert [side["ms_per_frame"]["detect"] > 0 for side in peers] == [True, False, False]
    assert given["openvino"]["cosine"] > 0.95
    assert all(side["published_bytes"] > 0 for side in peers)
    assert given["main_ratio"] == given["speedup"] > 0 < given["device_speedup"]
    assert set(lazy["stillskip"]["cpu_s_per_step"]) == {"node", "device", "ingest"}


def test_an_interrupt_while_loading_exits_at_once(own, tmp_path, redis, tiny):
    port = free_port()
    command = [*COMMAND, "run", "a=whip", "--model", tiny(), "--redis", redis.url, "--http", f"127.0.0.1:{port}"]
    daemon = own(Process(command, tmp_path / "log"))
    until(lambda: listening(port))
    assert daemon.stop(signal.SIGINT) == 0
    assert "Traceback" not in daemon.text()


@pytest.mark.long
def test_the_benchmark_compares_two_checkouts(tiny, video, tmp_path):
    other = Release(RELEASES[-1], tmp_path / "other").root
    options = ["bench", video, "--model", tiny(), "--no-hd", "--rounds", 1, "--dense-seconds", 1, "--json", "--against"]
    found = {each["input"]: each for each in lines(cli(*options, other))}["garden.mp4"]
    assert found["this"]["frames"] == found["other"]["frames"] == 12
    assert found["ratio"] == pytest.approx(found["this"]["frames_per_s"] / found["other"]["frames_per_s"], abs=0.01)
    (other / "daemon/stillskip/__main__.py").write_text("raise SystemExit(3)")
    assert f"the benchmark failed in {other}" in cli(*options, other).stderr
    assert "has no daemon/stillskip" in cli(*options, tmp_path).stderr
