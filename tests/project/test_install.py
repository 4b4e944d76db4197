"""Installed outside the checkout, from a built wheel and from a git URL."""

import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from rig.basics import ROOT
from rig.made import Writer, make_record
from rig.product import cli, lines


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree as it is now."""
    folder = tmp_path / "source"
    for name in ("daemon", "kernels", "systemd"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
    ):
        run("git", *step, cwd=folder)
    return folder


def install(folder, *what):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", "--no-compile", *what)
    return [folder / "bin/stillskip"]


def lend_dependencies(folder):
    """This environment's torch and the rest, after the new one's own packages, in place of gigabytes of download."""
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "lent.pth").write_text(site.getsitepackages()[0])
    found = cli(
        "-c",
        "import stillskip_kernels as k, stillskip as s; print(k.__file__, s.__file__)",
        command=[folder / "bin/python"],
    )
    assert [Path(path).is_relative_to(packages) for path in found.stdout.split()] == [True, True]


def test_a_wheel_reads_without_torch_and_runs_with_it(own, source, tmp_path, redis, reader, tiny, video):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)  # the wheel is built from the sdist
    command = install(folder := tmp_path / "venv", *tmp_path.glob("dist/*.whl"))
    assert "No module named 'torch'" in cli("-c", "import torch", command=[folder / "bin/python"]).stderr
    own(Writer(redis.url, tmp_path)).put(make_record())
    assert (
        lines(cli("tail", "--redis", redis.url, "--from-start", "--count", 1, "--json", command=command))[0]["tokens"]
        == 12
    )
    assert (
        lines(cli("export", "cam", tmp_path / "out", "--redis", redis.url, "--json", command=command))[0]["records"]
        == 1
    )
    assert lines(cli("tokens", "--family", "qwen2.5-vl", "--frames", 4, "--json", command=command))[0]["total"] == 1440
    refusal = cli("run", video, command=command)
    assert (refusal.returncode, refusal.stderr.count("\n"), "stillskip[ingest]" in refusal.stderr) == (2, 1, True)
    cli("systemd", tmp_path / "units", command=command)
    assert {path.name for path in (tmp_path / "units").iterdir()} == {
        path.name for path in (ROOT / "systemd").iterdir()
    }
    lend_dependencies(folder)
    assert (
        lines(cli("run", f"file={video}", "--model", tiny(), "--redis", redis.url, "--http", "off", command=command))
        == []
    )
    assert len(list(reader.range("file"))) == 2
    assert next(folder.glob("lib/*/site-packages/stillskip/console/static/index.html")).is_file()


@pytest.mark.long
def test_a_git_url(source, tmp_path, redis, reader, tiny, video):
    command = install(folder := tmp_path / "venv", "--no-deps", f"git+file://{source}")
    lend_dependencies(folder)
    assert (
        lines(cli("run", f"file={video}", "--model", tiny(), "--redis", redis.url, "--http", "off", command=command))
        == []
    )
    assert len(list(reader.range("file"))) == 2
