"""WHIP and WHEP, in a network namespace of the test's own."""

import re
import sys
import time

import pytest
from pydantic import SecretStr
from rig.account import assert_accounted
from rig.basics import ROOT, Process, until
from rig.product import TOKEN, cli, lines
from rig.servers import Camera, MediaMtx, Relay, certificate
from stillskip.config import Settings
from stillskip.config.checks import ice_warning
from stillskip.pipeline.ingest.sources.webrtc import ice_server

SENDER = [sys.executable, ROOT / "tests/rig/whip_sender.py"]
SDP = {"Content_Type": "application/sdp"}


def test_whep_from_mediamtx(namespace, own, start, reader, tmp_path, video):
    cert, key = certificate(tmp_path)
    plain = own(MediaMtx(tmp_path, webrtc=True))
    secure = own(
        MediaMtx(tmp_path, webrtc=True, webrtcEncryption=True, webrtcServerCert=str(cert), webrtcServerKey=str(key))
    )
    camera = own(Camera(tmp_path, video, plain.url()))  # H.264 High
    own(Camera(tmp_path, video, secure.url()))
    url, tls = (
        f"{scheme}://127.0.0.1:{server.ports['webrtc']}/cam/whep"
        for scheme, server in (("whep", plain), ("wheps", secure))
    )
    daemon = start(
        {
            "plain": url,
            "tls": {"source": tls, "ca_file": cert},
            "untrusted": tls,
            "absent": url.replace("/cam/", "/no/"),
        }
    )
    daemon.more_clips("plain")
    daemon.more_clips("tls", 1)
    assert "certificate" in daemon.status("untrusted")["error"]
    assert "404" in daemon.status("absent")["error"]
    assert lines(cli("probe", url, "--json", "--seconds", 1))[0]["width"] == 320
    camera.kill()
    until(lambda: daemon.status("plain")["state"] == "offline", 12)
    camera.start()
    daemon.more_clips("plain")
    assert daemon.stop() == 0
    assert len({record.epoch for record in assert_accounted(reader, "plain")[0]}) >= 2


def test_a_whep_location_is_relative_to_where_the_redirects_led(namespace, own, start, tmp_path, video):
    server, seen = own(MediaMtx(tmp_path, webrtc=True)), []
    own(Camera(tmp_path, video, server.url()))
    relay = own(Relay(server.ports["webrtc"], from_client=lambda data: seen.append(data[:20]) or data))
    onward = f"HTTP/1.1 307 \r\nLocation: http://127.0.0.1:{relay.port}/cam/whep\r\nContent-Length: 0\r\n\r\n"
    front = own(Relay(server.ports["webrtc"], from_server=lambda data: onward.encode()))
    daemon = start({"cam": f"whep://127.0.0.1:{front.port}/elsewhere/whep"})
    daemon.more_clips("cam", 1)
    daemon.http("DELETE", "/api/cameras/cam")
    until(lambda: any(data.startswith(b"DELETE /cam/whep/") for data in seen), 10, lambda: seen)


@pytest.mark.parametrize(
    ("login", "user", "password"),
    [("1767225600:me:pa:ss", "1767225600:me", "pa:ss"), ("a%3Ab:pa:ss", "a:b", "pa:ss"), ("me:p@ss", "me", "p@ss")],
)
def test_a_turn_name_may_hold_a_colon(login, user, password):
    server = ice_server(SecretStr(f"turn:{login}@127.0.0.1:3478"))
    assert (server.urls, server.username, server.credential) == ("turn:127.0.0.1:3478", user, password)


def test_a_second_stun_server_gets_a_warning():
    assert ice_warning(Settings(ice_servers=["stun:a:1", "turn:u:p@b:1"])) is None
    assert "only the first" in ice_warning(Settings(ice_servers=["stun:a:1", "stun:b:1"]))


def test_whip_from_aiortc(namespace, own, start, reader, tmp_path):
    cameras = {"vp8": {"source": "whip", "token": "camera-token"}, "h264": "whip", "third": "whip"}
    daemon = start(cameras, whip_sessions=2)
    senders = {
        name: own(Process([*SENDER, f"{daemon.url}/whip/{name}", token, name], tmp_path / name))
        for name, token in (("vp8", "camera-token"), ("h264", TOKEN))
    }
    for name in senders:
        daemon.more_clips(name)
        assert reader.events(name)[0]["codec"] == name
    assert daemon.http("POST", "/whip/third", b"v=0", **SDP)[0] == 503
    assert daemon.http("POST", "/whip/h264", b"v=0", token="camera-token", **SDP)[0] == 401
    senders["vp8"].freeze()
    frozen_at = time.monotonic()
    location = senders["h264"].out.read_text().strip()
    assert [daemon.http("DELETE", location, token=token)[0] for token in (None, TOKEN, TOKEN)] == [401, 200, 404]
    until(lambda: daemon.status("h264")["state"] == "offline", 5)
    until(
        lambda: daemon.status("vp8")["state"] == "offline",
        10 - (time.monotonic() - frozen_at),
        "a vanished peer to be noticed",
    )
    own(Process(senders["vp8"].command, tmp_path / "again"))
    daemon.more_clips("vp8")
    assert daemon.stop() == 0


def test_whip_from_ffmpeg(namespace, own, start, tmp_path):
    daemon = start({"cam": "whip"})
    command = [sys.executable, ROOT / "tests/rig/ffmpeg_whip.py", f"{daemon.url}/whip/cam", TOKEN]
    sender = own(Process(command, tmp_path / "sender"))
    until(lambda: daemon.status("cam")["clips"] >= 2, 30, lambda: sender.text() + daemon.text())


@pytest.mark.parametrize("codec", [pytest.param("vp8", marks=pytest.mark.long), "h264"])
def test_a_lazy_whip_camera_is_asked_for_keyframes_and_rests(namespace, own, start, reader, tmp_path, codec):
    daemon = start({"phone": "whip"}, decode="lazy")
    own(Process([*SENDER, f"{daemon.url}/whip/phone", TOKEN, codec], tmp_path / "sender"))
    until(lambda: sum(len(record.meta["unseen"]) for record in reader.range("phone")) >= 12)
    assert daemon.http("GET", "/api/cameras/phone/picture.jpg")[1][:2] == b"\xff\xd8"
    assert daemon.stop() == 0
    records, gaps = assert_accounted(reader, "phone")
    assert (len({record.epoch for record in records}), gaps) == (1, [])


def test_offers_codecs_and_cors(namespace, start):
    daemon = start({"cam": "whip"}, cors_origins=["https://app.example"])
    offer = cli("offer", TOKEN, "h264", command=SENDER).stdout.replace("\n", "\r\n")
    for profile in ("42e01f", "4d0028", "64001f", "640c2a"):
        code, answer, _ = daemon.http("POST", "/whip/cam", re.sub("42[0e]01f", profile, offer).encode(), **SDP)
        assert (code, f"profile-level-id={profile[:2]}".encode() in answer) == (201, True), profile
    for bad in (
        offer.replace("H264", "H265"),
        offer.replace("packetization-mode=1", "packetization-mode=0"),
        "nonsense",
    ):
        code, refusal, _ = daemon.http("POST", "/whip/cam", bad.encode(), **SDP)
        assert (code, "VP8, or H.264 Baseline, Main or High" in refusal["error"]) == (400, True)
    assert daemon.http("POST", "/whip/cam", offer.encode())[0] == 415
    assert daemon.http("POST", "/whip/other", offer.encode(), **SDP)[0] == 404
    allowed, other = (
        daemon.http("OPTIONS", "/whip/cam", token=None, Origin=f"https://{host}.example") for host in ("app", "other")
    )
    assert (allowed[0], allowed[2]["Access-Control-Allow-Origin"]) == (204, "https://app.example")
    assert (other[0], other[2]["Access-Control-Allow-Origin"]) == (403, None)
    assert daemon.http("GET", "/api/cameras", Origin="https://app.example")[0] == 403
