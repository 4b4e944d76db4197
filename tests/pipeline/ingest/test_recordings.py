"""Files that are cut, split or unusual, and local webcams."""

import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
import pytest
from rig.basics import ROOT, ffmpeg, shared
from rig.made import camera, play
from rig.product import cli, lines
from stillskip.config.load import name_sources
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.sources.recording_times import named_time

TEN_SECONDS = ["-f", "lavfi", "-i", "testsrc2=160x120:10:d=10"]
CONTAINERS = {
    "mp4": ["-movflags", "faststart"],
    "mkv": ["-cluster_time_limit", 300],
    "webm": ["-c:v", "vp8"],
    "avi": [],
    "flv": [],
    "ivf": ["-c:v", "vp8"],
}


def seconds(screen):
    return [round((frame.stamp.time_ns - screen.start_ns) / 1e9, 1) for frame in screen.frames]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_file_cut_short_has_a_gap_up_to_its_stated_end_and_a_whole_one_has_none(tmp_path, kind):
    longer_sound = [] if kind == "ivf" else ["-f", "lavfi", "-i", "sine=d=13"]
    ffmpeg(*TEN_SECONDS, *longer_sound, "-g", 10, *CONTAINERS[kind], whole := tmp_path / f"whole.{kind}")
    assert play(camera(whole)).gaps == play(camera(whole, keyframes_only=True)).gaps == []
    ffmpeg(*TEN_SECONDS, "-g", 10, *CONTAINERS[kind], path := tmp_path / f"cut.{kind}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    screen = play(camera(path, fps=10))
    cause, since, until = screen.gaps[-1]
    assert 2 < seconds(screen)[-1] < 7
    assert (cause, since, until) == (
        "damaged_file",
        pytest.approx(seconds(screen)[-1], abs=0.21),
        pytest.approx(10, abs=0.3),
    )


def test_damage_in_the_middle_is_a_gap_there(tmp_path):
    ffmpeg(*TEN_SECONDS, "-c:v", "mjpeg", path := tmp_path / "v.mkv")
    data = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in container.demux():
            if packet.size and 4000 <= packet.pts < 6000:
                data[packet.pos + 4 : packet.pos + 4 + packet.size] = bytes(packet.size)
    path.write_bytes(data)
    assert play(camera(path)).gaps == [("damaged_file", 4.0, 6.0)]


@pytest.mark.parametrize("decode", ["all", "lazy"])
@pytest.mark.parametrize("codec", [["libx264"], ["libx265", "-x265-params", "log-level=0"]], ids=["h264", "hevc"])
def test_a_file_cut_between_keyframes_loses_no_frame_that_ffmpeg_shows(tmp_path, codec, decode):
    ffmpeg(*TEN_SECONDS, "-g", 40, "-c:v", *codec, whole := tmp_path / "whole.mp4")
    ffmpeg("-ss", 1.5, "-i", whole, "-c", "copy", path := tmp_path / "cut.mp4")
    shown = ffmpeg("-i", path, "-fps_mode", "passthrough", "-s", "2x2", "-f", "rawvideo", "-pix_fmt", "gray", "-")
    screen = play(camera(path, fps=10, decode=decode))
    assert (len(screen.frames), screen.gaps) == (len(shown) // 4, []) == (85, [])


def shade(path, level, length=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    ffmpeg("-f", "lavfi", "-i", f"color=0x{level:02x}{level:02x}{level:02x}:64x48:10:d={length}", path)


def levels(screen):
    return [round(frame.pixels.mean() / 10) * 10 for frame in screen.frames]


def test_a_folder_or_glob_is_one_camera_in_the_order_of_its_numbers(tmp_path):
    for number, suffix in ((1, "mp4"), (2, "ts"), (10, "mkv")):
        shade(tmp_path / f"[nvr]/part{number}.{suffix}", 20 * number)
    (tmp_path / "[nvr]/part1.jpg").write_text("a thumbnail")
    for source in (tmp_path / "[nvr]", tmp_path / "*/part*"):
        screen = play(camera(source, fps=1))
        assert (levels(screen), seconds(screen)) == ([20, 20, 40, 40, 200, 200], [0, 1, 2, 3, 4, 5])
        assert (len({frame.stamp.epoch for frame in screen.frames}), screen.gaps) == (1, [])
    with pytest.raises(SourceError, match="none matches"):
        play(camera(tmp_path / "*.avi"))


def test_segments_keep_their_times_across_a_missing_and_a_broken_one(tmp_path):
    for second in (0, 2, 10, 12, 14):
        shade(tmp_path / f"2026-03-01/23/59.{second:02}.mp4", 10 * second + 20)
    (tmp_path / "2026-03-01/23/59.12.mp4").write_bytes(bytes(999))
    screen = play(camera(tmp_path, fps=1))
    assert seconds(screen) == [0, 1, 2, 3, 10, 11, 14, 15]
    assert screen.gaps == [("no_recording", 4, 10), ("damaged_file", 12, 14)]


def test_last_night_is_dated_as_told_and_reading_it_again_adds_only_what_is_new(tmp_path, small, redis, reader):
    def run():
        options = ["--model", small, "--redis", redis.url, "--http", "off", "--start-time", "2026-03-01T22:00Z"]
        return cli("run", f"night={tmp_path / 'nvr'}", *options)

    start = datetime(2026, 3, 1, 22, tzinfo=UTC)
    for number in (1, 2):
        shade(tmp_path / f"nvr/{number}.mp4", 50 * number, 4)
        assert lines(run()) == []
    times = [at / 1e9 - start.timestamp() for record in reader.range("night", start) for at in record.time_ns]
    assert times == [step / 2 for step in range(16)]
    recorded, offline = reader.coverage("night")
    assert (recorded.kind, recorded.until_ns - recorded.since_ns, offline.reason) == ("recorded", 8e9, "end of file")
    assert "give it another name" in run().stderr


@pytest.fixture
def in_copenhagen(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "path",
    [
        "gate/20260301-220509.mp4",
        "gate/2026-03-01T21-05-09Z.mkv",
        "1999-01-01/NVR_ch1_main_20260301220509_20260301230000.dav",
        "recordings/2026-03-01/21/gate2/05.09.mp4",  # Frigate's are in UTC
        "2026-03-01/001/dav/22/22.05.09-22.06.00[M][0@0][0].dav",
        "2026/03/01/22/05.09.mp4",
        "2026-03-01/220509.mp4",
        "1772399109-1772399200.mp4",
        "2026-03-01 22_05_09-2026-03-01 22_06_00.mp4",
        "20260301_220509_tp00017.mp4",
        "Gate - 3-1-2026, 10.05.09pm.mp4",
        "G4 Pro 3-1-2026, 16.05.09 GMT-5 - 3-1-2026, 16.10.00 GMT-5.mp4",
        "G4 Pro 3-2-2026, 2.35.09 GMT+5.30.mp4",
        "74ACB9_0_rotating_1772399109000.mp4",
    ],
)
def test_a_recorders_path_gives_its_time(in_copenhagen, path):
    assert named_time(Path("/nvr", path)) == datetime(2026, 3, 1, 21, 5, 9, tzinfo=UTC)


@pytest.mark.parametrize("path", ["part2.mp4", "2026-03-01/gate.mp4", "20261399-000000.mp4", "a1772399109f.mp4"])
def test_a_path_without_a_time_gives_none(path):
    assert named_time(Path("/nvr", path)) is None


def test_recordings_are_dated_and_ordered_by_their_names_or_a_warning_says_not(tmp_path, small, redis, reader):
    for name in ("12.10.00am", "9.00.00am", "1.05.00pm"):
        shade(tmp_path / f"unifi/Gate - 3-1-2026, {name}.mp4", 50, 1)
    for name in ("20260301-100000", "spare"):
        shade(tmp_path / f"mixed/{name}.mp4", 50, 1)
    sources = [f"{name}={tmp_path / name}" for name in ("unifi", "mixed")]
    result = cli(
        "run", *sources, "--fps", 1, "--model", small, "--redis", redis.url, "--http", "off", env={"TZ": "UTC"}
    )
    times = [datetime.fromtimestamp(at / 1e9, UTC) for record in reader.range("unifi") for at in record.time_ns]
    assert [f"{each:%F %T}" for each in times] == [f"2026-03-01 {at}:00" for at in ("00:10", "09:00", "13:05")]
    (warning,) = [line for line in result.stderr.splitlines() if "not placed by their names" in line]
    assert "spare.mp4" in warning


def test_the_default_track_and_not_a_thumbnail(tmp_path):
    inputs = ["-f", "lavfi", "-i", "color=black:32x32:1:d=1", *TEN_SECONDS, "-map", 0, "-map", 1]
    for default in (0, 1):
        flags = [f"-disposition:{default}", "default", f"-disposition:{1 - default}", 0]
        ffmpeg(*inputs, *flags, path := tmp_path / f"{default}.mkv")
        assert [len(play(camera(path, track=track)).frames) for track in (None, 0, 1)] == [20, 1, 20]
    assert len(play(camera(shared("cases/cameras/two.mkv"))).frames) == 24


@pytest.mark.parametrize("room", [29315, 7000])
def test_thermal_video_is_visible_and_steady(tmp_path, room):
    counts = np.random.default_rng(0).normal(room, 4, (8, 48, 64))
    counts[4:, 10:30, 10:20] += 1300
    (tmp_path / "raw").write_bytes(counts.astype("<u2").tobytes())
    raw = ["-f", "rawvideo", "-pix_fmt", "gray16le", "-s", "64x48", "-r", 2, "-i", tmp_path / "raw"]
    ffmpeg(*raw, "-c:v", "ffv1", path := tmp_path / "thermal.mkv")
    pictures = np.array([frame.pixels[..., 0] for frame in play(camera(path), size=(64, 48)).frames], int)
    assert np.ptp(pictures[:, 35:]) <= 4 < pictures.min()
    assert (pictures[4:, 20, 15] - pictures[0, 20, 15] > 100).all()


@pytest.mark.parametrize("degrees", [90, 180, 270, -90])
def test_rotate_turns_clockwise_after_the_files_own_rotation(degrees):
    path = shared("formats/rotated_90.mp4")
    plain, turned = (play(camera(path, fps=0.01, rotate=each)).frames[0] for each in (0, degrees))
    assert np.abs(np.rot90(plain.pixels, -degrees // 90).astype(int) - turned.pixels).max() == 0
    assert turned.source_size == ((480, 640) if degrees % 180 else (640, 480))


def test_an_export_is_named_after_its_whole_file_name():
    assert list(name_sources(["x/14.00.00-14.00.12[M][0@0][0].dav", "gate/*.mp4", "rtsp:/me:secret@nvr"])) == [
        "14.00.00-14.00.12-M-0-0-0",
        "gate",
        "nvr",
    ]


def test_a_webcam(tmp_path):
    """Through FFmpeg's real V4L2 input, with the driver's answers stood in for."""
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/rig/webcam.c", "-o", tmp_path / "webcam.so"], check=True)
    (device := tmp_path / "video0").write_bytes(b"\xa0\x80" * 64 * 48)
    result = cli("probe", f"v4l2://{device}", "--seconds", 1, "--json", env={"LD_PRELOAD": tmp_path / "webcam.so"})
    (seen,) = lines(result)
    assert (seen["width"], seen["pixel_format"], seen["frame_rate"]) == (64, "yuyv422", pytest.approx(10, abs=3))
    assert camera("/dev/video9").live
    for path, words in ((device, "gives no video"), (tmp_path / "absent", "plugged in")):
        with pytest.raises(SourceError, match=words):
            play(camera(f"v4l2://{path}"))
