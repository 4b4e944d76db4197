"""Video as it really comes, against FFmpeg's own command line."""

import json
import math

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import ffmpeg, shared
from rig.made import Screen, camera, play
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.picture import check_frame_size
from stillskip.pipeline.ingest.reconnect import BACKOFF

LUMA = (0.299, 0.587, 0.114)
FORMATS = {
    "raw_bear.h265": 30, "interlaced.h264": 250, "resolution_change_vp9.ivf": 500, "h265_10bit.mp4": 30, "av1.mkv": 125,
    "odd_size_vp9.mp4": 25, "h265_aac.mp4": 31, "vp8_opus.webm": 31, "rotated_90.mp4": 511, "mjpeg.avi": 60,
    "mp4_named_mpg.mpg": 234,
}  # fmt: skip


def shown_by_ffmpeg(path, before=""):
    scale = f"{before}scale={Screen.SIDE}:{Screen.SIDE}:flags=lanczos+accurate_rnd+full_chroma_int"
    raw = ffmpeg(
        "-i", path, "-an", "-fps_mode", "passthrough", "-vf", scale, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"
    )
    return np.frombuffer(raw, np.uint8).reshape(-1, Screen.SIDE, Screen.SIDE, 3)


def difference(a, b):
    return np.abs(a.astype(float) - b).mean()


@pytest.mark.parametrize(("name", "count"), FORMATS.items())
def test_every_format_gives_the_right_steps_and_pictures(name, count):
    path = shared(f"formats/{name}")
    expected = shown_by_ffmpeg(path, "estdif=mode=frame," if "interlaced" in name else "")
    entries = "frame=best_effort_timestamp_time,width,height:stream=r_frame_rate"
    probed = json.loads(
        ffmpeg("-select_streams", "v", "-show_entries", entries, "-of", "json", path, program="ffprobe")
    )
    assert len(expected) == len(probed["frames"]) == count
    # Raw streams have no timestamps. Their frame rates are in their headers.
    rate = {"raw_bear.h265": 30000 / 1001, "interlaced.h264": 25}.get(name)
    wanted, size, origin, tick = [], None, 0, -1
    for number, frame in enumerate(probed["frames"]):
        at = number / rate if rate else float(frame["best_effort_timestamp_time"])
        if size != (size := (frame["width"], frame["height"])):
            origin, tick = at, -1
        if tick < (tick := max(tick, math.floor((at - origin + 0.001) * 2))):
            wanted.append(number)
    frames = play(camera(path)).frames
    assert len(frames) == len(wanted)
    for frame, number in zip(frames, wanted, strict=True):
        # Versions of FFmpeg site chroma differently, which shows at saturated edges. Brightness is not affected.
        # Rotating after scaling, not before, mirrors the scaler's rounding of positions.
        assert difference(frame.pixels @ LUMA, expected[number] @ LUMA) < (3 if "rotated" in name else 1.5), number
        assert difference(frame.pixels, expected[number]) < 3, number
    if name == "rotated_90.mp4":
        assert frames[0].source_size == (640, 480)
    assert len({frame.stamp.epoch for frame in frames}) == (5 if "resolution" in name else 1)


@pytest.mark.parametrize(
    ("size", "conversion", "options"),
    [
        ("1280x720", "out_color_matrix=bt709", ["-colorspace", "unknown"]),
        ("640x480", "out_color_matrix=bt601", ["-colorspace", "unknown"]),
        ("1280x720", "out_color_matrix=bt601", ["-colorspace", "smpte170m"]),
        ("640x480", "out_color_matrix=bt709:out_range=pc", ["-colorspace", "bt709", "-color_range", "pc"]),
        ("1280x720", "out_color_matrix=bt601:out_range=pc", ["-c:v", "mjpeg", "-pix_fmt", "yuvj420p"]),
    ],
)
def test_colours_are_a_players(tmp_path, size, conversion, options):
    source = f"color=0x14C828:size={size}:duration=0.1,format=rgb24"
    ffmpeg(
        "-f", "lavfi", "-i", source, "-vf", f"scale={conversion}", "-pix_fmt", "yuv420p", *options, tmp_path / "c.mkv"
    )
    assert np.abs(play(camera(tmp_path / "c.mkv")).frames[0].pixels[50, 50].astype(int) - (20, 200, 40)).max() <= 4


def test_grey_video_and_pixels_that_are_not_square(tmp_path):
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "testsrc=720x576:d=1",
        "-vf",
        "setsar=64/45",
        "-c:v",
        "ffv1",
        "-pix_fmt",
        "gray",
        path := tmp_path / "g.mkv",
    )
    frame = play(camera(path)).frames[0]
    assert frame.source_size == (1024, 576)
    assert difference(frame.pixels, shown_by_ffmpeg(path)[0]) < 1.5


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation(tmp_path, video, degrees):
    with av.open(video) as source, av.open(path := tmp_path / "r.mp4", "w") as out:
        stream = out.add_stream("libx264", 10, width=320, height=180)
        stream.set_display_rotation(degrees)
        out.mux(stream.encode(next(source.decode(video=0))) + stream.encode())
    turned, upright = (play(camera(each)).frames[0] for each in (path, video))
    assert difference(turned.pixels, shown_by_ffmpeg(path)[0]) < 1.5 < difference(turned.pixels, upright.pixels)


def test_a_variable_frame_rate_is_sampled_by_time(tmp_path):
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "testsrc=64x64:r=30:d=6",
        "-vf",
        r"select=lt(t\,2)+not(mod(n\,30))",
        "-fps_mode",
        "vfr",
        path := tmp_path / "v.mkv",
    )
    assert [round(frame.stamp.pts, 2) for frame in play(camera(path)).frames] == [0, 0.5, 1, 1.5, 2, 3, 4, 5]


def test_an_oversized_frame_is_refused():
    check_frame_size(8192, 8192)
    with pytest.raises(SourceError, match="limit"):
        check_frame_size(16384, 8192)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_backoff_is_bounded(failures, jitter):
    assert 0.3 < BACKOFF.delay_s(failures, jitter) <= BACKOFF.delay_s(failures + 1, jitter) <= 10
