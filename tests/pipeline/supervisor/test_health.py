"""Healthy means publishing: whatever stops that shows, or is refused at the start."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from rig.basics import ffmpeg, until
from rig.made import Writer, make_record
from rig.product import cli
from rig.rtsp import RtspCamera, coded, drifting
from rig.servers import Redis, Relay
from safetensors.numpy import load_file, save_file
from stillskip import Reader
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError
from structlog.testing import capture_logs

# Python runs this in every process. It breaks one of the daemon's own threads.
BROKEN_THREAD = """
import sys
if "run" in sys.orig_argv:
    from stillskip.pipeline.publish.spool import Spool
    Spool.persist = lambda self, older_than_s, may_drop: not older_than_s or 1 / 0
"""


@pytest.fixture
def mock(own):
    return own(RtspCamera(coded(drifting())))


def test_a_failed_camera_shows_everywhere_and_stays_failed(own, start, tiny, mock):
    large = own(RtspCamera(coded([np.zeros((1848, 1848, 3), np.uint8)] * 2), rate=2))
    daemon = start(
        {"good": mock.url, "bad": {"source": large.url, "steps": 256}}, tiny("qwen2_vl"), max_pixels=4 * 10**6
    )
    until(lambda: daemon.status("bad")["state"] == "failed")
    daemon.more_clips("good")
    assert (daemon.status("bad")["state"], daemon.status("bad")["publishing"]) == ("failed", False)
    assert daemon.http("GET", "/readyz")[0] == 503
    metrics = daemon.http("GET", "/metrics")[1].decode()
    for line in ('failed{camera="bad"} 1', 'publishing{camera="bad"} 0', 'publishing{camera="good"} 1'):
        assert f"stillskip_camera_{line}" in metrics
    assert daemon.status("bad")["error"] in daemon.text()


def test_a_dead_thread_ends_the_daemon(start, redis, mock, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(BROKEN_THREAD)
    daemon = start({"cam": mock.url}, env={"PYTHONPATH": tmp_path / "site"})
    redis.client.config_set("maxmemory", 1)
    assert daemon.process.wait(30) == 1
    assert "the thread spool failed: ZeroDivisionError" in daemon.text()


@pytest.mark.parametrize("tail", ["?timeout=5", "?socket_timeout=0", "?db=x", "/one", "?ssl_ca_certs=/nowhere"])
def test_an_unusable_redis_url_is_refused_at_the_start(tail):
    with pytest.raises(ConfigError, match=r"^redis"):
        Connection(f"redis://127.0.0.1:1{tail}")


def test_that_refusal_is_exit_2(redis):
    result = cli("run", "whip", "--redis", f"{redis.url}?timeout=5")
    assert (result.returncode, "unknown option" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def leave_a_spool(redis, tmp_path, **settings):
    writer = Writer(redis.url, tmp_path, **settings).put(make_record(0))
    redis.client.config_set("maxmemory", 1)
    writer.put(make_record(1), wait=False).kill()
    writer.outbox.spool.close()
    redis.client.config_set("maxmemory", 0)
    return next(tmp_path.glob("spool/*/cam"))


def test_stray_files_in_the_spool_are_named_and_skipped(own, redis, reader, tmp_path):
    folder, strays = leave_a_spool(redis, tmp_path), ["notes.txt", "copy of 1.msg", f"{7:016d}.msg"]
    for name in strays[:2]:
        (folder / name).write_text("mine")
    (folder / strays[2]).mkdir()
    with capture_logs() as logs:
        own(Writer(redis.url, tmp_path)).drain()
    assert {Path(line["file"]).name for line in logs if "file" in line} == set(strays)
    assert [record.seq for record in reader.range("cam")] == [0, 1]
    assert all((folder / name).exists() for name in strays)


def test_a_leftover_spool_keeps_its_streams_retention(own, redis, tmp_path):
    leave_a_spool(redis, tmp_path, max_age="30d", max_bytes="9GB")
    own(Writer(redis.url, tmp_path, "other")).publisher.deliver_leftovers()
    until(lambda: redis.client.xlen("stillskip:{cam}:clips") == 2)
    bounds = redis.client.hmget("stillskip:{cam}:state", "max_age", "max_bytes")
    assert list(map(float, bounds)) == [30 * 86400, 9e9]


def test_rows_that_are_not_finite_do_not_make_movement_still(small, redis, reader, tmp_path):
    """The tower is rigged to overflow on the red first picture, and is sound on grey ones."""
    model = shutil.copytree(small, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    patches = next(value for name, value in weights.items() if name.endswith("patch_embedding.weight"))
    patches[0] = 0
    patches[0, :2, 0, 0] = 2.0**127, -(2.0**127)
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    frames = np.random.default_rng(0).integers(0, 255, (33, 4, 4, 1), np.uint8).repeat(32, 1).repeat(32, 2).repeat(3, 3)
    frames[0] = 255, 0, 0
    frames.tofile(tmp_path / "raw")
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "128x128", "-r", 2, "-i", tmp_path / "raw"]
    ffmpeg(*raw, "-c:v", "png", tmp_path / "cam.mov")
    options = ["--mode", "adaptive", "--dtype", "float32", "--no-background", "--http", "off", "--redis", redis.url]
    cli("run", tmp_path / "cam.mov", "--model", model, *options)
    records = list(reader.range("cam"))
    assert len(records) >= 3 and all(sum(record.counts[1:]) for record in records[:-1])
    assert all(np.isfinite(record.rows.astype(np.float32)).all() for record in records)
    assert "encoder_error" in [event.get("cause") for event in reader.events("cam")]


def test_behind_one_address_the_new_primary_is_found(own, tmp_path):
    old, new = own(Redis(tmp_path)), own(Redis(tmp_path))
    relay = own(Relay(old.port))
    writer = own(Writer(f"redis://127.0.0.1:{relay.port}", tmp_path)).put(make_record(0))
    relay.target = new.port
    old.client.replicaof("127.0.0.1", new.port)
    writer.put(make_record(1))
    assert Reader(new.url).latest("cam").seq == 1


def test_a_large_record_gets_through_a_slow_link(own, redis, reader, tmp_path):
    slow = own(Relay(redis.port, from_client=lambda data: time.sleep(len(data) / 8e6) or data))
    record = make_record(rows=np.ones((12, 900_000), np.float16))  # 22 MB, which takes over two timeouts
    own(Writer(f"redis://127.0.0.1:{slow.port}?socket_timeout=1.2", tmp_path)).put(record)
    assert reader.latest("cam").hash == record.hash


def test_children_inherit_no_secret(own, start):
    locked = own(RtspCamera(coded(drifting()), digests=("MD5",), password="hunter-one"))
    env = {"GATE": "hunter-one", "HF_TOKEN": "hunter-two", "STILLSKIP_ENGINE_KEY": "hunter-three"}
    daemon = start({"cam": {"source": locked.url, "username": "me", "password_env": "GATE"}}, env=env)
    daemon.more_clips("cam", 1)
    children = psutil.Process(daemon.process.pid).children(True)
    assert len(children) == 2
    for child in children:
        assert "hunter" not in os.linesep.join([*child.environ().values(), *child.cmdline()])
