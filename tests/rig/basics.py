import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from stillskip.runtime.programs import find_program

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("STILLSKIP_SHARED", ROOT.parent / "shared"))
SMALL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
_used_ports = set()


def need(present, what):
    """What a contributor may lack is skipped for them, and is a failure in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder])
    need(mount.returncode == 0, "the right to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def shared(name):
    need((SHARED / name).exists(), "the footage and vectors in ../shared or STILLSKIP_SHARED")
    return SHARED / name


def ffmpeg(*arguments, program="ffmpeg"):
    """Or ffprobe, which comes with it."""
    command = [Path(find_program("ffmpeg")).with_name(program), "-v", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def free_port():
    """An even port whose successor is free too, below the kernel's own range and apart from other test workers'."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw7")[2:]) % 8
    while True:
        port = random.SystemRandom().randrange(12000 + 2400 * worker, 14400 + 2400 * worker, 2)
        try:
            for number in (port, port + 1):
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    with socket.socket(type=kind) as probe:
                        probe.bind(("127.0.0.1", number))
        except OSError:
            continue
        if port not in _used_ports:
            _used_ports.add(port)
            return port


def until(condition, timeout=60, what=""):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what or condition}"
        time.sleep(0.1)
    return result


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Process:
    """Can be killed, frozen and started again. Its stderr goes to `log`, and its stdout to `out`."""

    def __init__(self, command, log, env=None):
        self.command, self.log, self.out = [str(part) for part in command], Path(log), Path(f"{log}.out")
        self.env = os.environ | {key: str(value) for key, value in (env or {}).items()}
        self.start()

    def start(self):
        with self.log.open("a") as log, self.out.open("a") as out:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=out, stderr=log, env=self.env, cwd=self.log.parent
            )
        return self

    def send(self, number):
        self.process.send_signal(number)

    def freeze(self):
        self.send(signal.SIGSTOP)

    def thaw(self):
        self.send(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, number=signal.SIGTERM, timeout=10):
        self.send(number)
        return self.process.wait(timeout)

    def text(self):
        return self.log.read_text() + self.out.read_text()
