"""The daemon's processes: what each holds, and what happens when one crashes, hangs or is overloaded."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from rig.account import assert_accounted
from rig.basics import ROOT, Process, until
from rig.product import TOKEN, cli
from rig.servers import Camera, MediaMtx
from stillskip.bench import scenes
from stillskip.pipeline.messages import child
from stillskip.pipeline.messages import shared as pictures

# Python runs this in every process. It makes FFmpeg's decoder crash or hang on frames of one width.
FAULT = """
import ctypes, pathlib, sys, time
marker = pathlib.Path(__file__).parents[1] / "marker"
if "stillskip.pipeline.ingest" in sys.orig_argv:
    from stillskip.pipeline.ingest.decode import decoder
    plain = decoder.PacketDecoder._accepts
    def accepts(self, frame):
        if frame.width == 200 and (frame.time or 0) > 2 and marker.exists():
            if (kind := marker.read_text()) == "once":
                marker.unlink()
            with self._feed.permit():
                time.sleep(999) if kind == "hang" else ctypes.string_at(0)
        return plain(self, frame)
    decoder.PacketDecoder._accepts = accepts
"""


def children(daemon, role):
    return [
        each for each in psutil.Process(daemon.process.pid).children() if f"stillskip.pipeline.{role}" in each.cmdline()
    ]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def causes(reader, camera):
    return [event["cause"] for event in reader.events(camera) if event["type"] == "gap"]


def metric(daemon, name):
    return float(daemon.http("GET", "/metrics")[1].decode().partition(f"\n{name} ")[2].split()[0])


@pytest.fixture
def fault(tmp_path):
    """The variables for a daemon that has the fault, and the video that brings it on."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(FAULT)
    video = scenes.write_video(tmp_path / "poison.mp4", scenes.garden(6, (200, 120), ball_from_s=1))

    def variables(kind):
        (tmp_path / "marker").write_text(kind)
        return {"PYTHONPATH": tmp_path / "site"}

    return variables, video


def test_only_the_device_has_torch_and_nothing_outlives_kill_9(own, start, tmp_path, video, ffmpeg_with_srt):
    server = own(MediaMtx(tmp_path, srt=True))
    own(Camera(tmp_path, video, server.url()))
    cameras = {"a": server.url(), "b": server.url(), "srt": f"srt://127.0.0.1:{server.ports['srt']}?streamid=read:cam"}
    named_before = set(os.listdir("/dev/shm"))
    daemon = start(cameras, ingest_processes=2)
    daemon.more_clips("srt", 1)
    supervisor, (device,), ingests = (
        psutil.Process(daemon.process.pid),
        children(daemon, "device"),
        children(daemon, "ingest"),
    )
    maps = [Path(f"/proc/{each.pid}/maps").read_text() for each in (supervisor, device, *ingests)]
    assert ["libtorch" in text for text in maps] == [False, True, False, False]
    assert ["libavcodec" in text for text in maps] == [False, False, True, True]
    assert ["memfd:stillskip-pictures" in text for text in maps] == [False, True, True, True]
    family = supervisor.children(recursive=True)
    assert len(family) == 4  # with the ffmpeg that relays SRT
    for each in family:
        each.suspend()
    daemon.kill()
    until(lambda: all(map(gone, family)), 20)
    assert not any("stillskip" in name for name in set(os.listdir("/dev/shm")) - named_before)


@pytest.mark.parametrize(
    "number", [signal.SIGSEGV, pytest.param(signal.SIGSTOP, marks=pytest.mark.long)], ids=["crash", "freeze"]
)
def test_an_ingest_process_is_replaced_and_only_its_cameras_get_a_gap(start, live, mediamtx, reader, number):
    cameras = dict.fromkeys("abcd", mediamtx.url())
    daemon = start(cameras, ingest_processes=2, steps=16)
    until(lambda: all(daemon.status(name)["cells"] for name in cameras))
    victim = children(daemon, "ingest")[0]
    victim.send_signal(number)
    until(lambda: sum("crash" in causes(reader, name) for name in cameras) == 2)
    for name in cameras:
        daemon.more_clips(name, 1)
    assert (gone(victim), metric(daemon, 'stillskip_process_restarts_total{role="ingest"}')) == (True, 1)
    assert not any(daemon.status(name)["isolated"] for name in cameras)
    (device,) = children(daemon, "device")  # it has let go of the dead process's pictures
    assert Path(f"/proc/{device.pid}/maps").read_text().count("memfd:stillskip-pictures") == 2
    assert daemon.stop() == 0
    outcomes = []
    for name in cameras:
        records, gaps = assert_accounted(reader, name)
        outcomes.append((len({record.epoch for record in records}), [g["cause"] for g in gaps if "frames" not in g]))
    assert sorted(outcomes) == [(1, []), (1, []), (2, ["crash"]), (2, ["crash"])]


@pytest.mark.parametrize("kind", ["crash", "hang"])
@pytest.mark.long
def test_a_camera_that_keeps_taking_its_process_down_is_isolated_and_named(
    own, start, live, mediamtx, reader, tmp_path, fault, kind
):
    variables, poison = fault
    own(Camera(tmp_path, poison, mediamtx.url("poison")))
    cameras = {"a": mediamtx.url(), "bad": mediamtx.url("poison"), "c": mediamtx.url()}
    daemon = start(cameras, env=variables(kind), ingest_processes=1)
    until(lambda: daemon.status("bad")["isolated"], 120)
    assert "this camera keeps causing that, and is isolated" in daemon.status("bad")["error"]
    assert metric(daemon, 'stillskip_camera_isolated{camera="bad"}') == 1
    assert {'"bad"' in line for line in daemon.text().splitlines() if "isolated" in line} == {True}
    daemon.more_clips("a", 1)
    crashes = causes(reader, "bad").count("crash")
    until(lambda: causes(reader, "bad").count("crash") > crashes, 90)
    (tmp_path / "marker").unlink()
    daemon.more_clips("bad", 1, 90)
    assert [(daemon.status(name)["isolated"], causes(reader, name).count("crash")) for name in "ac"] == [(False, 2)] * 2
    assert daemon.stop() == 0
    for name in cameras:
        assert_accounted(reader, name)


@pytest.mark.parametrize("kind", ["once", "always"])
@pytest.mark.long
def test_a_file_goes_on_where_its_process_crashed_or_is_given_up(tiny, redis, reader, video, fault, kind):
    variables, poison = fault
    options = ["--model", tiny(), "--redis", redis.url, "--http", "off"]
    result = cli(
        "run", f"bad={poison}", f"good={video}", *options, env=variables(kind) | {"STILLSKIP_INGEST_PROCESSES": 1}
    )
    assert result.returncode == (kind == "always"), result.stderr
    steps = {name: [pts for r in assert_accounted(reader, name)[0] for pts in r.pts] for name in ("bad", "good")}
    whole = [n / 2 for n in range(12)]
    assert steps["good"] == whole
    if kind == "once":
        assert steps["bad"] == whole
    else:
        assert steps["bad"] == whole[: len(steps["bad"])] != whole
        assert "not all was published for: bad" in result.stderr
        assert "crashed (SIGSEGV)" in reader.events("bad")[-1]["reason"]


@pytest.mark.long
def test_the_device_is_replaced_until_it_keeps_failing(start, live, mediamtx, reader):
    daemon = start({"gate": mediamtx.url()})
    for number in (signal.SIGKILL, signal.SIGSTOP):
        daemon.more_clips("gate", 1, 90)
        (device,) = children(daemon, "device")
        device.send_signal(number)
        until(lambda: daemon.http("GET", "/readyz")[0] == 503)
    daemon.more_clips("gate", 1, 90)
    assert not daemon.status("gate")["isolated"]
    children(daemon, "device")[0].kill()
    assert daemon.process.wait(20) == 1
    assert "the device process keeps failing" in daemon.text()
    records, _ = assert_accounted(reader, "gate")
    assert (len({record.epoch for record in records}), causes(reader, "gate").count("crash")) == (3, 3)
    assert reader.events("gate")[-1]["final"]


@pytest.mark.parametrize("role", ["device", "ingest"])
@pytest.mark.long
def test_a_stop_does_not_wait_for_a_frozen_process(start, live, mediamtx, reader, role):
    daemon = start({"gate": mediamtx.url()}, steps=6)
    daemon.more_clips("gate", 1)
    (frozen,) = children(daemon, role)
    frozen.suspend()
    assert (daemon.stop(timeout=10), gone(frozen)) == (0, True)
    assert_accounted(reader, "gate")
    assert [(e["type"], e.get("cause"), e.get("final")) for e in reader.events("gate")[-2:]] == [
        ("gap", "shutdown", None),
        ("offline", None, True),
    ]


def test_a_signal_to_every_process_is_a_clean_stop(start, live, mediamtx, reader):
    """As systemd sends it."""
    daemon = start({"gate": mediamtx.url()}, steps=200)
    until(lambda: daemon.status("gate")["frames"] >= 4)
    for each in psutil.Process(daemon.process.pid).children():
        each.terminate()
    assert daemon.stop() == 0
    assert assert_accounted(reader, "gate")[1] == []


@pytest.mark.long
def test_many_overloaded_cameras_share_few_connections_and_all_say_goodbye(start, live, mediamtx, redis, reader):
    cameras = {f"c{n}": mediamtx.url() for n in range(60)}
    daemon = start(cameras, reuse=False, timeout=30)
    until(lambda: all(each["status"]["drops"] for each in daemon.http("GET", "/api/cameras")[1]))
    assert daemon.http("GET", "/metrics")[0] == 200
    assert redis.client.info()["connected_clients"] <= 5
    assert daemon.stop(timeout=10) == 0
    assert all(reader.events(name)[-1].get("final") for name in cameras)
    for name in filter(reader.latest, cameras):
        assert_accounted(reader, name)


@pytest.mark.long
def test_a_whip_publisher_can_return_after_its_process_crashed(namespace, own, start, reader, tmp_path):
    daemon = start({"phone": "whip"}, whip_sessions=1)
    sender = [sys.executable, ROOT / "tests/rig/whip_sender.py", f"{daemon.url}/whip/phone", TOKEN, "vp8"]
    own(Process(sender, tmp_path / "first"))
    daemon.more_clips("phone", 1)
    children(daemon, "ingest")[0].kill()
    until(lambda: daemon.status("phone")["state"] == "waiting")
    own(Process(sender, tmp_path / "second"))
    daemon.more_clips("phone", 1)
    assert daemon.stop() == 0
    assert "crash" in [gap["cause"] for gap in assert_accounted(reader, "phone")[1]]


def test_an_ingest_process_whose_supervisor_is_gone_ends_without_a_traceback():
    (supervisor, far_supervisor), (link, far_link) = socket.socketpair(), socket.socketpair()
    descriptors = [far_supervisor.fileno(), far_link.fileno(), pictures.create("pictures", 2**20)]
    command = [sys.executable, "-m", "stillskip.pipeline.ingest", *child.arguments(descriptors)]
    supervisor.close()
    with link, far_link, far_supervisor:
        ended = subprocess.run(command, pass_fds=descriptors, capture_output=True, text=True, timeout=120)
    os.close(descriptors[-1])
    assert (ended.returncode, ended.stdout + ended.stderr) == (1, "")
