"""The shipped units under a real systemd, which is PID 1 of namespaces that the test makes."""

import json
import os
import shutil
import site
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest
from rig.basics import ROOT, Process, need, until
from rig.engine import StandIn
from rig.product import TOKEN, toml
from rig.servers import Camera, MediaMtx
from stillskip.runtime.programs import find_program

# Stands at the path in ExecStart. It is the real command line.
LAUNCHER = """#!/opt/lent/0/bin/python{version}
from stillskip.cli import main
main()
"""
# There is no journal and no early boot here, and the test cannot wait two minutes.
DROP_IN = """[Unit]
DefaultDependencies=no
[Service]
StandardOutput=append:/run/test/log
StandardError=inherit
Environment=LD_LIBRARY_PATH=/opt/lent/0/lib PATH=/opt/lent/6/bin:/usr/bin:/bin
Environment=PYTHONPATH=/opt/lent/2:/opt/lent/3:/opt/lent/1
RestartSec=1s
"""


class Systemd(Process):
    def __init__(self, folder, model, *more):
        hierarchy = next((m.mountpoint for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2"), None)
        need(Path("/lib/systemd/systemd").exists() and hierarchy, "systemd and cgroup v2")
        lent = [sys.base_prefix, site.getsitepackages()[0], ROOT / "daemon", ROOT / "kernels", model, *more]
        for name in (
            "units/service.d",
            "units/stillskip.service.d",
            "etc/secrets",
            "opt/stillskip/bin",
            "var/lib",
            "var/cache",
            *(f"opt/lent/{n}" for n in range(len(lent))),
        ):
            (folder / name).mkdir(parents=True)
        for unit in ROOT.glob("systemd/*.service"):
            shutil.copy(unit, folder / "units")
        (folder / "units/test.target").write_text("[Unit]\nDefaultDependencies=no\n")
        (folder / "units/service.d/test.conf").write_text(DROP_IN)
        (folder / "units/stillskip.service.d/short.conf").write_text("[Service]\nWatchdogSec=8s\n")
        (launcher := folder / "opt/stillskip/bin/stillskip").write_text(
            LAUNCHER.format(version="{}.{}".format(*sys.version_info))
        )
        launcher.chmod(0o755)
        self.cgroup = Path(hierarchy, f"stillskip-test-{os.getpid()}")
        self.cgroup.mkdir()
        self.folder, self._lent = folder, lent

    def boot(self):
        unshare = [
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount",
            "--mount-proc",
            "--uts",
            "--ipc",
            "--cgroup",
        ]
        enter = ["sh", "-c", f'echo $$ >{self.cgroup}/cgroup.procs && exec "$@"', "-"]
        super().__init__(
            [*enter, *unshare, "bash", ROOT / "tests/rig/boot.sh", self.folder, *self._lent], self.folder / "log"
        )

        def booted():
            assert self.process.poll() is None, self.text()
            return [child.pid for child in psutil.Process(self.process.pid).children() if child.name() == "systemd"]

        (self.pid,) = until(booted)
        until(lambda: self.ctl("is-active", "test.target").stdout == "active\n")

    def ctl(self, *arguments):
        return subprocess.run(
            ["nsenter", "-t", str(self.pid), "-m", "-p", "-C", "systemctl", *arguments],
            capture_output=True,
            text=True,
            timeout=200,
        )

    def show(self, name, unit="stillskip"):
        return self.ctl("show", "--value", "-p", name, unit).stdout.strip()

    def kill(self):
        if hasattr(self, "process"):
            super().kill()
        until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self.cgroup, topdown=False):
            os.rmdir(folder)


def readable_copy(source, folder):
    shutil.copytree(source, folder)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    return folder


@pytest.fixture
def model(tiny, tmp_path):
    return readable_copy(tiny(), tmp_path / "model")


@pytest.mark.long
def test_the_shipped_units(namespace, own, tmp_path, model, redis, reader, video):
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "me", "pass": "credential", "permissions": [{"action": "read"}]},
    ]
    server = own(MediaMtx(tmp_path, webrtc=True, authInternalUsers=users))
    own(Camera(tmp_path, video, server.url()))
    login = {"username": "me", "password_file": "secret_gate", "watch": [{"question": "Anybody?"}]}
    cameras = {
        "rtsp": {"source": server.url()} | login,
        "whep": {"source": f"whep://127.0.0.1:{server.ports['webrtc']}/cam/whep"} | login,
    }
    engine, systemd = own(StandIn("/opt/lent/4")), own(Systemd(tmp_path / "root", model))
    settings = {
        "model": "/opt/lent/4",
        "redis": redis.url,
        "engine": engine.url,
        "fps": 4,
        "threads": 1,
        "cameras": cameras,
    }
    (systemd.folder / "etc/stillskip.toml").write_text(toml(settings))
    (systemd.folder / "etc/gpu0.toml").write_text("ratio = 7")
    (systemd.folder / "etc/secrets/gate").write_text("credential\n")
    (systemd.folder / "etc/secrets").chmod(0o700)
    systemd.boot()

    assert systemd.ctl("start", "stillskip", "stillskip-worker@1").returncode == 0, systemd.text()
    assert '"ready"' in systemd.text()
    until(lambda: all(reader.latest(name) for name in cameras) and engine.requests, what="records and a worker")
    until(lambda: "2 online" in systemd.show("StatusText"))
    assert systemd.ctl("reload", "stillskip").returncode == 0
    assert "configuration reloaded" in systemd.text()
    assert systemd.ctl("reload", "stillskip-worker@1").returncode == 0
    for path, text, cause in [("stillskip.toml", "ratio = 7", "must be in"), ("secrets/gate", "new", "a restart")]:
        before = (file := Path(f"/proc/{systemd.pid}/root/etc/stillskip", path)).read_text()
        file.write_text(text)
        assert systemd.ctl("reload", "stillskip").returncode != 0
        assert cause in systemd.text()
        file.write_text(before)

    assert systemd.ctl("start", "stillskip@0").returncode != 0
    assert systemd.show("NRestarts") == "0"
    epoch = reader.latest("rtsp").epoch
    (device,) = [
        each for each in psutil.Process(systemd.pid).children(True) if "stillskip.pipeline.device" in each.cmdline()
    ]
    device.suspend()
    until(lambda: systemd.show("NRestarts") == "1", what="the watchdog")
    until(lambda: reader.latest("rtsp").epoch > epoch, 120)
    assert "restart" in [event.get("cause") for event in reader.events("rtsp")]
    assert [systemd.show(name, "stillskip@0") for name in ("ActiveState", "ExecMainStatus", "NRestarts")] == [
        "failed",
        "2",
        "0",
    ]
    systemd.ctl("stop", "stillskip", "stillskip-worker@1")
    assert [systemd.show("Result", unit) for unit in ("stillskip", "stillskip-worker@1")] == ["success"] * 2


@pytest.mark.long
def test_the_units_of_up_the_archiver_and_the_console(namespace, own, tmp_path, model, tiny_search, redis):
    redis_folder = Path(find_program("redis-server")).parents[1]
    systemd = own(Systemd(tmp_path / "root", model, readable_copy(tiny_search, tmp_path / "search"), redis_folder))
    settings = {"model": "/opt/lent/4", "search_model": "/opt/lent/5", "threads": 1, "http_token": TOKEN}
    (systemd.folder / "etc/stillskip.toml").write_text(toml(settings | {"cameras": {"phone": {"source": "whip"}}}))
    for unit in ("archiver", "console"):
        (folder := systemd.folder / f"units/stillskip-{unit}.service.d").mkdir()
        variables = f"STILLSKIP_REDIS={redis.url} STILLSKIP_FLEET=f STILLSKIP_ARCHIVE=/var/lib/stillskip-archive"
        (folder / "fleet.conf").write_text(f"[Service]\nEnvironment={variables}\n")
    systemd.boot()

    def get(port, path):
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {TOKEN}"})
        return json.load(urllib.request.urlopen(request))

    units = ["stillskip-up", "stillskip-archiver", "stillskip-console"]
    assert systemd.ctl("start", *units).returncode == 0, systemd.text()
    until(lambda: get(8787, "/api/overview")["states"] == {"waiting": 1}, 180, systemd.text)
    until(lambda: get(8787, "/api/overview")["roles"] == {"worker": 1, "archiver": 1}, 180, systemd.text)
    assert get(8788, "/api/search?q=red") == []
    assert systemd.ctl("reload", "stillskip-up").returncode == 0, systemd.text()
    systemd.ctl("stop", *units)
    assert [systemd.show("Result", unit) for unit in units] == ["success"] * 3
    assert ("code=" in systemd.text(), "starting it again" in systemd.text()) == (False, False)
