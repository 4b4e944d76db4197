"""An incident's own video, from a live camera to a browser, and the links that open it."""

import json
import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from rig.archiving import pixels_of
from rig.basics import until
from rig.browser import press, sign_in
from rig.filmed import MASK, brightest_in, frames_of, number_of, write_counted
from rig.product import TOKEN, cli, lines
from rig.servers import Camera, recorder
from stillskip.config import Settings
from stillskip.coord import Connection
from stillskip.incidents import Incident, IncidentStore
from stillskip.records.videos import Video

NS = 10**9
# Plays two seconds, and counts the frames.
PLAY = """async (video) => {
    video.muted = true;
    await video.play();
    const [from, before] = [video.currentTime, video.getVideoPlaybackQuality().totalVideoFrames];
    while (video.currentTime < from + 2 && !video.error) await new Promise((go) => setTimeout(go, 20));
    video.pause();
    const frames = video.getVideoPlaybackQuality().totalVideoFrames - before;
    return { from, rate: frames / (video.currentTime - from), width: video.videoWidth, error: video.error?.message };
}"""


def test_h264_h265_and_a_masked_camera_play_at_their_own_rate_from_before_the_raise(
    page, own, start, mediamtx, worker, engine, redis, tmp_path, tiny_search
):
    for codec in ("h264", "hevc"):
        own(Camera(tmp_path, write_counted(tmp_path / f"{codec}.mp4", codec), mediamtx.url(codec)))
    phone, engine.sees = recorder(own), lambda parts: False
    shared = {"notify": [phone.url.replace("http", "json")], "share_for": "1h"}
    cameras = {
        "h264": {"source": mediamtx.url("h264"), "title": "大门", "watch": [{"preset": "person"} | shared]},
        "hevc": {"source": mediamtx.url("hevc")},
        "masked": {"source": mediamtx.url("h264"), "privacy": [list(MASK)]},
        "without": {"source": mediamtx.url("h264"), "incident_video": False},
    }
    daemon = start(
        cameras, fps=1, steps=2, background=False, watch=[{"preset": "person"}], archive=tmp_path / "archive"
    )
    watcher = worker("--config", daemon.config, STILLSKIP_PUBLIC_URL=daemon.url)

    def watched_s(name):
        periods = daemon.get(f"/api/cameras/{name}/watches/person/watched")
        return (
            max((each["until_ns"] - each["since_ns"] for each in periods if each["kind"] == "watched"), default=0) / NS
        )

    until(lambda: all(watched_s(name) >= 7 for name in cameras), 120)
    engine.sees = lambda parts: True
    listed = until(lambda: (found := daemon.get("/api/incidents"))[3:] and found)
    paths = {each["camera"]: f"/api/incidents/{each['id']}" for each in listed}

    # While it grows, the parts that are fetched at different times are of one file.
    clip = f"{paths['h264']}/clip.mp4"
    first = until(lambda: daemon.get(paths["h264"])["video"])
    _, head, headers = daemon.http("GET", clip, Range="bytes=0-999")
    size = int(headers["Content-Range"].partition("/")[2])
    until(lambda: daemon.get(paths["h264"])["video"]["bytes"] > size)
    status, rest, _ = daemon.http("GET", clip, Range=f"bytes=1000-{size - 1}", If_Range=headers["ETag"])
    assert (first["growing"], status, head + rest) == (True, 206, daemon.get(f"{clip}?bytes={size}"))
    assert len(frames_of(head + rest)) >= 25
    assert daemon.http("GET", clip, Range="bytes=0-9", If_Range='"another"')[0] == 200

    engine.sees = lambda parts: False
    for name in ("h264", "hevc", "masked"):
        until(lambda name=name: (video := daemon.get(paths[name])["video"]) and not video["growing"], 120)
        incident, frames = daemon.get(paths[name]), frames_of(daemon.get(f"{paths[name]}/clip.mp4"))
        assert set(np.diff([number_of(pixels) for _, pixels in frames]) % 250) == {1}
        assert np.diff([at for at, _ in frames]) == pytest.approx(0.04, abs=0.002)
        assert 5 <= (incident["time_ns"] - incident["video"]["since_ns"]) / NS < 6.3
        assert incident["video"]["until_ns"] > max(incident["ended_ns"], incident["time_ns"] + 9.9 * NS)
        # The frame at the time of the raise is the picture that was judged.
        judged = number_of(pixels_of(daemon.get(f"{paths[name]}/picture.jpg")))
        at_raise = frames[round((incident["time_ns"] - incident["video"]["since_ns"]) / NS * 25)][1]
        assert (number_of(at_raise) - judged + 3) % 250 <= 6
        assert all((brightest_in(pixels) < 12) == (name == "masked") for _, pixels in frames)
    assert daemon.get(paths["without"])["video"] is None
    assert len(frames_of(daemon.get(f"{paths['without']}/clip.mp4"))) < 40

    # The phone's link needs no sign-in, until an admin withdraws it.
    told = json.loads(phone.requests[0].raw)
    link = re.search(r"http\S+", told["message"])[0]
    assert told["title"] == "person on 大门"
    page.goto(link)
    assert page.locator("video").evaluate(PLAY)["width"] == 320
    stored = str([redis.client.dump(key) for key in redis.client.scan_iter("*links*")]) + str(
        redis.client.xrange("stillskip:{h264}:alerts")
    )
    assert link.rpartition("/")[2] not in stored + watcher.text() + daemon.text()
    assert (
        daemon.http(
            "GET",
            link.partition("#")[2].replace("/shared", "/api/shared").replace(paths["h264"][-32:], paths["hevc"][-32:]),
        )[0]
        == 404
    )
    page.goto(f"{daemon.url}/#/sign-in")
    sign_in(page, TOKEN)
    expect(page.locator("#who")).to_contain_text("owner")
    for name in ("hevc", "h264"):
        page.goto(f"{daemon.url}/#{paths[name].removeprefix('/api')}")
        expect(page.get_by_role("heading", name="The camera's video")).to_be_visible()
        played = page.locator("video").evaluate(PLAY)
        assert (played.get("error"), played["from"] < 1.3, played["rate"] > 20) == (None, True, True), played
    press(page, "Withdraw")
    expect(page.get_by_role("button", name="Withdraw")).to_have_count(0)
    press(page, "Make a link")
    made = page.get_by_label("The new link").input_value()
    page.goto(link)
    expect(page.get_by_text("This link has expired, or has been withdrawn.")).to_be_visible()
    page.goto(made)
    expect(page.locator("article")).to_contain_text("大门")
    brief = daemon.http("POST", f"{paths['hevc']}/links", {"for": "1s"})[1]["url"].partition("#")[2]
    until(lambda: daemon.http("GET", f"/api{brief}/clip.mp4", token=None)[0] == 404)

    # The archive keeps it, a later mask covers it there, and it goes with the history.
    whole, archiving = daemon.get(clip), ["archive", "--config", daemon.config]
    lines(cli(*archiving, "--replay", "--no-captions", "--json", env={"STILLSKIP_SEARCH_MODEL": tiny_search}))
    IncidentStore(Connection(redis.url), Settings()).videos.discard(paths["h264"][-32:])
    assert until(lambda: daemon.get(paths["h264"])["video"]) and daemon.get(clip) == whole
    daemon.http("POST", "/api/cameras/h264/privacy", {"region": MASK})
    remasked = frames_of(daemon.get(clip))
    assert (len(remasked), max(brightest_in(pixels) for _, pixels in remasked) < 12) == (len(frames_of(whole)), True)
    for name in ("h264", "hevc", "masked"):
        assert daemon.http("DELETE", f"/api/cameras/{name}/history")[0] == 200
    assert (list(tmp_path.glob("archive/**/*.mp4")), redis.client.hlen("stillskip:{all:incidents}:video_parts")) == (
        [],
        0,
    )


def test_videos_give_way_to_newer_ones_and_to_a_full_redis_and_never_mix(redis):
    store = IncidentStore(Connection(redis.url), Settings())

    def append(number, parts, maker="m", most=10**6):
        identity = f"{number:032x}"
        store.change(identity, lambda _: Incident(identity, "cam", time.time_ns(), "?", 1)) if number else None
        video = Video(identity, "cam", maker, "{}", 0, 0, (300_000,) * parts, False)
        return store.videos.append(video, bytes([parts]) * 300_000, most)

    assert [append(0, 1), append(1, 2), append(1, 1), append(1, 1), append(1, 2, "other")] == [
        "gone",
        "gone",
        None,
        None,
        "gone",
    ]
    assert [append(1, 2), append(2, 1)] == [None, None]
    assert store.videos.read(store.videos.get(f"{1:032x}")[0], 299_999, 300_002) == bytes([1, 2, 2])
    assert [append(2, 2), append(1, 3), append(2, 3), append(2, 4)] == [None, "gone", None, "full"]
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 300_000)
    assert append(3, 1, most=10**9) in (None, "full")
    assert store.videos.get(f"{2:032x}") is None
