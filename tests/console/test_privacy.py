"""What is masked or deleted leaves by no route and no sink, and a reload that is refused says so."""

import base64
import json
import random
import time

import psutil
import pytest
from paho.mqtt import subscribe
from rig.basics import free_port, until
from rig.product import TOKEN, Console, Served, cli, toml
from rig.secret import MASK, ZONES, SecretCamera, shows_secret
from rig.servers import Mosquitto, Web
from rig.watching import QUESTION
from stillskip import Reader
from stillskip.config import Watch, load
from stillskip.errors import StillskipError
from stillskip.llm.backends.engines import Engine
from stillskip.watch.verification import Judge

YARD, TOLD = "/api/cameras/yard", "Something yellow"


def retained(broker):
    """By topic. A message of our own marks their end."""
    broker.client.publish("stillskip/yard/end/mark", b"end", qos=1, retain=True).wait_for_publish()
    found = {}

    def take(client, _, message):
        if message.topic == "done":
            client.disconnect()
        elif message.retain:
            found[message.topic] = message.payload
            if message.payload == b"end":
                client.publish("done", b"")

    subscribe.callback(take, ["stillskip/yard/+/+", "done"], hostname="127.0.0.1", port=broker.port)
    return {topic: payload for topic, payload in found.items() if topic.endswith(("/picture", "/attributes"))}


def ways_that_tell(up, broker, since_ns, until_ns):
    """The kinds of way out by which the secret, or words about it, can be had of that time."""
    during, media, texts = f"since_ns={since_ns}&until_ns={until_ns}", [], []
    for name in up.get("/api/recorded"):
        camera = f"/api/cameras/{name}"
        bars = up.get(f"{camera}/timeline?since_ns={since_ns}")["activity"]
        media += [("picture", f"{camera}/pictures/{bar['time_ns']}.jpg") for bar in bars]
        media += [("live", f"{camera}/picture.jpg"), ("clip", f"{camera}/clip.mp4?{during}")]
        asked = {"question": "Who is there?", "cameras": [name], "since_ns": since_ns, "until_ns": until_ns}
        texts.append(("ask", up.http("POST", "/api/questions", asked)[1]))
    for incident in (incidents := up.get(f"/api/incidents?{during}")):
        media += [("incident", incident["picture"]), ("incident's clip", incident["clip"])]
    texts += [("sentence", incidents), ("sentence", up.get(f"{YARD}/timeline?{during}"))]
    found = up.get(f"/api/search?q=red&check=true&{during}")
    replies = [(kind, up.http("GET", path)) for kind, path in media]
    ways = {kind for kind, (status, data, _) in replies if status == 200 and shows_secret(data)}
    ways |= {kind for kind, text in texts if TOLD in str(text)} | ({"search"} if found else set())
    pictures = [payload for topic, payload in retained(broker).items() if topic.endswith("/picture")]
    return ways | ({"mqtt"} if any(map(shows_secret, pictures)) else set())


def test_a_secret_leaves_up_by_no_way_once_it_is_masked(own, tmp_path, redis, tiny, tiny_search, engine):
    camera, broker, phone, file = own(SecretCamera()), own(Mosquitto(tmp_path)), [], tmp_path / "site.toml"

    def take_only_pictures(_, body):
        if not (service.takes and body["attachments"]):
            return 503, b""
        phone.append(body)
        return 200, b""

    service = own(Web(take_only_pictures))
    service.takes, engine.sees, engine.words = False, lambda parts: True, lambda parts: [TOLD]
    watch = {"question": QUESTION, "notify": [service.url.replace("http", "json")]}
    yard = {"source": camera.url, "fps": 4, "steps": 4, "zones": {"door": [0, 0, 0.5, 0.5]}, "watch": [watch]}
    file.write_text(toml({"cameras": {"yard": yard}}))
    models = {"model": tiny(), "search_model": tiny_search, "engine": engine.url, "engine_key": "engine-key"}
    worker, since_ns = Served.__new__(Served), time.time_ns()
    worker.url = f"http://127.0.0.1:{free_port()}"
    settings = {"redis": redis.url, "mqtt": broker.url, "threads": 1, "worker_http": worker.url.removeprefix("http://")}
    up = own(Console(tmp_path, "up", "--config", file, **models | settings))
    until(lambda: [each for each in up.get("/api/incidents") if each["sentence"]], 180, up.text)
    until(lambda: (reply := up.http("GET", "/api/search?q=red"))[0] == 200 and reply[1], 180, up.text)
    until_ns = time.time_ns()
    every_way = {"picture", "live", "clip", "ask", "incident", "incident's clip", "sentence", "search", "mqtt"}
    assert ways_that_tell(up, broker, since_ns, until_ns) == every_way  # so each would be caught
    assert [worker.http("GET", "/metrics", token=each)[0] for each in (None, TOKEN)] == [401, 200]

    def reload(**changes):
        file.write_text(toml({"cameras": {"yard": yard | changes}}))
        return cli("reload", up.process.pid)

    added = up.http("POST", f"{YARD}/watches", {"question": "A submarine?", "zone": "door"})[1]
    refused = reload(zones={}, privacy=[list(MASK)])
    assert (refused.returncode, "nothing was changed" in refused.stderr, "zone door" in refused.stderr) == (
        2,
        True,
        True,
    )
    assert up.http("DELETE", f"{YARD}/watches/{added['id']}")[0] == 204
    refused = reload(watch=[watch, {"question": "Fog?", "notify": ["nothing://known"]}])
    assert (refused.returncode, "nothing was changed" in refused.stderr) == (2, True)
    yard["privacy"] = [list(MASK)]
    assert reload().returncode == 0
    masked_ns, service.takes = time.time_ns() + 10**9, True

    chance = random.Random(1)
    (daemon,) = [each for each in psutil.Process(up.process.pid).children() if "run" in each.cmdline()]
    edits = [
        lambda: up.http("PATCH", YARD, {"rotate": chance.choice([90, 180, 270])}),
        lambda: up.http("PATCH", YARD, {"zones": {"path": chance.choice(ZONES[:3])}}),
        lambda: setattr(camera, "size", (240, 136)),
        lambda: reload(rotate=chance.choice([90, 180, 270])),
        daemon.kill,
    ]
    for edit in chance.sample(edits, len(edits)):
        edit()
        at_ns = time.time_ns()
        until(lambda at_ns=at_ns: redis.client.xrange("stillskip:{yard}:pictures", at_ns // 10**6 + 500), 120, up.text)
    assert ways_that_tell(up, broker, since_ns, until_ns) == set()
    assert TOLD in str(up.http("POST", "/api/questions", {"question": "Who?", "since_ns": masked_ns})[1])
    assert not any(shows_secret(base64.b64decode(each["attachments"][0]["base64"])) for each in until(lambda: phone))
    with Reader(redis.url) as reader:
        stored = [each for name in reader.cameras() for each in reader.store.pictures(name, masked_ns, 2**62)]
    assert (len(stored) > 5, any(shows_secret(each.data) for each in stored)) == (True, False)

    assert up.http("DELETE", YARD)[0] == 204
    assert ways_that_tell(up, broker, since_ns, until_ns) == set()
    broker.client.publish("stillskip/yard/long-gone/picture", b"\xff\xd8", qos=1, retain=True).wait_for_publish()
    assert up.http("DELETE", f"{YARD}/history")[1] == ["yard", "yard.door", "yard.path"]
    assert (up.get("/api/recorded"), up.get("/api/incidents"), retained(broker)) == ([], [], {})
    assert "Traceback" not in up.text()


@pytest.mark.parametrize("rest", ["/v1?code=Zq8-xV%2Fk3+pL", "/Zq8-xV/k3pL/v1", "/v1?Zq8.xV.k3;tenant=pL"])
def test_no_part_of_a_secret_url_comes_back_in_a_servers_error(own, rest):
    def quoting(request, body):
        return 400, json.dumps({"error": f"there is no route {request.path}, nor {request.path.lower()}"}).encode()

    url = own(Web(quoting)).url + rest
    with pytest.raises(StillskipError) as refusal:
        Engine(url, load().settings).models()
    for said in (str(refusal.value), Judge(Watch(question="?", confirm=url)).opinion(b"jpeg").problem):
        assert "there is no route" in said
        assert [word for word in ("zq8", "xv", "k3", "pl") if word in said.lower()] == []
