"""From a raise to people: incidents, their pictures, second opinions, and each kind of sink."""

import base64
import hmac
import io
import itertools
import json
import random
import time
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import av
import numpy as np
from rig.archiving import pixels_of, shows_visitor
from rig.basics import free_port, until
from rig.fleet import store
from rig.product import Console, cli, lines, toml
from rig.servers import Mosquitto, Web, recorder
from rig.watching import QUESTION
from stillskip.config import Settings
from stillskip.config.schedule import parse_schedule
from stillskip.coord.connection import Connection
from stillskip.incidents.incident import Incident, IncidentQuery
from stillskip.incidents.store import IncidentStore
from stillskip.notify.digest import ended_between

VISIT, EMPTY = [-1, 1, 1, 1], [-1] * 4
KEY = {"STILLSKIP_FLEET_KEY": "k" * 20}


def frames_of(clip):
    with av.open(io.BytesIO(clip)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_an_alert_reaches_every_sink_with_its_picture(own, tmp_path, redis, stage, worker, env):
    hook, ntfy, broker = recorder(own), recorder(own), own(Mosquitto(tmp_path))
    watch = {"question": QUESTION, "name": "@all <b>door</b>", "webhook": hook.url, "webhook_secret": "signing-secret"}
    watch |= {"webhook_headers": {"X-Key": "header-secret"}, "notify": [f"ntfy://127.0.0.1:{ntfy.port}/secret-topic"]}
    store(tmp_path, redis.url, {"cameras": {"cam": {"source": "whip", "watch": [watch]}}}, env=KEY)
    console = own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20))
    stage.play(EMPTY)
    running = worker("--fleet", "f", STILLSKIP_MQTT=broker.url, STILLSKIP_PUBLIC_URL=console.url, **KEY)

    def configs():
        found = [(topic.split("/"), payload) for topic, payload in broker.messages if topic.endswith("/config")]
        return {parts[1]: json.loads(payload) for parts, payload in found if parts[0] == "homeassistant" and payload}

    until(lambda: len(configs()) == 3, what=running.text)
    sensor, image, switch = (configs()[kind] for kind in ("binary_sensor", "image", "switch"))
    assert len({each["unique_id"] for each in (sensor, image, switch)}) == 3
    assert (sensor["name"], sensor["device"]["identifiers"]) == (watch["name"], ["stillskip_cam"])
    until(lambda: all(broker.payloads(each["topic"])[-1:] == [b"online"] for each in sensor["availability"][:1]))
    stage.play(VISIT, EMPTY)
    until(lambda: len(hook.requests) == 2 and ntfy.requests, what=running.text)
    until(lambda: broker.payloads(sensor["state_topic"])[-2:] == [b"ON", b"OFF"])

    raised, cleared = (json.loads(request.raw) for request in hook.requests)
    signature = hmac.digest(b"signing-secret", hook.requests[0].raw, "sha256").hex()
    assert hook.requests[0].headers["X-Stillskip-Signature"] == f"sha256={signature}"
    assert hook.requests[0].headers["X-Key"] == "header-secret"
    assert (raised["incident"], raised["link"]) == (cleared["incident"], f"{console.url}/#/incidents/{raised['key']}")
    assert datetime.fromisoformat(raised["time"]).timestamp() == raised["time_ns"] / 1e9
    assert shows_visitor(console.get(raised["picture"].removeprefix(console.url)))
    assert shows_visitor(broker.payloads(image["image_topic"])[0])
    (push,) = ntfy.requests
    assert shows_visitor(push.raw)
    assert parse_qs(urlsplit(push.path).query)["title"] == ["@\u200ball <\u200bb>door</b> on cam (late)"]

    (incident,) = until(lambda: [each for each in console.get("/api/incidents") if each["sentence"]])
    assert (incident["id"], incident["sentence"], incident["open"]) == (raised["key"], "Somebody is there.", False)
    reds = [frame[45, 80, 0] > 180 for frame in frames_of(console.get(incident["clip"]))]
    assert (reds[0], any(reds), reds[-1]) == (False, True, False)

    broker.client.publish(switch["command_topic"], "OFF")
    until(lambda: broker.payloads(switch["state_topic"])[-1] == b"OFF")
    (shown,) = console.get("/api/cameras/cam/watches")
    assert shown["armed"] is False
    tests = lines(cli("test-sinks", "--fleet", "f", "--json", env=env | KEY))
    assert ([each["delivered"] for each in tests], json.loads(hook.requests[-1].raw)["type"]) == ([True, True], "test")
    stored = b"".join(b"".join(redis.client.hvals(key)) for key in redis.client.scan_iter(_type="hash"))
    for secret in ("signing-secret", "header-secret", "secret-topic"):
        assert secret not in running.text() + console.text() + json.dumps([shown, tests]) + str(stored)
    running.kill()
    until(lambda: broker.payloads(sensor["availability"][0]["topic"])[-1] == b"offline")


def test_a_scene_marked_wrong_is_quiet_and_a_true_event_is_not(stage, worker, env, reader, redis):
    stage.play(EMPTY)
    worker("cam", QUESTION, "--cooldown", 0)

    def raises_after(*clips):
        before = len(reader.alerts("cam"))
        stage.play(*clips, EMPTY)
        last, states = reader.latest("cam").id.encode(), "stillskip:{cam}:states"
        until(lambda: any(last in state for name, state in redis.client.hgetall(states).items() if b"watch:" in name))
        return [alert["incident"] for alert in reader.alerts("cam")[before:] if alert["type"] == "raised"]

    def act(*arguments):
        (incident,) = lines(cli("incidents", *arguments, "--json", env=env))
        time.sleep(2)
        return incident

    (first,) = raises_after(VISIT)
    assert act("--wrong", first)["state"] == "wrong"
    assert raises_after(VISIT) == []
    one_more_thing = np.ones((4, 64))
    one_more_thing[3, ::2] = -1
    assert len(raises_after([-1, *[tuple(map(tuple, one_more_thing))] * 3])) == 1
    assert act("--state", "wrong")["id"] == first
    assert act("--undo", first)["state"] == "new"
    assert len(raises_after(VISIT)) == 1


def test_a_second_opinion_can_deny_and_its_absence_cannot(own, stage, env, tmp_path):
    stage.play(EMPTY, VISIT, EMPTY)
    seen = []

    def judge(request, body):
        if request.path.endswith("/models"):
            return 200, b'{"data": [{"id": "judge"}]}'
        image, text = body["messages"][0]["content"]
        seen.append((request.headers["Authorization"], base64.b64decode(image["image_url"]["url"].partition(",")[2])))
        answer = "<think>no?</think> Yes." if "agrees" in text["text"] else "No"
        return 200, json.dumps({"choices": [{"message": {"content": answer}}]}).encode()

    servers = {"agrees": (url := own(Web(judge)).url), "denies": url, "down": f"http://127.0.0.1:{free_port()}"}
    watches = [
        {"name": n, "question": f"{n}?", "confirm": url, "confirm_key": "judge-key"} for n, url in servers.items()
    ]
    (path := tmp_path / "c.toml").write_text(toml({"cameras": {"cam": {"source": "whip", "watch": watches}}}))
    alerts = lines(cli("watch", "--config", path, "--replay", "--json", env=env))
    assert {each["name"]: each["confirmed"] for each in alerts if each["type"] == "raised"} == {
        "agrees": True,
        "down": False,
    }
    assert {(key, shows_visitor(picture)) for key, picture in seen} == {("Bearer judge-key", True)}


def test_an_engine_that_is_down_and_a_camera_that_is_gone_are_delivered(own, stage, engine, worker, redis):
    hook = recorder(own)
    stage.play(EMPTY)
    running = worker("cam", QUESTION, STILLSKIP_NOTIFY_HEALTH=json.dumps([hook.url]), STILLSKIP_OFFLINE_AFTER=1)

    def kinds():
        return {json.loads(request.raw)["type"] for request in hook.requests}

    stage.play(VISIT, EMPTY)
    until(lambda: engine.requests)
    engine.kill()
    stage.play(VISIT)
    until(lambda: "engine_down" in kinds(), what=running.text)
    stage.writer.kill()
    until(lambda: "camera_offline" in kinds(), what=running.text)


def test_a_digest_tells_of_the_stretch_that_ended(own, stage, worker, redis, env):
    stage.play(EMPTY, VISIT, EMPTY)
    lines(cli("watch", "cam", QUESTION, "--replay", "--json", env=env))
    hook, ended = recorder(own), time.gmtime(time.time() - 5)
    schedule = f"{(ended.tm_hour + 22) % 24}:00-{ended.tm_hour}:{ended.tm_min:02} UTC"
    redis.client.hset("stillskip:{-digest}:states", "digest", time.time_ns() - 600 * 10**9)
    running = worker("cam", QUESTION, STILLSKIP_DIGEST=schedule, STILLSKIP_NOTIFY_DIGEST=json.dumps([hook.url]))
    note = json.loads(until(lambda: hook.requests, what=running.text)[0].raw)
    assert (note["type"], note["title"]) == ("digest", "Digest: No incidents")  # a replay's are not the night's
    assert 7200 <= (note["time_ns"] - note["since_ns"]) / 1e9 < 3 * 3600


def test_a_nights_stretch_is_found_across_a_change_of_the_clocks():
    def at(text):
        return int(datetime.fromisoformat(text).timestamp()) * 10**9

    schedule = parse_schedule("22:00-06:00 Europe/London")
    stretch = at("2026-10-24T21:00Z"), at("2026-10-25T06:00Z")
    assert ended_between(schedule, at("2026-10-25T05:59Z"), at("2026-10-25T07:30Z")) == stretch
    assert ended_between(schedule, stretch[1], at("2026-10-25T07:30Z")) is None


def test_a_mask_is_black_in_every_picture_and_clip_and_a_quiet_scene_costs_few(start, video, reader):
    daemon = start({"cam": {"source": str(video), "privacy": [[0, 0, 0.5, 1]]}, "idle": "whip"}, pictures=True)
    until(lambda: daemon.status("cam")["state"] == "finished")
    first, *_, last = reader.range("cam")
    times_ns = reader.store.picture_times("cam", first.time_ns[0], last.time_ns[-1])
    assert 3 <= len(times_ns) <= 14  # of 24 steps: the ball is behind the mask for half of its way
    clip = f"/api/cameras/cam/clip.mp4?since_ns={first.time_ns[0]}&until_ns={last.time_ns[-1]}"
    for pixels in [*(pixels_of(reader.picture("cam", at)) for at in times_ns), *frames_of(daemon.get(clip))]:
        assert pixels[:, : pixels.shape[1] // 2 - 8].max() < 12 < pixels[:, -40:].mean()
    assert reader.picture("cam", first.time_ns[0] - 10**9) is None

    assert daemon.http("POST", "/api/cameras/cam/privacy", {"region": [0.5, 0, 1, 1]})[0] == 200
    later = [pixels_of(daemon.get(f"/api/cameras/cam/pictures/{times_ns[0]}.jpg")), *frames_of(daemon.get(clip))]
    assert max(pixels.max() for pixels in later) < 12


def test_every_filter_of_incidents_gives_what_a_plain_search_would(redis):
    book, chance, incidents = IncidentStore(Connection(redis.url), Settings()), random.Random(0), []
    for number in range(300):
        about = {"name": f"door {chance.randrange(70)}", "ended_ns": chance.choice([None, 1])}
        incidents.append(Incident(f"{number:032x}", chance.choice("ab"), chance.randrange(100), "Who?", 0.9, **about))
        book.change(incidents[-1].id, lambda _: incidents[-1])
    incidents.sort(key=lambda each: (each.time_ns, each.id), reverse=True)
    for choice in itertools.product([None, "a"], [None, "open", "new"], [None, "DOOR 1", "who", "none"]):
        wanted = IncidentQuery(*choice, limit=20)
        assert [each.id for each in book.page(wanted)] == [each.id for each in incidents if wanted.has(each)][:20]
