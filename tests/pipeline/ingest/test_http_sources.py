"""Snapshots, MJPEG, recordings and HLS, from servers as they really are."""

import base64
import hashlib
import io
import itertools
import re
import time
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from rig.basics import ffmpeg, free_port, shared, until
from rig.made import Screen, camera, play
from rig.servers import Web, certificate
from stillskip.errors import LoginRefused, SourceError


def picture(level, kind="JPEG"):
    Image.new("RGB", (64, 48), (level,) * 3).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def levels(screen):
    return [round(frame.pixels.mean() / 10) * 10 for frame in screen.frames]


@pytest.fixture
def watch(own):
    return lambda url, **settings: own(Screen(camera(url, **{"fps": 5} | settings)).supervised())


@pytest.mark.parametrize(
    ("path", "kind", "headers"),
    [
        ("/cgi-bin/snapshot.cgi?channel=1", "JPEG", {"Content-Type": "image/jpeg"}),
        ("/video.mp4", "JPEG", {"Content-Type": "text/html"}),
        ("/still", "PNG", {}),
        ("/latest.jpg", "WEBP", {"Content-Type": "image/webp"}),
    ],
)
def test_a_snapshot_of_any_name_is_polled_at_fps(own, watch, path, kind, headers):
    shades = itertools.count(20, 10)
    screen = watch(own(Web(lambda *_: (200, picture(next(shades), kind), headers))).url + path, fps=2)
    screen.more(6)
    assert levels(screen)[:6] == [20, 30, 40, 50, 60, 70]
    assert np.median(np.diff([frame.stamp.time_ns for frame in screen.frames])) == pytest.approx(5e8, rel=0.1)
    assert ([event.type for event in screen.events], len({f.stamp.epoch for f in screen.frames})) == (["online"], 1)


HEAD = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
FRAMINGS = {
    "boundary after": lambda jpeg: HEAD % len(jpeg) + jpeg + b"\r\n--b\r\n",
    "no dashes": lambda jpeg: b"b\r\n" + HEAD % len(jpeg) + jpeg,
    "no headers": lambda jpeg: b"--b\n\n" + jpeg,
    "wrong length": lambda jpeg: b"--other\r\n" + HEAD % 7 + jpeg + bytes(9),
    "no end marker": lambda jpeg: b"--b\r\n\r\n" + jpeg[:-2] + b"\r\n",
    "bare": lambda jpeg: jpeg,
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_mjpeg_however_it_is_framed(own, watch, framing):
    def parts():
        for level in range(20, 250, 10):
            yield FRAMINGS[framing](picture(level))
            time.sleep(0.1)

    kind = "image/jpeg" if framing == "bare" else "multipart/x-mixed-replace; boundary=b"
    screen = watch(own(Web(lambda *_: (200, parts(), {"Content-Type": kind}))).url, fps=100)
    screen.more(4)
    assert levels(screen)[0] == 20 and all(earlier < later for earlier, later in pairwise(levels(screen)))


def test_pictures_that_waited_while_the_stream_was_opened_are_not_taken_for_new(own, watch):
    def parts():
        time.sleep(2)
        yield (b"--b\r\n\r\n" + picture(20)) * 20
        while True:
            time.sleep(0.1)
            yield b"--b\r\n\r\n" + picture(200)

    screen = watch(own(Web(lambda *_: (200, parts(), {"Content-Type": "multipart/x-mixed-replace"}))).url, timeout=30)
    screen.more(2)
    assert set(levels(screen)) == {200}


def serving(files, parts=False, seen=None):
    """A handler for a folder."""

    def handle(request, _):
        seen is None or seen.append(request.path)
        if not (path := files / request.path.partition("?")[0].lstrip("/")).is_file():
            return 404, b""
        data, headers = path.read_bytes(), {"Accept-Ranges": "bytes"} if parts else {}
        if asked := parts and re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            data = data[int(asked[1]) : int(asked[2] or len(data)) + 1]
        return 206 if asked else 200, data, headers | {"Content-Length": len(data)}

    return handle


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize("name", ["v.mp4", "v.mpg", "v.asf", "v.h264", "v.mjpeg", "export.dav", "export.mpg"])
def test_a_recording_is_read_as_the_same_file_is(own, watch, tmp_path, name, parts):
    if name.startswith("export"):
        (tmp_path / name).symlink_to(shared(f"cases/cameras/{name}"))
    else:
        ffmpeg("-f", "lavfi", "-i", "testsrc2=320x240:d=3", "-q:v", 1, "-crf", 5, tmp_path / name)
    screen = watch(f"{own(Web(serving(tmp_path, parts))).url}/{name}")
    screen.more(4)
    for remote, local in zip(screen.frames[:4], play(camera(tmp_path / name, fps=5)).frames, strict=False):
        assert (remote.pixels == local.pixels).all()
    assert 0.4 < (screen.frames[3].stamp.time_ns - screen.frames[0].stamp.time_ns) / 1e9 < 1.1


def segment(folder, name, level, *options):
    source = f"color=0x{level:02x}{level:02x}{level:02x}:64x48:10:d=4"
    ffmpeg("-f", "lavfi", "-i", source, "-g", 10, "-hls_time", 1, *options, folder / f"{name}.m3u8")


@pytest.mark.parametrize(("track", "level"), [(None, 60), (1, 200)])
def test_of_a_master_playlist_one_rendition_is_fetched(own, watch, tmp_path, track, level):
    for each in (60, 200):
        segment(tmp_path, f"r{each}-", each)
    (tmp_path / "all").write_text(
        '#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1,CODECS="mp4a.40.2"\r\nsound.m3u8\r\n'
        + "".join(f"#EXT-X-STREAM-INF:BANDWIDTH={each}\r\n\r\nr{each}-.m3u8\r\n" for each in (60, 200))
    )
    server = own(Web(serving(tmp_path, seen=(seen := []))))
    screen = watch(f"{server.url}/all", track=track)
    screen.more(2)
    assert (levels(screen)[0], {path.partition("-")[0] for path in seen}) == (level, {"/all", f"/r{level}"})


@pytest.mark.parametrize("encrypted", [True, False])
def test_encrypted_segments_and_byte_ranges(own, watch, tmp_path, encrypted):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "key.txt").write_text(f"/key\n{tmp_path / 'key'}\n")
    one_file = ["-hls_flags", "single_file", "-hls_segment_type", "fmp4"]
    segment(tmp_path, "v", 60, *(["-hls_key_info_file", tmp_path / "key.txt"] if encrypted else one_file))
    (tmp_path / "v.m3u8").write_text((tmp_path / "v.m3u8").read_text().replace(str(tmp_path), ""))
    screen = watch(f"{own(Web(serving(tmp_path, parts=True))).url}/v.m3u8")
    screen.more(8)
    assert set(levels(screen)) == {60}


def test_the_certificate_of_a_segments_server_is_verified(own, watch, tmp_path):
    (tmp_path / "other").mkdir()
    ours, theirs, seen = certificate(tmp_path), certificate(tmp_path / "other"), []
    segment(tmp_path, "v", 60, "-hls_base_url", own(Web(serving(tmp_path, seen=seen), tls=theirs)).url + "/")
    url = f"{own(Web(serving(tmp_path), tls=ours)).url}/v.m3u8"
    with pytest.raises(SourceError, match="certificate is not trusted"):
        play(camera(url, ca_file=ours[0]))
    assert seen == []
    assert watch(url, tls_verify=False).more(1)


@pytest.mark.parametrize("scheme", ["Basic", "MD5", "SHA-256"])
def test_logins_with_any_symbol(own, watch, scheme):
    password = "p@ss:w/rd#? +é"

    def digest(*parts):
        return hashlib.new(scheme.replace("-", ""), ":".join(parts).encode()).hexdigest()

    def handle(request, _):
        given = request.headers.get("Authorization", "")
        if scheme == "Basic":
            right, challenge = base64.b64encode(f"me:{password}".encode()).decode(), 'Basic realm="r"'
        else:
            right = digest(digest("me", "r", password), "n", digest("GET", request.path))
            challenge = f'Digest realm="r", nonce="n", algorithm={scheme}'
        return (200, picture(90)) if right in given else (401, b"", {"WWW-Authenticate": challenge})

    url = own(Web(handle)).url + "/still"
    assert watch(url.replace("//", f"//me:{password}@")).more(3)
    with pytest.raises(LoginRefused):
        play(camera(url, username="me", password="wrong"))


def test_a_password_in_the_query_goes_to_the_camera_and_not_to_a_proxy(own, watch, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    seen = []
    server = own(Web(lambda request, _: (seen.append(request.path), (200, picture(90)))[1]))
    assert watch(f"{server.url}/still?user=me&pwd=a@b#c d&channel=1").more(1)
    assert seen[0] == "/still?user=me&pwd=a@b%23c%20d&channel=1"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((200, b"<html>Log in</html>"), "sends a page"),
        ((200, bytes(range(1, 256)) * 99), "does not send video"),
        ((200, b"--b\r\n\r\nhello", {"Content-Type": "multipart/x-mixed-replace"}), "no JPEG"),
        ((500, b""), "fault of its own"),
        ((302, b"", {"Location": "file:///etc/hostname"}), "is not followed"),
    ],
)
def test_what_is_not_video_is_named(own, reply, words):
    with pytest.raises(SourceError, match=words):
        play(camera(own(Web(lambda *_: reply)).url))


def test_rubbish_and_silence_on_an_open_connection_are_in_the_account(own, start, reader):
    ill = {}

    def parts(path):
        for number in itertools.count():
            time.sleep(0.1)
            if time.time() > ill.get(path, 0):
                yield b"--b\r\n\r\n" + picture(number % 256)
            elif path != "/frozen":
                yield b"--b\r\n\r\n\xff\xd8\xff\xe0\x00\x02\xff\xd9"

    server = own(Web(lambda request, _: (200, parts(request.path), {"Content-Type": "multipart/x-mixed-replace"})))
    names = {"frozen": 6, "garbled": 6, "brief": 1.5}
    daemon = start({name: f"{server.url}/{name}" for name in names}, timeout=3)
    until(lambda: all(daemon.status(name)["clips"] for name in names))
    began = time.time()
    ill.update({f"/{name}": began + seconds for name, seconds in names.items()})
    until(lambda: [daemon.status(name)["state"] for name in ("frozen", "garbled")] == ["offline"] * 2, 6)
    until(lambda: all(reader.latest(name).time_ns[0] / 1e9 > began + 6.5 for name in names))
    causes = {"frozen": "no picture for 3 s", "garbled": "what it sends cannot be decoded", "brief": "undecodable"}
    for name, seconds in names.items():
        (period,) = reader.coverage(name, int((began + 0.6) * 1e9), int((began + seconds - 0.1) * 1e9))
        assert (period.reason or period.cause) == causes[name]
        assert reader.coverage(name)[-1].kind == "recorded"
        assert daemon.status(name)["reconnects"] == 0
