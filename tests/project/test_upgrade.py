"""What a release's `up` stored opens whole: settings, users, secrets, pictures, incidents, scores and the archive."""

import hmac
import itertools
import json
import shutil
import time
from urllib.parse import quote

import numpy as np
import pytest
from rig.basics import until
from rig.product import COMMAND, Console, cli, lines
from rig.release import RELEASES, Release, within
from rig.servers import Camera, MediaMtx, recorder
from rig.watching import QUESTION
from stillskip import Reader
from stillskip.bench import scenes

GATE, USER = "/api/cameras/gate", {"name": "viewer1", "password": "viewer-secret"}
MISTAKEN = "Is there a cat?"
WITH_UP = RELEASES[1:]
LIST_RECORDS = """
import json, sys, stillskip
print(json.dumps([(record.id, record.hash) for record in stillskip.Reader(sys.argv[1]).range("gate")]))
"""


@pytest.fixture
def still_camera(own, tmp_path):
    """The URL of a camera that wants a password, and always shows the same scene."""
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "reader", "pass": "camera-secret", "permissions": [{"action": "read"}]},
    ]
    server, picture = own(MediaMtx(tmp_path, authInternalUsers=users)), np.asarray(scenes.backdrop().resize((320, 180)))
    own(Camera(tmp_path, scenes.write_video(tmp_path / "still.mp4", itertools.repeat(picture, 40)), server.url()))
    return server.url(login="reader:camera-secret@")


def raises(hook):
    alerts = [(json.loads(request.raw), request) for request in hook.requests]
    return [(alert, request) for alert, request in alerts if alert["type"] == "raised"]


def set_up(up, source, hook):
    """Two watches raise. One's incident is marked wrong, and the other's is acknowledged."""
    camera = {
        "source": source,
        "fps": 4,
        "steps": 4,
        "privacy": [[0, 0, 0.2, 0.2]],
        "zones": {"path": [0.5, 0.5, 1, 1]},
    }
    assert up.http("PUT", GATE, camera)[0] == 201
    assert up.http("PUT", "/api/users/viewer1", {"role": "viewer", "password": USER["password"]})[0] == 200
    for name, question in (("mistaken", MISTAKEN), ("right", QUESTION)):
        watch = {"name": name, "question": question, "cooldown": 0, "webhook": hook.url, "webhook_secret": "signing"}
        assert up.http("POST", f"{GATE}/watches", watch)[0] == 201
    until(lambda: len(raises(hook)) == 2, 120, up.text)
    incidents = {alert["name"]: f"/api/incidents/{alert['incident']}" for alert, _ in raises(hook)}
    until(lambda: all(up.get(path)["sentence"] for path in incidents.values()), 120, up.text)
    assert up.http("POST", f"{incidents['mistaken']}/wrong")[0] == 200
    assert up.http("POST", f"{incidents['right']}/acknowledge")[0] == 200
    until(lambda: (reply := up.http("GET", "/api/search?q=red"))[0] == 200 and reply[1], 120, up.text)


def settings(up, command, state):
    exported = cli("fleet", "--toml", "--secrets", "--config", state / "up.toml", command=command)
    assert "camera-secret" in exported.stdout, exported.stderr
    replies = {path: up.get(path) for path in (f"{GATE}/watches", "/api/users", "/api/wrong")}
    return replies | {"camera": up.get(GATE) | {"status": {}}, "exported": exported.stdout}


def incidents(up, until_ns):
    """What was decided about each, and its picture. An open one ends with the daemon."""
    found = up.get(f"/api/incidents?until_ns={until_ns}")
    keys = ("id", "name", "state", "score", "sentence", "time_ns")
    return [{key: each[key] for key in keys} | {"picture": up.get(each["picture"])} for each in found]


def past(up, since_ns, until_ns):
    during = f"since_ns={since_ns}&until_ns={until_ns}"
    bars = up.get(f"{GATE}/timeline?{during}")["activity"]
    scores = up.get(f"{GATE}/scores?question={quote(QUESTION)}&{during}")
    return {
        "pictures": [up.get(f"{GATE}/pictures/{bar['time_ns']}.jpg") for bar in bars],
        "first score": {key: scores[0][key] for key in ("time_ns", "reading", "scorer")},
        "incidents": incidents(up, until_ns),
        "changes": up.get("/api/changes"),
    }


def archived(command, archive):
    """Every record's id and hash, as that version reads them."""
    return lines(cli("-c", LIST_RECORDS, archive, command=command[:-2]))[0]


@pytest.mark.parametrize("commit", WITH_UP)
def test_a_state_folder_of_up_opens_whole(commit, own, tmp_path, tiny, tiny_search, engine, still_camera):
    release, state, hook = Release(commit, tmp_path / "release"), tmp_path / "state", recorder(own)
    models = {"model": tiny(), "search_model": tiny_search, "engine": engine.url, "engine_key": "engine-key"}
    engine.sees, since_ns = lambda parts: True, time.time_ns()
    up = own(Console(tmp_path, "up", command=release.command, state_dir=state, threads=1, **models))
    set_up(up, still_camera, hook)
    cookie = up.http("POST", "/api/session", USER, token=None)[2]["Set-Cookie"].partition(";")[0]
    until_ns = time.time_ns() - 2 * 10**9
    before = settings(up, release.command, state), past(up, since_ns, until_ns)
    moments = {moment["time_ns"] for moment in up.get("/api/search?q=red")}
    assert up.stop(timeout=60) == 0
    records = archived(release.command, state / "archive")
    assert records
    assert before[1]["pictures"]
    assert sorted(each["state"] for each in before[1]["incidents"]) == ["acknowledged", "wrong"]

    assert archived(COMMAND, state / "archive") == records
    up.command[: len(release.command)] = COMMAND
    hook.requests.clear()
    up.start()
    assert within(list(before), [settings(up, COMMAND, state), past(up, since_ns, until_ns)])
    assert up.http("GET", GATE, token=None, Cookie=cookie)[0] == 200
    assert up.http("POST", "/api/session", USER, token=None)[0] == 200
    # The camera's password and the webhook's secret still work, and the scene that was marked wrong stays quiet.
    scored = f"{GATE}/scores?question={quote(MISTAKEN)}&since_ns={time.time_ns()}"
    until(lambda: up.get(scored), 120, up.text)
    up.more_clips("gate")
    assert "mistaken" not in [alert["name"] for alert, _ in raises(hook)]
    hook.requests.clear()
    assert up.http("DELETE", f"/api/incidents/{up.get('/api/incidents?state=wrong')[0]['id']}/wrong")[0] == 200
    request = until(lambda: [request for alert, request in raises(hook) if alert["name"] == "mistaken"], 60, up.text)[0]
    assert request.headers["X-Stillskip-Signature"] == "sha256=" + hmac.digest(b"signing", request.raw, "sha256").hex()
    found = until(
        lambda: (reply := up.http("GET", f"/api/search?q=red&until_ns={until_ns}"))[0] == 200 and reply[1], 120
    )
    assert {moment["time_ns"] for moment in found} == moments
    before_loss = settings(up, COMMAND, state), incidents(up, until_ns)
    assert up.stop(timeout=60) == 0

    # Without Redis's data, the archive has the past.
    shutil.rmtree(state / "redis")
    with Reader(state / "archive") as reader:
        assert reader.picture("gate", until_ns)
        assert [[record.id, record.hash] for record in reader.range("gate")][: len(records)] == records
    up.start()
    assert up.get(GATE)["privacy"]  # at once, or the archive's pictures would be served without their masks
    assert incidents(up, until_ns) == before_loss[1]
    del before_loss[0]["camera"]["revision"]  # a restored camera has a new one
    for watch in before_loss[0][f"{GATE}/watches"]:
        del watch["trouble"]  # which is no setting
    assert within(before_loss[0], settings(up, COMMAND, state))
    assert "Traceback" not in up.text()
