"""The kit for an offline GPU machine, rehearsed on the CPU with no package but the kit's and those of that machine."""

import json
import os
import platform
import sys
import textwrap
import time
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import psutil
import pytest
from rig.basics import ROOT, need
from rig.product import cli

SCRIPTS = ROOT / "scripts"


def machine_like_the_gpus(folder):
    """The command of a Python that has only the packages that the kit counts on, no programs of ours, and no caches."""
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/python*/site-packages")
    for name in tomllib.loads((SCRIPTS / "gpu_packages.toml").read_text())["present"]:
        package = distribution(name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(package.locate_file(top))
    variables = [
        f"HOME={folder}",
        "PATH=/usr/bin:/bin",
        f"PYTEST_XDIST_WORKER={os.environ.get('PYTEST_XDIST_WORKER', 'gw7')}",
    ]
    return ["env", "--ignore-environment", *variables, folder / "venv/bin/python"]


def reports(folder):
    return {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_every_stage_runs_from_the_kit_alone(tmp_path):
    need(platform.machine() == "x86_64", "an x86-64 machine, to make the kit")
    kit, python = tmp_path / "kit.tar.xz", machine_like_the_gpus(tmp_path)
    version = "{}.{}".format(*sys.version_info)
    made = cli(SCRIPTS / "gpu_kit.py", "--quick", "--python", version, "--out", kit, command=[sys.executable])
    assert made.returncode == 0, made.stderr
    assert "No module named 'av'" in cli("-c", "import av", command=python).stderr

    # The other tests may leave it a quarter of the machine.
    options = ["--out", tmp_path / "out", "--device", "cpu", "--kit", kit, "--seconds", 3000]
    checked = cli(SCRIPTS / "gpu_check.py", *options, command=python, timeout=1400)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    figures = {name: report["figures"] for name, report in reports(tmp_path / "out").items()}
    assert sorted(figures) == ["bench", "cameras", "encoder", "environment", "llm", "nvdec", "tests"]
    assert [line["outcome"] for line in figures["tests"]] == ["passed"] * 3
    assert [line["tiles"] for line in figures["encoder"] if "error" in line] == [1, 4] * 2
    compared = [line for line in figures["bench"] if line.get("input") == "drawn.mp4"]
    assert [line["device_speedup"] > 0 < line["baseline"]["published_bytes"] for line in compared] == [True] * 2
    assert [line["cameras"] for line in figures["cameras"]] == [1, 2]
    assert ([line["nvdec"] for line in figures["nvdec"][1:]], len(figures["llm"])) == ([True, False], 2)


def test_a_stage_that_hangs_or_fails_keeps_its_figures_and_stops_no_other(tmp_path):
    (stages := tmp_path / "scripts/gpu_stages").mkdir(parents=True)
    (script := stages.with_name("gpu_check.py")).write_bytes((SCRIPTS / "gpu_check.py").read_bytes())
    hangs = """
        import subprocess, time
        print('{"server": %d}' % subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)
    """
    for name, code in {"encoder": hangs, "bench": "print('no figure'); 1 / 0", "llm": "print('{\"done\": 1}')"}.items():
        (stages / f"{name}.py").write_text(textwrap.dedent(code))
    options = ["--installed", "--seconds", 20, "--only", "llm", "--only", "encoder", "--only", "bench"]
    started = time.monotonic()
    assert cli(script, "--out", tmp_path / "out", *options, command=[sys.executable]).returncode == 1
    assert time.monotonic() - started < 300
    hung, failed, last = (reports(tmp_path / "out")[name] for name in ("encoder", "bench", "llm"))
    assert [each["outcome"] for each in (hung, failed, last)] == ["out of time", "failed", "passed"]
    server = hung["figures"][0]["server"]
    assert not psutil.pid_exists(server) or psutil.Process(server).status() == psutil.STATUS_ZOMBIE
    assert ("no figure" in failed["log"], "ZeroDivisionError" in failed["log"]) == (True, True)
    assert last["figures"] == [{"done": 1}]


@pytest.mark.long
def test_the_kit_fits_in_64_mib_with_the_repository(tmp_path):
    need(platform.machine() == "x86_64", "an x86-64 machine, to make the kit")
    made = cli(SCRIPTS / "gpu_kit.py", "--out", tmp_path / "kit.tar.xz", command=[sys.executable], timeout=590)
    assert made.returncode == 0, made.stderr
    assert Path(tmp_path, "kit.tar.xz").stat().st_size < 62 * 2**20
