"""`make test-quality`: search, and `up` from a live camera to each sink, with the default models on real footage."""

import json

import numpy as np
import psutil
import pytest
from rig.archiving import pixels_of
from rig.basics import shared, until
from rig.product import Console, cli, lines
from rig.servers import Camera, Mosquitto, recorder
from stillskip import Reader

pytestmark = [pytest.mark.quality, pytest.mark.timeout(3600)]

ALWAYS = (0, 999)
# By clip, the seconds that are right. They are model-labelled, but for the fall's.
QUERIES = {
    "a bus": {"junction": [ALWAYS], "wind": [(26, 28)]},
    "a house on fire": {"fire": [(12, 31)]},
    "someone on the floor": {"fall": [(6.9, 13)]},
    "people playing badminton": {"shake": [ALWAYS]},
    "a hand picking up a bottle": {"bottles": [ALWAYS]},
    "a car in a parking lot seen from above": {"car-park": [(4, 9), (14, 19), (25, 28)]},
    "a man standing in a hallway": {"room": [(5, 20), (22, 45), (50, 70), (74, 87), (92, 120), (123, 137)]},
    "heavy rain": {"rain": [ALWAYS]},
    "a traffic jam": {"junction": [ALWAYS]},
    "trees and bushes": {"wind": [ALWAYS]},
}


def test_nine_of_ten_plain_queries_have_the_right_moment_first(redis, tmp_path, small):
    """Search goes by the pictures, so the tower may be a tiny one."""
    env = {"STILLSKIP_REDIS": redis.url, "STILLSKIP_ARCHIVE": (archive := tmp_path / "archive")}
    lines(cli("run", *sorted(shared("footage").glob("*.mp4")), "--model", small, "--http", "off", env=env))
    lines(cli("archive", "--replay", "--no-captions", "--json", env=env, timeout=1800))
    redis.client.flushall()
    right = 0
    for words, spans in QUERIES.items():
        best = lines(cli("find", words, "--json", env=env))[0]
        at_s = (best["time_ns"] - Reader(archive).coverage(best["camera"])[0].since_ns) / 1e9
        right += any(first <= at_s <= last for first, last in spans.get(best["camera"], ()))
        print(words, best["camera"], round(at_s, 1), best["score"], right)
    assert right >= 9


def test_a_live_visit_reaches_each_sink_with_a_picture_of_it(own, tmp_path, mediamtx):
    hook, ntfy, broker = recorder(own), recorder(own), own(Mosquitto(tmp_path))
    up = own(Console(tmp_path, "up", f"room={mediamtx.url()}", f"yard={mediamtx.url('yard')}", mqtt=broker.url))
    watch = {"preset": "person", "webhook": hook.url, "notify": [f"ntfy://127.0.0.1:{ntfy.port}/room"]}
    assert up.http("POST", "/api/cameras/room/watches", watch)[0] == 201
    assert up.http("POST", "/api/cameras/yard/watches", {"question": "Did a vehicle come up the lane?"})[0] == 201
    until(lambda: up.get("/api/overview")["states"] == {"offline": 2}, 1800, up.text)
    until(lambda: up.get("/api/overview")["roles"] == {"worker": 1, "archiver": 1}, 600, up.text)
    own(Camera(tmp_path, shared("footage/room.mp4"), mediamtx.url()))
    own(Camera(tmp_path, shared("footage/wind.mp4"), mediamtx.url("yard")))
    until(lambda: len(hook.requests) >= 4 and ntfy.requests, 180, up.text)
    raised, cleared = (json.loads(request.raw) for request in hook.requests[:2])
    judged = up.get(raised["picture"].removeprefix(up.url))
    assert [ntfy.requests[0].raw, broker.payloads("stillskip/room/person/picture")[0]] == [judged] * 2
    empty = pixels_of(up.get(f"/api/cameras/room/pictures/{cleared['time_ns'] + 10**9}.jpg"))
    assert (np.abs(pixels_of(judged).astype(int) - empty).max(2) > 40).mean() > 0.005
    first = until(lambda: (found := up.get(f"/api/incidents/{raised['incident']}"))["sentence"] and found, 180)
    print(first["sentence"])
    assert first["sentence"] == "A person can be seen."
    answer = up.http(
        "POST", "/api/questions", {"question": "Did a guest turn up?", "cameras": ["room"], "budget": 256}
    )[1]
    assert b"Yes" in answer
    assert until(lambda: up.get("/api/search?q=a+person&camera=room"), 120)
    family = [parent := psutil.Process(up.process.pid), *parent.children(recursive=True)]
    print({" ".join(each.cmdline()[2:5]): each.memory_full_info().pss // 10**6 for each in family}, "MB")
    assert up.stop(timeout=45) == 0
