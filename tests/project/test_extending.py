"""The examples of docs/plugins.md, installed as a package, and of docs/contributing.md, in a copy of the source."""

import contextlib
import json
import re
import shutil
import socket
import sys
import threading
import time
from pathlib import Path

import pytest
from rig.basics import ROOT, ffmpeg, until
from rig.product import cli, lines


class Stream:
    """Sends some bytes to its first client, over about `seconds`."""

    def __init__(self, data, seconds):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.kill = self._listener.getsockname()[1], self._listener.close
        threading.Thread(target=self._send, args=(data, seconds), daemon=True).start()

    def _send(self, data, seconds):
        with contextlib.suppress(OSError), self._listener.accept()[0] as client:
            for start in range(0, len(data), 188):
                client.sendall(data[start : start + 188])
                time.sleep(seconds * 188 / len(data))


@pytest.fixture
def extended(tmp_path):
    """The command of a stillskip that has the example under one heading."""

    def add(heading):
        source = Path(shutil.copytree(ROOT / "daemon", tmp_path / "daemon"), "stillskip")
        section = (ROOT / "docs/contributing.md").read_text().partition(f"### {heading}\n")[2].partition("\n##")[0]
        files = re.findall(r"```py\n# (\S+)\n(.*?)```", section, re.DOTALL)
        ((registry, before, line),) = re.findall(r"```diff\n# (\S+)\n (.*\n)\+(.*\n)```", section)
        assert len(files) <= 1
        for name, text in files:
            assert not (source / name).exists()
            (source / name).write_text(text)
        text = (source / registry).read_text()
        assert text.count(before) == 1
        (source / registry).write_text(text.replace(before, before + line))
        return ["env", f"PYTHONPATH={source.parent}:{ROOT / 'kernels'}", sys.executable, "-m", "stillskip"]

    return add


@pytest.fixture(scope="module")
def with_plugins(tmp_path_factory):
    """The command of a stillskip that has the manual's package installed beside it, and one that is broken."""
    package, site = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("site")
    (package / "stillskip_extras").mkdir()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL):
        (package / name).write_text(text)
    installed = cli("install", "--no-deps", "--target", site, package, command=[sys.executable, "-m", "pip"])
    assert installed.returncode == 0, installed.stderr
    (broken := site / "broken-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(
        "[stillskip.families]\nnew = gone:A\nsmolvlm = gone:B\n[stillskip.sinks]\npager = gone:C\nhttp = gone:D\n"
    )
    return ["env", f"PYTHONPATH={site}", sys.executable, "-m", "stillskip"]


def test_a_broken_plug_in_fails_only_what_needs_it(with_plugins, hook, tmp_path):
    (config := tmp_path / "c.toml").write_text(f'notify_health = ["{hook.url}"]')
    assert lines(cli("test-sinks", "--config", config, "--json", command=with_plugins))[0]["delivered"]
    config.write_text('notify_health = ["pager://1"]')
    result = cli("test-sinks", "--config", config, command=with_plugins)
    assert "the plug-in pager of broken cannot be loaded: ModuleNotFoundError" in result.stdout + result.stderr


def test_a_source(with_plugins, own, start, reader, video, tmp_path):
    ffmpeg("-i", video, "-c", "copy", stream := tmp_path / "garden.ts")
    server = own(Stream(stream.read_bytes(), seconds=6))
    start({"gate": f"tcp://127.0.0.1:{server.port}"}, command=with_plugins)
    until(lambda: reader.latest("gate"))
    assert (reader.events("gate")[0]["width"], reader.latest("gate").grid[1:]) == (320, (8, 8))


def test_a_family(with_plugins, tiny, video, redis, reader, tmp_path):
    config = Path(shutil.copytree(tiny(), tmp_path / "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "idefics3"}))
    options = ["--redis", redis.url, "--http", "off", "--dtype", "float32"]
    for name, model in (("new", config.parent), ("known", tiny())):
        assert lines(cli("run", f"{name}={video}", "--model", model, *options, command=with_plugins)) == []
    new, known = reader.latest("new"), reader.latest("known")
    assert (new.meta["family"], new.rows.tolist()) == ("idefics3", known.rows.tolist())


def test_a_sink(with_plugins, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(5)
        (config := tmp_path / "c.toml").write_text(f'notify_health = ["udp://127.0.0.1:{receiver.getsockname()[1]}"]')
        (result,) = lines(cli("test-sinks", "--config", config, "--json", command=with_plugins))
        assert (result["sink"], json.loads(receiver.recv(4096))["type"]) == ("UDP at 127.0.0.1", "test")


def test_a_back_end(extended, writer, visits, redis):
    writer.put(visits[0])
    replay = ["watch", "cam", "Is it raining?", "--replay", "--redis", redis.url]
    result = cli(*replay, env={"STILLSKIP_BACKEND": "logged"}, command=extended("An LLM back end"))
    assert result.returncode == 0, result.stderr
    assert re.search(r"asked.*raining|raining.*asked", result.stderr)
    assert "backend must be one of local, vllm" in cli(*replay, env={"STILLSKIP_BACKEND": "logged"}).stderr


def test_a_setting_is_secret_by_its_type_alone(extended, redis, tmp_path):
    (config := tmp_path / "c.toml").write_text('[cameras.gate]\nsource = "whip"\nfps = 7.25\ndoor_code = "open-sesame"')
    env = {"STILLSKIP_REDIS": redis.url, "STILLSKIP_FLEET": "f", "STILLSKIP_FLEET_KEY": "k" * 32}
    command = extended("A setting")
    applied = cli("apply", config, env=env, command=command)
    stored = repr(redis.client.hgetall("stillskip:{fleet:f}:documents"))
    shown = cli("fleet", "--toml", env=env, command=command).stdout
    assert (applied.returncode, "7.25" in stored, "7.25" in shown) == (0, True, True), applied.stderr
    assert "open-sesame" not in applied.stdout + applied.stderr + stored + shown
    assert "open-sesame" in cli("fleet", "--toml", "--secrets", env=env, command=command).stdout
