"""Tests and measures the GPU's path in nine minutes, offline, from the file that `make gpu-kit` has packed.

Each stage is a process with a deadline. Its figures are written to OUT/STAGE.json as they come, and whatever becomes
of it, the next one runs. This script needs nothing but Python.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import tomllib
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".kit/kit.tar.xz"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stillskip/gpu-check")
# In their order, with their shares of the time. What one leaves over goes to the next.
STAGES = {"environment": 30, "tests": 140, "encoder": 60, "bench": 130, "cameras": 90, "nvdec": 45, "llm": 30}
_SECONDS = 540  # in which the shares are given
_LOG_CHARACTERS = 30_000
_ENDING_S = 3.0  # for the last stage's processes to go


def unpack(kit: Path) -> Path:
    """Once for each kit."""
    folder = CACHE / f"kit-{kit.stat().st_size}"
    if not folder.exists():
        for older in CACHE.glob("kit-*"):
            shutil.rmtree(older)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tarfile.open(kit, "r|xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
            archive.extractall(unfinished := CACHE / "kit-unfinished")
        unfinished.rename(folder)
    wanted, running = json.loads((folder / "kit.json").read_text())["python"], "{}.{}".format(*sys.version_info)
    if wanted != running:
        sys.exit(f"{kit} is for Python {wanted}, and this is {running}: make gpu-kit ARGS='--python {running}'")
    return folder


def register_entry_points() -> Path:
    """The source is not installed there, so this writes what pip would. Returns the folder to put on the path."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, entries in groups.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata := CACHE / "metadata/stillskip-0.dist-info").mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: stillskip\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return metadata.parent


def stage_environment(kit: Path | None, device: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    paths = [ROOT / name for name in ("daemon", "kernels", "tests", "scripts")]
    if kit:
        paths += [kit / "site", register_entry_points()]
        variables |= {"PATH": f"{kit / 'bin'}{os.pathsep}{os.environ['PATH']}", "STILLSKIP_SHARED": str(kit)}
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    return variables | {"GPU_CHECK_DEVICE": device, "GPU_CHECK_MODELS": str(CACHE / "models")}


class Report:
    """One stage's JSON file, which is whole at any moment."""

    def __init__(self, path: Path, deadline_s: float) -> None:
        self._path = path
        self.values: dict[str, Any] = {"stage": path.stem, "deadline_s": round(deadline_s), "figures": []}
        self.update(outcome="running")

    def update(self, **values: Any) -> None:
        self.values |= values
        (draft := self._path.with_suffix(".tmp")).write_text(json.dumps(self.values, indent=1))
        draft.replace(self._path)

    def follow(self, output: IO[str], log: IO[str]) -> None:
        """A stage prints each of its figures as a line of JSON."""
        for line in output:
            try:
                self.update(figures=[*self.values["figures"], json.loads(line)])
            except ValueError:
                log.write(line)


def run_stage(name: str, out: Path, deadline_s: float, variables: dict[str, str]) -> dict[str, Any]:
    report, started = Report(out / f"{name}.json", deadline_s), time.monotonic()
    with tempfile.TemporaryFile("a+", errors="replace") as log, tempfile.TemporaryDirectory() as scratch:
        stage = subprocess.Popen(
            [sys.executable, "-m", f"gpu_stages.{name}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env=variables | {"TMPDIR": scratch},
            cwd=ROOT,
            start_new_session=True,
            errors="replace",
        )
        reader = threading.Thread(target=report.follow, args=(stage.stdout, log), daemon=True)
        reader.start()
        try:
            outcome = "failed" if stage.wait(deadline_s) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        finally:  # its servers are in its group, and a daemon's children die with the daemon
            with contextlib.suppress(ProcessLookupError):
                os.killpg(stage.pid, signal.SIGKILL)
        reader.join(_ENDING_S)
        log.seek(0)
        report.update(outcome=outcome, seconds=round(time.monotonic() - started, 1), log=log.read()[-_LOG_CHARACTERS:])
    return report.values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses, with tiny towers")
    parser.add_argument("--only", choices=STAGES, action="append", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--seconds", type=float, default=_SECONDS, help="for all the stages that run")
    parser.add_argument("--kit", type=Path, default=KIT)
    parser.add_argument("--installed", action="store_true", help="use this Python's packages, and no kit")
    options = parser.parse_args()
    end = time.monotonic() + options.seconds - _ENDING_S
    if not (options.installed or options.kit.exists()):
        sys.exit(f"there is no {options.kit}: run make gpu-kit where there is a network, or give --installed")
    options.out.mkdir(parents=True, exist_ok=True)
    variables = stage_environment(None if options.installed else unpack(options.kit), options.device)
    waiting, outcomes = {name: share for name, share in STAGES.items() if name in (options.only or STAGES)}, {}
    for name in list(waiting):
        later_s = (sum(waiting.values()) - waiting.pop(name)) * options.seconds / _SECONDS
        result = run_stage(name, options.out, max(1, end - time.monotonic() - later_s), variables)
        outcomes[name] = result["outcome"]
        print(f"{name}: {result['outcome']} after {result['seconds']} s", flush=True)
        if result["outcome"] != "passed":
            print(result["log"][-1200:], flush=True)
    sys.exit(any(outcome != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
