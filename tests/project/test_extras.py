"""Each extra, installed in an environment of its own, does its job with nothing lent to it."""

import json
import re
import subprocess
import sys

import pytest
from rig.basics import ROOT, Process, until
from rig.product import TOKEN, Console, cli, lines
from rig.watching import ALERTS, QUESTION, summary

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]
APPLICATION = ("console", "watch", "notify", "archive", "incidents", "llm")


@pytest.fixture
def installed(tmp_path):
    def install(extra):
        folder = tmp_path / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", f"{ROOT}{extra and f'[{extra}]'}"], check=True)
        return ["env", "--unset=PYTHONPATH", folder / "bin/stillskip"]

    return install


def test_no_extra_reads_redis(installed, writer, visits, env, tmp_path):
    command = installed("")
    writer.put(*visits)
    lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=env))
    (config := tmp_path / "c.toml").write_text('[cameras.gate]\nsource = "rtsp://user:password@127.0.0.1/a"')
    fleet = env | {"STILLSKIP_FLEET": "f", "STILLSKIP_FLEET_KEY": "k" * 32}

    def output(*arguments, env=env):
        return lines(cli(*arguments, "--json", env=env, command=command))

    assert output("tail", "--from-start", "--count", 1)[0]["camera"] == "cam"
    assert output("export", "cam", tmp_path / "out")[0]["records"] == len(visits)
    assert output("scores", "cam", QUESTION, "--since", "2023-01-01")
    assert output("incidents", "--last", "1h") == []
    assert output("apply", config, env=fleet)
    assert "gate" in json.dumps(output("fleet", env=fleet))
    assert "stillskip[worker]" in cli("watch", "cam", QUESTION, env=env, command=command).stderr


def test_ingest_publishes_files_rtsp_and_whip_without_the_application(installed, request, own, tiny, video, tmp_path):
    command, _ = installed("ingest"), tiny()
    request.getfixturevalue("namespace")  # only now, since pip needs a network
    start, reader, mediamtx, _ = map(request.getfixturevalue, ("start", "reader", "mediamtx", "live"))
    cameras = {"file": str(video), "gate": mediamtx.url(), "phone": "whip"}
    daemon = start(cameras, command=command, env={"PYTHONPROFILEIMPORTTIME": 1})
    sender = [sys.executable, ROOT / "tests/rig/whip_sender.py", f"{daemon.url}/whip/phone", TOKEN, "vp8"]
    own(Process(sender, tmp_path / "sender"))
    until(lambda: all(map(reader.latest, cameras)))
    paths = ("/healthz", "/readyz", "/metrics", "/api/cameras", "/")
    assert [daemon.http("GET", path)[0] for path in paths] == [200, 200, 200, 404, 404]
    assert b'stillskip_camera_online{camera="gate"} 1' in daemon.get("/metrics")
    assert daemon.stop() == 0
    imported = set(re.findall(r"\| +stillskip\.(\w+)", daemon.text()))
    assert ({"pipeline", "models"} <= imported, imported & set(APPLICATION)) == (True, set())


def test_worker_watches_notifies_and_answers(installed, writer, visits, env, hook, redis):
    command = installed("worker")
    writer.put(*visits)
    replay = ["watch", "cam", QUESTION, "--replay", "--json"]
    assert summary(lines(cli(*replay, "--webhook", hook.url, env=env, command=command))) == ALERTS
    assert summary(hook.taken) == ALERTS
    ask = ["ask", "cam", "What happened?", "--since", "2023-01-01", "--redis", redis.url, "--json"]
    assert lines(cli(*ask, command=command))[-1]["type"] == "answer"  # by the model in its own process


def test_daemon_runs_everything(installed, own, tiny_search, tiny, live, mediamtx, tmp_path):
    settings = {"model": tiny(), "search_model": tiny_search, "state_dir": tmp_path / "state"}
    up = own(Console(tmp_path, "up", f"gate={mediamtx.url()}", command=installed("daemon"), **settings))
    until(lambda: up.http("GET", "/readyz")[0] == 200, 300)
    assert up.http("POST", "/api/users", {"name": "guard", "password": "a long password", "role": "viewer"})[0] == 201
    until(lambda: (reply := up.http("GET", "/api/search?q=ball"))[0] == 200 and reply[1], 180)
    assert b"<html" in up.get("/")
    assert up.stop(timeout=60) == 0
