"""Zones: cut at full size, turned and masked as their camera is, and published beside it."""

import os
import signal
from types import SimpleNamespace

import av
import numpy as np
import psutil
import pytest
from rig.basics import until
from rig.made import camera
from rig.product import cli, lines, toml
from stillskip.bench import scenes
from stillskip.pipeline.ingest.picture import Orientation, Picture, Scaler
from stillskip.pipeline.ingest.zones import Cutter

ZONE = (0.5, 0.25, 0.75, 0.75)


def cut(coded, orientation, privacy=(), zone=ZONE):
    frame = av.VideoFrame.from_ndarray(coded, format="rgb24").reformat(format="yuv420p")
    shown = (frame.height, frame.width) if orientation.transposed else (frame.width, frame.height)
    whole = camera("file.mp4", privacy=privacy, zones={"door": zone})
    cutter = Cutter(zone, SimpleNamespace(camera=whole), SimpleNamespace(frame_size=lambda *size: (512, 512)))
    picture = Picture(frame, orientation, shown, shown)
    part = cutter(picture)
    return (
        Scaler("lanczos").pixels(picture, ()),
        part,
        Scaler("lanczos").pixels(part, whole.zone_cameras()["door"].privacy),
    )


@pytest.mark.parametrize("orientation", [Orientation(*bits) for bits in np.ndindex(2, 2, 2)])
def test_a_zone_shows_its_part_of_the_shown_picture(orientation):
    whole, part, _ = cut(np.asarray(scenes.backdrop().resize((640, 480))), orientation)
    height, width, _ = whole.shape
    expected = whole[height // 4 : 3 * height // 4, width // 2 : 3 * width // 4]
    assert part.shown_size == expected.shape[1::-1]
    assert np.abs(Scaler("area").rgb(part.frame, part.shown_size, orientation).astype(int) - expected).mean() < 1


@pytest.mark.parametrize("orientation", [Orientation(), Orientation(True, False, True)])
def test_nothing_of_a_privacy_region_reaches_an_enlarged_zone(orientation):
    hidden, plain = (0.55, 0.4, 0.6, 0.5), np.full((160, 160, 3), 120, np.uint8)
    secret = plain.copy()
    shown = secret.transpose(1, 0, 2)[:, ::-1] if orientation.transposed else secret
    shown[64:80, 88:96] = (255, 0, 0)
    assert not np.array_equal(cut(plain, orientation)[2], cut(secret, orientation)[2])
    assert np.array_equal(cut(plain, orientation, [hidden])[2], cut(secret, orientation, [hidden])[2])


def test_a_zone_of_next_to_no_size_still_gives_a_picture():
    assert cut(np.zeros((64, 64, 3), np.uint8), Orientation(), zone=(0.999, 0.999, 1, 1))[1].shown_size == (8, 8)


def test_a_files_zones_are_published_as_cameras_and_change_only_for_what_is_in_them(tiny, redis, reader, tmp_path):
    video = scenes.write_video(tmp_path / "garden.mp4", scenes.garden(16, ball_from_s=11))
    zones = {"lawn": [0.4, 0.7, 0.7, 1], "sky": [0.4, 0, 0.6, 0.2]}
    (path := tmp_path / "c.toml").write_text(toml({"cameras": {"cam": {"source": str(video), "zones": zones}}}))
    assert lines(cli("run", "--config", path, "--redis", redis.url, "--model", tiny(), "--http", "off")) == []
    records = {name: list(reader.range(name)) for name in reader.cameras()}
    assert list(records) == ["cam", "cam.lawn", "cam.sky"]
    assert len({tuple(time for record in own for time in record.time_ns) for own in records.values()}) == 1
    lawn, sky = (
        [n for record in records[name] for n in record.meta["changed"]][20:] for name in ("cam.lawn", "cam.sky")
    )
    assert (max(lawn) >= 4, max(sky)) == (True, 0)
    online, offline = reader.events("cam.lawn")
    assert (online["width"], online["height"], offline["final"]) == (230, 128, True)


@pytest.mark.long
def test_a_live_zone_follows_its_camera_through_a_crash_and_a_change(start, live, mediamtx, reader):
    daemon = start({"gate": {"source": mediamtx.url(), "zones": {"door": list(ZONE)}}})
    daemon.more_clips("gate.door")
    assert daemon.http("GET", "/api/cameras/gate.door/picture.jpg")[0] == 200
    assert daemon.http("PATCH", "/api/cameras/gate.door", {"ratio": 0})[0] == 400
    assert daemon.http("POST", "/api/cameras", {"name": "gate.door", "source": "whip"})[0] == 400
    for child in psutil.Process(daemon.process.pid).children():
        if "stillskip.pipeline.ingest" in " ".join(child.cmdline()):
            os.kill(child.pid, signal.SIGKILL)
    until(lambda: [event["type"] for event in reader.events("gate.door")] == ["online", "gap", "offline", "online"])
    assert daemon.http("PATCH", "/api/cameras/gate", {"privacy": [[0.5, 0, 0.625, 1]]})[0] == 200
    assert daemon.http("GET", "/api/cameras/gate.door")[1]["privacy"] == [[0, 0, 0.5, 1]]
    assert daemon.http("PATCH", "/api/cameras/gate", {"zones": {"path": list(ZONE)}})[0] == 200
    daemon.more_clips("gate.path")
    assert reader.events("gate.door")[-1]["final"]
