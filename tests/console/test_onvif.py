"""ONVIF cameras as they are sold."""

import os

import pytest
from rig.basics import free_port
from rig.onvif import OnvifCamera
from rig.product import Console
from rig.servers import Web
from stillskip.console.onvif import Stream, best_first, streams_of
from stillskip.errors import ConfigError, SourceError

STREAMS = {
    "main": (2560, 1440, "rtsp://192.0.2.9:554/main"),
    "faulty": (1280, 720, None),
    "sub": (640, 360, "rtsp://admin:theirs@0.0.0.0/sub?a=1&amp;b=2"),
}


@pytest.mark.parametrize("quirks", ["", "digest", "media2", "forwarded", "local time", "time needs a login", "all"])
def test_streams_are_listed_at_the_typed_host(own, monkeypatch, quirks):
    quirks = ["digest", "media2", "forwarded"] if quirks == "all" else [quirks]
    monkeypatch.setenv("http_proxy", proxy := f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("XDG_CACHE_HOME", "/proc/read-only")
    camera, codec = own(OnvifCamera(None, "p<&>ss", STREAMS, quirks)), "H265" if "media2" in quirks else "H264"
    assert streams_of(camera.address, "me", "p<&>ss") == [
        Stream("sub", "rtsp://127.0.0.1/sub?a=1&b=2", codec, 640, 360),
        Stream("main", "rtsp://127.0.0.1:554/main", codec, 2560, 1440),
    ]
    with pytest.raises(SourceError, match="refuses this name and password"):
        streams_of(camera.address, "me", "a guess")
    assert os.environ["http_proxy"] == proxy


def test_a_profile_that_describes_no_encoder_is_listed_without_a_size(own):
    camera = own(OnvifCamera(None, "secret", STREAMS, ["no encoders"]))
    found = streams_of(f"http://{camera.address}/onvif/device_service", "me", "secret")
    assert [(each.name, each.codec, each.width) for each in found] == [("main", None, None), ("sub", None, None)]


def test_each_failure_is_told_in_plain_words(own):
    page, faulty = own(Web(lambda *_: (200, b"<html>Sign in"))), {"main": (640, 360, None)}
    for address, words in (
        (page.url, "not ONVIF; check the port"),
        (f"127.0.0.1:{free_port()}", "connection refused"),
        (own(OnvifCamera(None, "secret", faulty)).address, "refuses to answer: Action not supported"),
    ):
        with pytest.raises(SourceError, match=words):
            streams_of(address, "me", "secret")
    with pytest.raises(ConfigError, match="HOST or HOST:PORT"):
        streams_of("my camera:http", "", "")


def test_the_smallest_stream_that_is_large_enough_is_preferred():
    sizes = {"?": (None, None), "main": (2560, 1440), "tiny": (320, 180), "third": (1280, 720), "sub": (640, 360)}
    streams = [Stream(name, "", "H264", *size) for name, size in sizes.items()]
    assert [stream.name for stream in best_first(streams)] == ["sub", "third", "tiny", "main", "?"]


def test_discovery_finds_a_routable_address_and_outlasts_a_malformed_answer(namespace, own, redis, tmp_path):
    camera = own(OnvifCamera("10.199.0.1", "secret", {}))
    camera.instance = "no number"  # ends the thread on which the library listens
    console = own(Console(tmp_path, "serve", redis=redis.url))
    assert console.http("POST", "/api/discovery", {})[0] == 200
    assert "a thread failed" in console.text()
    camera.instance = "1"
    found = console.http("POST", "/api/discovery", {})[1]
    assert found == [{"address": camera.address, "name": "Front Gate", "hardware": "Mock-1"}]
