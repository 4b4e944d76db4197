"""The two promises: programs written against a release keep working, and what it stored opens whole."""

import re
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rig.account import assert_accounted
from rig.basics import ROOT, until
from rig.made import make_record, repaired
from rig.product import cli, lines
from rig.release import RELEASES, Release, within
from stillskip import Reader

REMOVED_FLAGS = ["eval --redis"]
REMOVED_ARGUMENTS = {"stillskip.llm.adapters.trtllm_request": "layout"}


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items() if key != "drops"}
    return None


def test_names_arguments_flags_and_settings_remain(release):
    (old,), (new,) = (
        lines(cli(ROOT / "tests/rig/surface.py", command=python)) for python in (release.python, [sys.executable])
    )
    assert {"stillskip.Reader.follow", "run --no-reuse", "Camera.source"} <= {
        key for kind in old.values() for key in kind
    }
    changelog = (ROOT / "CHANGELOG.md").read_text()
    for flag in REMOVED_FLAGS:
        assert flag in changelog
        old["flags"].pop(flag, None)
    for name, removed in REMOVED_ARGUMENTS.items():
        assert f"`{name.rpartition('.')[2]}` has no `{removed}`" in changelog
        if name in old["names"]:
            old["names"][name] = [argument for argument in old["names"][name] if argument[0] != removed]
    for kind in ("flags", "settings"):
        assert {name: new[kind].get(name) for name in old[kind]} == old[kind]
    assert old["names"].keys() - new["names"].keys() == set()
    for name, arguments in old["names"].items():
        assert new["names"][name][: len(arguments)] == arguments, name
        added = new["names"][name][len(arguments) :]
        assert all(default is not None or "VAR" in kind for _, kind, default in added), name


def test_the_manuals_programs_run(release, redis, tiny, video):
    assert lines(cli("run", f"gate={video}", "--model", tiny(), "--redis", redis.url, "--http", "off")) == []
    examples = re.findall(r"```python\n(.*?)```", release.manual(), re.DOTALL)
    assert len(examples) >= 3
    for code in examples:
        result = cli("-c", code.replace("redis://localhost:6379", redis.url), command=[sys.executable])
        assert result.returncode == 0, result.stderr
    consumer = cli(release.root / "examples/consumer.py", redis.url, 0.5, command=[sys.executable])
    assert "(8, 8, 8, 64)" in consumer.stdout, consumer.stderr


SHOW_CONFIG = """
import json, pathlib, sys
from stillskip.config import load
for path in sys.argv[1:]:
    config = load(pathlib.Path(path))
    cameras = {name: camera.model_dump(mode="json") for name, camera in config.cameras().items()}
    print(json.dumps({"settings": config.settings.model_dump(mode="json"), "cameras": cameras}))
"""


def test_configuration_files_and_variables_mean_the_same(release, tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", release.manual(), re.DOTALL)
    texts = [text for text in examples if "[[clip]]" not in text]  # that one is for `eval`
    texts.append((release.root / "systemd/stillskip.toml").read_text())
    texts.append('max_bytes = "1.5 gib"\nspool_bytes = "2G"\ncache_bytes = "300Mi"\nmax_age = "1h30m"\n')
    paths = []
    for text in texts:
        for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("utf-16-be", "\r\n")):
            marked = "\ufeff" + text if encoding == "utf-16-be" else text
            paths.append(tmp_path / f"{len(paths)}.toml")
            paths[-1].write_bytes(marked.replace("\n", ending).encode(encoding))
    variables = {
        "STILLSKIP_FPS": "3",
        "STILLSKIP_REUSE": "no",
        "STILLSKIP_STEPS": "",
        "STILLSKIP_MAX_STALE": "1m",
        "STILLSKIP_MODEL": "null",
        "STILLSKIP_HTTP_TOKEN": "12345678",
        "STILLSKIP_PRIVACY": "[[0, 0, 0.1, 0.1]]",
        "STILLSKIP_WATCH": '[{"question": "Anybody?"}]',
        "STILLSKIP_ICE_SERVERS": '["stun:127.0.0.1:3478"]',
        "STILLSKIP_UNKNOWN": "1",
    }
    old, new = (
        lines(cli("-c", SHOW_CONFIG, *paths, command=python, env=variables))
        for python in (release.python, [sys.executable])
    )
    assert len(old) == len(paths)
    for before, after in zip(old, new, strict=True):
        assert within(before, after), (before, after)


def served(daemon):
    """What a daemon with clips from `gate` shows over HTTP."""
    text = daemon.http("GET", "/metrics")[1].decode()
    samples = [(family.type, sample) for family in text_string_to_metric_families(text) for sample in family.samples]
    cameras = daemon.http("GET", "/api/cameras")[1]
    status = daemon.http("GET", "/api/status")[1]
    paths = daemon.http("GET", "/openapi.json")[1]["paths"]
    return {
        # The client library's `_created` series were never documented.
        "series": {
            (kind, sample.name, *sorted(sample.labels.items()))
            for kind, sample in samples
            if not sample.name.endswith("_created")
        },
        "routes": {
            (path, method, code)
            for path, item in paths.items()
            for method in item.keys() - {"parameters"}
            for code in item[method]["responses"]
        },
        "replies": {
            "settings": {camera["name"]: camera | {"status": {}} for camera in cameras},
            "status": shape(status | {"cameras": status["cameras"][0]}),
        },
    }


def test_an_upgrade_keeps_records_the_spool_api_changes_exports_routes_and_metrics(
    release, start, live, mediamtx, redis, reader, problems, tmp_path
):
    reader.group("slow", "gate")
    cameras = {"gate": mediamtx.url(), "old": "whip", "quiet": {"source": mediamtx.url(), "mode": "adaptive"}}
    daemon = start(cameras, command=release.command)
    assert daemon.http("PATCH", "/api/cameras/gate", {"ratio": 0.25, "privacy": [[0, 0, 0.2, 0.2]]})[0] == 200
    assert daemon.http("PUT", "/api/cameras/yard", {"source": "whip", "token": "yard-token", "fps": 1})[0] == 201
    assert daemon.http("DELETE", "/api/cameras/old")[0] == 204
    daemon.more_clips("gate", 3)
    before = served(daemon)
    redis.client.config_set("maxmemory", 1)
    until(lambda: len(list(tmp_path.glob("state/spool/*/gate/*.msg"))) >= 3)
    assert daemon.stop() == 0
    redis.client.config_set("maxmemory", 0)
    waiting = len(list(tmp_path.glob("state/spool/*/gate/*.msg")))
    export = ["export", "gate", tmp_path / "export", "--redis", redis.url, "--json"]
    stored = lines(cli(*export, command=release.command))[0]["records"]

    daemon.command[: len(release.command)] = [sys.executable, "-m", "stillskip"]
    daemon.start()
    until(lambda: len({record.epoch for record in reader.range("gate")}) == 2)
    after = served(daemon)
    assert before["series"] - after["series"] == set()
    assert before["routes"] - after["routes"] == set()
    assert within(before["replies"], after["replies"]), (before["replies"], after["replies"])
    assert list(after["replies"]["settings"]) == ["gate", "quiet", "yard"]
    assert daemon.http("GET", "/whip/yard", token="yard-token")[0] == 204
    daemon.more_clips("quiet")
    assert daemon.stop() == 0

    records, gaps = assert_accounted(reader, "gate")
    assert {gap["cause"] for gap in gaps} <= {"overload"}
    # Among the files that waited were the last event, and any gaps from overload.
    delivered = sum(record.epoch == records[0].epoch for record in records) - stored
    assert delivered >= max(1, waiting - 1 - len(gaps))
    exported = Reader(tmp_path / "export", problems.append)
    assert [(r.id, r.hash, r.meta) for r in exported.range("gate")] == [
        (r.id, r.hash, r.meta) for r in records[:stored]
    ]
    assert exported.events("gate")[0] == reader.events("gate")[0]
    assert problems == []

    for camera in ("gate", "quiet"):
        ours = list(reader.range(camera))
        tail = ["tail", camera, "--from-start", "--count", len(ours), "--json", "--redis", redis.url]
        theirs = cli(*tail, command=release.command, timeout=60)
        assert ([line["hash"] for line in lines(theirs)], theirs.stderr) == ([record.hash for record in ours], "")
    assert within(*({key: type(value) for key, value in records[n].meta.items()} for n in (0, -1)))


def test_a_release_reads_records_with_repairs_and_its_exports_of_them_open(release, writer, redis, tmp_path, problems):
    record = repaired(make_record())
    writer.put(record)
    theirs = cli("tail", "--from-start", "--count", 1, "--json", "--redis", redis.url, command=release.command)
    assert ([line["hash"] for line in lines(theirs)], theirs.stderr) == ([record.hash], "")
    for folder, options in ((tmp_path / "old", {"command": release.command}), (tmp_path / "new", {})):
        assert lines(cli("export", "cam", folder, "--redis", redis.url, "--json", **options))[0]["records"] == 1
    assert (Reader(tmp_path / "old", problems.append).latest("cam").refill() == record.refill(pruned=True)).all()
    assert problems == []
    program = "import sys, stillskip; print(stillskip.Reader(sys.argv[1]).latest('cam').hash)"
    theirs = cli("-c", program, tmp_path / "new", command=release.python)
    assert (theirs.stdout.strip(), theirs.stderr) == (record.hash, "")
