"""Cameras that want something unusual, or that say no."""

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from rig.archiving import drawn
from rig.basics import free_port
from rig.made import Screen, camera, play
from rig.rtsp import RtspCamera, coded, drifting
from rig.servers import Web, certificate
from stillskip.errors import LoginRefused, SourceError

WORDS = {
    400: "does not understand",
    404: "no stream at this path",
    453: "viewers",
    503: "busy",
    500: "fault of its own",
}


@pytest.fixture
def watch(own):
    return lambda url, **settings: own(Screen(camera(url, fps=10, **settings)).supervised())


def test_a_token_goes_to_the_source_and_to_no_other_host(own, watch):
    heard = []
    elsewhere = own(Web(lambda request, _: heard.append(request.headers["Authorization"]) or (200, drawn(True))))

    def proxy(request, _):
        return (
            (302, b"", {"Location": elsewhere.url})
            if request.headers["Authorization"] == "Bearer right"
            else (401, b"")
        )

    url = own(Web(proxy)).url
    watch(url, token="right").more(2)
    assert set(heard) == {None}
    for settings, words in (({"token": "wrong"}, "refused the token"), ({}, "without a user name or password")):
        with pytest.raises(LoginRefused, match=words):
            play(camera(url, **settings))


def test_old_ciphers_are_used_only_when_they_are_allowed(own, watch, tmp_path):
    tls = certificate(tmp_path, key=rsa.generate_private_key(65537, 2048))
    # RSA key exchange, in a cipher that no build of Python has by default.
    url = own(Web(lambda *_: (200, drawn(True)), tls=tls, ciphers="CAMELLIA256-SHA")).url
    with pytest.raises(SourceError, match="old TLS versions or ciphers; tls_legacy"):
        play(camera(url, ca_file=tls[0]))
    with pytest.raises(SourceError, match="not trusted"):
        play(camera(url, tls_legacy=True))
    watch(url, ca_file=tls[0], tls_legacy=True).more(2)


def test_a_restreamer_may_take_longer_than_the_timeout_to_start(own, watch):
    slow = own(RtspCamera(coded(drifting()), describes_after_s=4))
    screen = watch(slow.url, timeout=2)
    screen.more(2)
    assert screen.events[0].type == "online"
    with pytest.raises(SourceError, match=r"raise (its )?timeout"):
        play(camera(slow.url, timeout=0.5))


@pytest.mark.parametrize("status", WORDS)
def test_a_refusal_is_told_in_plain_words(own, status):
    for server in (RtspCamera([], refuses_with=status), Web(lambda *_: (status, b""))):
        with pytest.raises(SourceError, match=rf"{WORDS[status]}.*\({status}\)"):
            play(camera(own(server).url))


@pytest.mark.parametrize("scheme", ["rtsp", "http", "rtmp"])
def test_a_closed_port_is_told_in_plain_words(scheme):
    with pytest.raises(SourceError, match="connection refused; check the port"):
        play(camera(f"{scheme}://127.0.0.1:{free_port()}/live/cam"))
