"""Live sources against a real MediaMTX."""

import base64
import hashlib
import io
import time

import av
import numpy as np
import psutil
import pytest
from rig.basics import free_port, until
from rig.made import Screen, camera, play
from rig.servers import Camera, MediaMtx, Relay, Web, certificate
from stillskip.bench import scenes
from stillskip.errors import SourceError

EXPECTED = np.asarray(scenes.backdrop().resize((Screen.SIDE, Screen.SIDE)), int)


@pytest.fixture
def watch(own):
    return lambda url, **settings: own(Screen(camera(url, **{"fps": 5} | settings)).supervised())


def assert_garden(frame):
    assert np.abs(frame.pixels - EXPECTED).mean() < 6


def encoded(path, codec, pixel_format="yuv420p", audio=False, seconds=4, **options):
    with av.open(path, "w") as out:
        sound = out.add_stream("aac", 44100) if audio else None
        stream = out.add_stream(
            codec, 10, width=320, height=184, pix_fmt=pixel_format, options={"g": "10", "bf": "0"} | options
        )
        stream.thread_count = 1  # more would add JPEG restart markers, which FFmpeg's RTP cannot carry
        for pixels in scenes.garden(seconds, (320, 184), ball_from_s=99):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        out.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 44100 * seconds), np.float32), format="fltp")
            silence.sample_rate, silence.pts = 44100, 0
            out.mux(sound.encode(silence) + sound.encode())
    return path


def test_srt(own, tmp_path, video, watch, ffmpeg_with_srt):
    server = own(MediaMtx(tmp_path, srt=True))
    own(Camera(tmp_path, video, server.url()))
    assert_garden(watch(f"srt://127.0.0.1:{server.ports['srt']}?streamid=read:cam").more(timeout=40))


def test_tcp_udp_rtmp_and_hls(own, tmp_path, video, watch):
    server = own(MediaMtx(tmp_path, rtmp=True, hls=True, hlsVariant="mpegts", hlsAlwaysRemux=True))
    own(Camera(tmp_path, video, server.url()))
    ports = server.ports
    screens = [watch(server.url()), watch(server.url(), transport="udp"), watch(server.url(scheme="rtmp"))]
    screens.append(watch(f"http://127.0.0.1:{ports['hls']}/cam/index.m3u8"))
    for screen in screens:
        assert_garden(screen.more(timeout=40))
        assert screen.events[-1].type == "online"
    until(lambda: screens[0].frames[-1].stamp.by_camera, 30, "the RTCP clock")
    assert abs(screens[0].more(1).stamp.time_ns - time.time_ns()) < 3e9


def test_h265_ten_bit_mjpeg_and_audio_first(own, tmp_path, mediamtx, watch):
    quiet = {"x265-params": "log-level=0:bframes=0:keyint=10", "preset": "ultrafast"}
    files = [
        encoded(tmp_path / "h265.mp4", "libx265", "yuv420p10le", seconds=2, **quiet),
        encoded(
            tmp_path / "mjpeg.mov",
            "mjpeg",
            "yuvj420p",
            seconds=2,
            huffman="default",
            force_duplicated_matrix="1",
            qmax="3",
        ),
        encoded(tmp_path / "audio.mp4", "libx264", audio=True),
    ]
    for path in files:
        own(Camera(tmp_path, path, mediamtx.url(path.stem)))
    for screen in [watch(mediamtx.url(path.stem)) for path in files]:
        assert_garden(screen.more())


def test_http_mjpeg_is_timed_by_arrival_and_a_change_of_size_is_a_break(own, watch):
    def pictures():
        for n in range(60):
            scenes.backdrop().resize((320, 180) if n < 12 else (400, 300)).save(
                buffer := io.BytesIO(), "JPEG", quality=95
            )
            yield b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (
                buffer.tell(),
                buffer.getvalue(),
            )
            time.sleep(0.25)

    server = own(Web(lambda *_: (200, pictures(), {"Content-Type": "multipart/x-mixed-replace;boundary=b"})))
    screen = watch(server.url, fps=2)
    until(lambda: screen.frames and screen.frames[-1].source_size == (400, 300))
    assert_garden(screen.more(3))
    first, last = screen.frames[0].stamp, screen.frames[-1].stamp
    assert first.epoch < last.epoch
    assert 0.9 < (last.time_ns - screen.frames[-4].stamp.time_ns) / 1e9 < 3  # FFmpeg's made-up 25 a second would give 9


def test_a_playlist_cannot_lead_to_a_local_file(own, tmp_path, video):
    playlists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nfile://{video}\n#EXT-X-ENDLIST\n",
        f"ffconcat version 1.0\nfile 'file:{video}'\n",
    ]
    for text in playlists:
        server = own(Web(lambda *_, text=text: (200, text.encode(), {"Content-Type": "application/vnd.apple.mpegurl"})))
        with pytest.raises(SourceError):
            play(camera(f"{server.url}/list.m3u8"))


def test_a_camera_with_a_long_keyframe_interval_is_waited_for(own, tmp_path, mediamtx, watch):
    """Joining just after a keyframe, the first picture takes five times the read timeout."""
    path = encoded(tmp_path / "long.mp4", "libx264", seconds=13, g="1000", sc_threshold="0")
    own(Camera(tmp_path, path, mediamtx.url()))
    time.sleep(1)
    patient, hasty = watch(mediamtx.url(), timeout=2), watch(mediamtx.url(), frame_timeout=2)
    assert_garden(patient.more(1))
    assert [event.type for event in patient.events] == ["online"], patient.events
    assert "no picture for 2 s" in hasty.events[0].reason


def test_a_camera_that_sends_only_audio_goes_offline(own, tmp_path, mediamtx, watch):
    own(Camera(tmp_path, encoded(tmp_path / "a.mp4", "libx264", audio=True), mediamtx.url(), "audio-after=5"))
    screen = watch(mediamtx.url(), timeout=1)
    until(lambda: [event.type for event in screen.events][-2:] == ["online", "offline"], 30)
    assert screen.events[-1].time_ns == screen.frames[-1].stamp.time_ns


@pytest.mark.parametrize("shift", [-600, 600])
def test_a_timestamp_jump_starts_a_new_epoch(own, mediamtx, live, watch, shift):
    state = {"held": b"", "shift": 0}

    def shifting(data):
        data, out = state["held"] + data, b""
        while data:
            if not data.startswith(b"$"):  # an RTSP reply
                return out + data
            if len(data) < 4 or len(data) < (end := 4 + int.from_bytes(data[2:4])):
                break
            packet, data = bytearray(data[:end]), data[end:]
            packet[8:12] = ((int.from_bytes(packet[8:12]) + state["shift"]) % 2**32).to_bytes(4)
            out += packet if packet[1] == 0 else b""
        state["held"] = data
        return out

    screen = watch(f"rtsp://127.0.0.1:{own(Relay(mediamtx.ports['rtsp'], from_server=shifting)).port}/cam")
    before = screen.more().stamp
    state["shift"] = shift * 90000
    after = screen.more(6).stamp
    assert after.epoch > before.epoch
    assert abs(after.pts - before.pts - shift) < 20
    assert 0 < after.time_ns - before.time_ns < 20e9


def test_rtsps_is_verified_unless_told_otherwise(own, tmp_path, video, watch):
    cert, key = certificate(tmp_path)
    server = own(
        MediaMtx(
            tmp_path,
            rtspEncryption="optional",
            rtspServerCert=str(cert),
            rtspServerKey=str(key),
            rtspTransports=["tcp"],
        )
    )
    own(Camera(tmp_path, video, server.url()))
    with pytest.raises(SourceError, match="certificate is not trusted"):
        play(camera(server.url(scheme="rtsps")))
    for screen in [watch(server.url(scheme="rtsps"), **way) for way in ({"ca_file": cert}, {"tls_verify": False})]:
        assert_garden(screen.more(1))


def test_an_awkward_password_works_unquoted(own, tmp_path, video, watch):
    password = "p@ss/w#rd?+ %zz"
    digest = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "me", "pass": digest, "permissions": [{"action": "read"}]},
    ]
    server = own(MediaMtx(tmp_path, authInternalUsers=users))
    own(Camera(tmp_path, video, server.url()))
    for screen in [watch(server.url(login=f"me:{password}@")), watch(server.url(), username="me", password=password)]:
        assert_garden(screen.more(1))


def test_failures_are_told_apart_and_leak_nothing(mediamtx, live):
    with pytest.raises(SourceError, match="connection refused"):
        play(camera(f"rtsp://127.0.0.1:{free_port()}/cam"))
    descriptors = psutil.Process().num_fds()
    for _ in range(30):
        with pytest.raises(SourceError, match="no stream at this path") as error:
            play(camera(mediamtx.url("absent")))
        assert error.value.__context__ is None  # PyAV's own error would hold the URL
    assert psutil.Process().num_fds() <= descriptors
