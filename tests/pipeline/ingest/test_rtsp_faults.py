"""RTSP cameras as they really are."""

import time
from itertools import pairwise

import numpy as np
import pytest
from rig import numbered
from rig.basics import until
from rig.made import Screen, camera, play
from rig.product import cli, lines
from rig.rtsp import RtspCamera, coded, drifting
from rig.servers import Camera, MediaMtx, Relay, Web, certificate
from stillskip.bench import scenes
from stillskip.errors import LoginRefused, SourceError
from stillskip.pipeline.ingest import reconnect
from structlog.testing import capture_logs

PICTURES = drifting()


@pytest.fixture
def watch(own):
    return lambda url, **settings: own(Screen(camera(url, **{"fps": 10} | settings), size=(128, 128)).supervised())


def errors(screen):
    """How far each frame is from the picture that it is most like."""
    return [min(np.abs(frame.pixels.astype(int) - each).mean() for each in PICTURES) for frame in screen.frames]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize(("transport", "lose"), [("tcp", (20, 4)), ("udp", (20, 4)), ("tcp", (23, 0))])
def test_a_lost_packet_gives_a_gap_and_no_damaged_picture(own, watch, codec, transport, lose):
    mock = own(RtspCamera(coded(PICTURES, codec), codec == "hevc", lose=lose))
    screen = watch(mock.url, transport=transport)
    until(lambda: screen.frames and screen.frames[-1].stamp.pts > 3.3)
    assert max(errors(screen)) < 2 * errors(screen)[0] + 2
    assert [gap[0] for gap in screen.gaps] == ["undecodable"]
    (resumed,) = [frame.stamp.pts for frame in screen.frames if frame.stamp.resumed]
    assert resumed == pytest.approx(3.0, abs=0.11)  # the next keyframe; FFmpeg's clock starts at the second frame
    assert 7 <= screen.events[-1].frames <= 11


@pytest.mark.parametrize("sent", [1, 2])
def test_a_stall_after_the_first_frames_is_a_gap(own, watch, sent):
    class Stalling(RtspCamera):
        def pictures(self):
            for number, stamp, picture in super().pictures():
                if not sent <= number < 30:
                    yield number, stamp + 12345, picture  # FFmpeg takes a first timestamp of 0 for none

    screen = watch(own(Stalling(coded(PICTURES))).url, timeout=30)
    until(lambda: screen.gaps)
    screen.more(10)
    (cause, since_s, until_s), *later = screen.gaps
    assert (cause, until_s - since_s > 2, later) == ("no_picture", True, [])


@pytest.mark.parametrize(
    "sent",
    [
        [*range(20), 40, 41],  # the read times out in each stall
        [*range(20), 38, 39, 40],
        [*range(20), 31, 38, 47],
        [0, 21],  # FFmpeg loses both their timestamps
    ],
)
def test_frames_between_stalls_are_dated_as_they_were_sent_and_each_stall_is_declared(own, watch, sent):
    sent_s = {}

    class Stalling(RtspCamera):
        def pictures(self):
            for number, stamp, picture in super().pictures():
                if number in sent or number > sent[-1] + 24:
                    sent_s[number] = time.time()
                    yield number, stamp + 12345, picture

    video = coded([numbered.picture(number) for number in range(200)], parameters="keyint=1")
    screen = watch(own(Stalling(video)).url, timeout=2)
    until(lambda: screen.frames and numbered.number_in(screen.frames[-1].pixels) > sent[-1] + 35)
    dated_ns = {numbered.number_in(frame.pixels): frame.stamp.time_ns for frame in list(screen.frames)}
    assert max(abs(time_ns / 1e9 - sent_s[number]) for number, time_ns in dated_ns.items()) < 1
    after_stalls = [dated_ns[later] for earlier, later in pairwise(dated_ns) if later - earlier > 1]
    assert [event.until_ns + 1 for event in screen.events if event.type == "gap"] == after_stalls


def test_a_camera_that_only_numbers_its_packets_badly_is_still_seen(own, watch):
    screen = watch(own(RtspCamera(coded(PICTURES), skips_numbers=True)).url)
    screen.more(15)
    assert [round(frame.stamp.pts - screen.frames[-5].stamp.pts, 1) for frame in screen.frames[-5:-2]] == [0, 0.1, 0.2]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_intra_refresh_is_joined_late(own, watch, codec):
    video = coded(PICTURES * 4, codec, "keyint=10:intra-refresh=1")
    screen = watch(own(RtspCamera(video, codec == "hevc", first=7)).url, frame_timeout=10)
    screen.more(5)
    assert [event.type for event in screen.events] == ["online"]
    assert max(errors(screen)) < 15


def test_a_long_keyframe_interval_is_not_taken_for_intra_refresh(own, watch):
    screen = watch(own(RtspCamera(coded(PICTURES, "hevc", "keyint=40"), hevc=True, first=5)).url)
    assert screen.more(1) and errors(screen)[0] < 15


@pytest.mark.parametrize("stamped_rate", [25, 2100, 0.21])
def test_a_clock_that_lies_is_said_once_and_frames_go_by_arrival(own, watch, stamped_rate):
    with capture_logs() as logs:
        screen = watch(own(RtspCamera(coded(PICTURES), rate=21, stamped_rate=stamped_rate)).url, fps=2)
        until(lambda: screen.feed.timeline.drift.wrong, 20)
        started = screen.more(1).stamp.time_ns
        last = screen.more(4).stamp
    assert abs(time.time_ns() - last.time_ns) < 1e9
    assert (last.time_ns - started) / 1e9 == pytest.approx(2, abs=0.7)
    assert len({frame.stamp.epoch for frame in screen.frames}) == 1
    assert sum("by arrival" in line["event"] for line in logs) == 1


def test_an_idle_track_is_passed_over_unless_it_is_asked_for(own, watch):
    mock = own(RtspCamera(coded(PICTURES), idle_track=True))
    assert watch(mock.url).more(1) and watch(mock.url, track=1).more(1)
    with pytest.raises(SourceError, match="video tracks are 0 to 1"):
        play(camera(mock.url, track=2))


@pytest.mark.parametrize(("wanted", "offered"), [("tcp", "udp"), ("udp", "tcp")])
def test_a_camera_with_one_transport_is_reached_by_that(own, watch, wanted, offered):
    screen = watch(own(RtspCamera(coded(PICTURES), transports=(offered,))).url, transport=wanted)
    assert screen.more(1) and [event.type for event in screen.events] == ["online"]
    with pytest.raises(SourceError, match=f"refuses transport {wanted}, and {offered} failed too"):
        play(camera(own(RtspCamera([], transports=())).url, transport=wanted))


def test_a_refused_login_is_tried_rarely_and_at_once_with_another_password(own, watch, tmp_path):
    mock = own(RtspCamera(coded(PICTURES), digests=("MD5",)))
    (secret := tmp_path / "password").write_text("wrong")
    screen = watch(mock.url, username="me", password_file=secret)
    time.sleep(4)
    assert (len(mock.wrong_logins), "refused the user name" in screen.events[0].reason) == (1, True)
    secret.write_text("right")
    assert screen.more(1, timeout=10)
    tries = np.cumsum([0, *reconnect.LOGIN_DELAYS_S, reconnect.LOGIN_DELAYS_S[-1]])
    assert (tries[3:] - tries[:-3]).min() > 600


@pytest.mark.parametrize("digests", [("SHA-256",), ("MD5", "SHA-256")])
def test_a_digest_that_ffmpeg_lacks_is_named_with_its_cure(own, digests):
    with pytest.raises(LoginRefused, match=r"SHA-256 Digest.*MD5"):
        play(camera(own(RtspCamera([], digests=digests)).url, username="me", password="right"))


def test_a_password_in_the_path_reaches_the_camera_as_typed(own, watch):
    mock = own(RtspCamera(coded(PICTURES)))
    assert watch(f"rtsp://localhost:{mock.port}/user=me&password=a@b/c#d e&channel=1").more(1)
    assert mock.requests[1].endswith("/user=me&password=a@b/c#d%20e&channel=1")


def test_a_proxy_in_the_environment_is_never_used(own, tmp_path):
    cert, key = certificate(tmp_path)
    tls = {"rtspEncryption": "optional", "rtspServerCert": str(cert), "rtspServerKey": str(key)}
    server, seen = own(MediaMtx(tmp_path, **tls, rtspTransports=["tcp"])), []
    own(Camera(tmp_path, scenes.write_video(tmp_path / "v.mp4", scenes.garden(2, (64, 48))), server.url()))
    proxy = own(Relay(own(Web(lambda *_: (403, b""))).port, from_client=seen.append))
    variables = {"http_proxy": f"http://127.0.0.1:{proxy.port}", "no_proxy": "", "STILLSKIP_CA_FILE": cert}
    assert lines(cli("probe", server.url(scheme="rtsps"), "--seconds", 1, "--json", env=variables))[0]["width"] == 64
    assert seen == []
