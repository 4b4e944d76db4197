"""The camera API, its access rules, reloading, health checks and metrics."""

import io
import json
import re
import signal
import ssl
import urllib.request

import psutil
import pytest
from aiohttp import web
from openapi_spec_validator import validate
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from rig.account import assert_accounted
from rig.basics import ROOT, until
from rig.product import cli, lines
from rig.servers import Web, certificate
from stillskip.bench import scenes
from stillskip.cli.status_client import fetch_status
from stillskip.config import Settings, http_access
from stillskip.console.openapi import description
from stillskip.console.server import ROUTES
from stillskip.pipeline.supervisor.whip_routes import add_whip
from stillskip.runtime.health import health_routes


def metrics(daemon):
    families = text_string_to_metric_families(daemon.http("GET", "/metrics")[1].decode())
    return {(s.name, *(v for _, v in sorted(s.labels.items()))): s.value for family in families for s in family.samples}


def names(daemon):
    return [camera["name"] for camera in daemon.http("GET", "/api/cameras")[1]]


def test_changes_are_live_whole_and_survive_a_restart(start, live, mediamtx, reader):
    daemon = start({"gate": mediamtx.url(), "old": "whip"})
    daemon.more_clips("gate", 1)
    assert daemon.http("POST", "/api/cameras", {"name": "yard", "source": mediamtx.url(), "fps": 2})[0] == 201
    assert daemon.http("POST", "/api/cameras", {"name": "yard", "source": "whip"})[0] == 409
    assert daemon.http("PATCH", "/api/cameras/gate", {"ratio": 0.25})[1]["ratio"] == 0.25
    code, refusal, _ = daemon.http("PATCH", "/api/cameras/gate", {"ratio": 0.1, "fps": 0})
    assert (code, refusal) == (
        400,
        {"error": "cameras.gate.fps must be in (0, 120], got 0", "setting": "fps", "problem": "must be in (0, 120]"},
    )
    assert daemon.http("PUT", "/api/cameras/yard", daemon.http("GET", "/api/cameras/yard")[1])[0] == 200
    assert [daemon.http("DELETE", "/api/cameras/old")[0] for _ in range(2)] == [204, 404]
    daemon.more_clips("gate")
    daemon.more_clips("yard", 1)
    records, _ = assert_accounted(reader, "gate")
    assert (records[0].tokens, records[-1].tokens, records[-1].epoch) == (128, 192, records[0].epoch)
    daemon.stop()
    daemon.start()
    assert [(c["name"], c["ratio"], c["fps"]) for c in daemon.http("GET", "/api/cameras")[1]] == [
        ("gate", 0.25, 4),
        ("yard", 0.5, 2),
    ]


def test_pictures_are_masked_at_once_and_a_finished_file_keeps_its_last(start, live, mediamtx, video):
    daemon = start({"gate": mediamtx.url(), "file": video})
    until(lambda: daemon.status("gate")["clips"] and daemon.status("file")["clips"] == 6)

    def brightness(name):
        picture = Image.open(io.BytesIO(daemon.http("GET", f"/api/cameras/{name}/picture.jpg")[1]))
        assert picture.size == (320, 180)
        return [picture.convert("L").getpixel((x, 10)) > 100 for x in (10, 200)]

    for name in ("gate", "file"):
        assert brightness(name) == [True, True]
        assert daemon.http("PATCH", f"/api/cameras/{name}", {"privacy": [[0, 0, 0.3, 0.3]]})[0] == 200
        assert brightness(name) == [False, True]


def test_sighup_applies_the_file_or_nothing(start, live, mediamtx, reader):
    daemon = start({"gate": mediamtx.url(), "old": mediamtx.url()})
    daemon.more_clips("gate", 1)
    daemon.write({"gate": mediamtx.url(), "new": {"source": mediamtx.url(), "ratio": 7}})
    daemon.send(signal.SIGHUP)
    until(lambda: "reload refused" in daemon.text())
    assert names(daemon) == ["gate", "old"]
    daemon.write({"gate": mediamtx.url(), "new": mediamtx.url()})
    daemon.send(signal.SIGHUP)
    until(lambda: names(daemon) == ["gate", "new"])
    daemon.more_clips("new", 1)
    assert len({record.epoch for record in assert_accounted(reader, "gate")[0]}) == 1
    assert reader.events("old")[-1]["reason"] == "removed"


def test_access_rules(start, live, mediamtx, tmp_path, video, reader, monkeypatch):
    daemon = start({"gate": mediamtx.url()}, http_token=None)
    until(lambda: reader.latest("gate"))
    path = tmp_path / "state/http-token"
    token, picture = path.read_text().strip(), "/api/cameras/gate/picture.jpg"
    assert (path.stat().st_mode & 0o777, token in daemon.text()) == (0o600, False)
    for method in ("PUT", "PATCH", "DELETE"):
        assert [daemon.http(method, "/api/cameras/gate", {}, token=wrong)[0] for wrong in (None, "wrong")] == [401, 401]
    _, jpeg, headers = daemon.http("GET", picture, token=token)
    assert (jpeg[:2], headers["Cross-Origin-Resource-Policy"]) == (b"\xff\xd8", "same-origin")
    for foreign in ({"Origin": "http://other.example"}, {"Sec_Fetch_Site": "cross-site"}):
        assert daemon.http("GET", picture, token=token, **foreign)[0] == 403
    assert (daemon.http("GET", picture, token=None)[0], b'"gate"' in daemon.http("GET", "/metrics", token=None)[1]) == (
        401,
        True,
    )
    for elsewhere in ({"Host": "rebound.example"}, {"X_Forwarded_For": "192.0.2.1"}):
        assert daemon.http("GET", "/metrics", token=None, **elsewhere)[0] == 401
    found_by_itself = cli("status", "--http", f"127.0.0.1:{daemon.port}", "--state-dir", path.parent, "--json")
    assert [camera["name"] for camera in lines(found_by_itself)] == ["gate"]
    monkeypatch.setattr(http_access, "UNITS_STATE", tmp_path)
    (tmp_path / "stillskip").mkdir()
    (tmp_path / "stillskip/http-token").write_text("that of another unit")
    (tmp_path / "stillskip-0").symlink_to(path.parent)
    assert fetch_status(Settings(http=f"127.0.0.1:{daemon.port}"))["cameras"][0]["name"] == "gate"
    assert daemon.http("DELETE", "/api/cameras/gate", token=token, Origin="http://other.example")[0] == 403
    sources = [
        str(video),
        f"file://{video}",
        f"concat:{video}",
        "pipe:0",
        "udp://127.0.0.1:1",
        "srt://127.0.0.1:1?mode=listener",
    ]
    bodies = [{"source": source} for source in sources]
    bodies += [
        {"source": mediamtx.url(), key: str(path)} for key in ("password_file", "ca_file", "password_env", "colour")
    ]
    for body in [*bodies, [], {}, {"source": 5}, b"{"]:
        assert daemon.http("PUT", "/api/cameras/x", body, token=token)[0] == 400, body
    assert daemon.http("PUT", f"/api/cameras/{'n' * 200}", {"source": "whip"}, token=token)[0] == 400
    assert daemon.http("PUT", "/api/cameras/x", b" " * 300_000, token=token)[0] == 413
    assert [camera["name"] for camera in daemon.http("GET", "/api/cameras", token=token)[1]] == ["gate"]


def test_another_address_needs_the_token_for_everything_and_can_use_tls(namespace, start, tmp_path):
    cert, key = certificate(tmp_path)
    daemon = start({"gate": "whip"}, http="0.0.0.0:8787", http_cert=cert, http_key=key)
    trust = ssl.create_default_context(cafile=cert)
    assert urllib.request.urlopen("https://127.0.0.1:8787/healthz", context=trust).read() == b"ok"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen("https://127.0.0.1:8787/metrics", context=trust)
    assert [camera["name"] for camera in lines(cli("status", "--config", daemon.config, "--json"))] == ["gate"]


def test_metrics_agree_with_redis_and_readiness_follows_it(start, live, mediamtx, redis, reader):
    reader.group("slow", "gate")
    daemon = start({"gate": mediamtx.url()})
    daemon.more_clips("gate", 3)
    live.kill()
    until(lambda: reader.events("gate")[-1]["type"] == "offline")
    found, records = metrics(daemon), list(reader.range("gate"))
    assert found["stillskip_tokens_out_total", "gate"] == sum(record.tokens for record in records)
    assert found["stillskip_tokens_in_total", "gate"] == sum(record.total for record in records)
    assert found["stillskip_publish_latency_seconds_count", "gate"] == len(records)
    assert found["stillskip_consumer_lag_seconds", "gate", "slow"] == pytest.approx(
        (records[-1].time_ns[0] - records[0].time_ns[0]) / 1e9, abs=0.01
    )
    assert all(
        found["stillskip_stage_seconds_sum", "gate", stage] > 0
        for stage in ("decode", "detect", "scale", "encode", "prune", "publish")
    )
    assert (found["stillskip_camera_online", "gate"], found["stillskip_reconnects_total", "gate"] > 0) == (0, True)
    of_a_fleet = {"stillskip_fleet_unplaced_cameras", "stillskip_archive_failing"}  # test_deploy.py finds these
    exposed = {key[0] for key in found} | of_a_fleet
    for text in ((ROOT / "systemd/prometheus-rules.yml").read_text(), (ROOT / "docs/operations.md").read_text()):
        assert {name for name in re.findall(r"stillskip_\w+", text) if not {name, f"{name}_count"} & exposed} == set()
    table = cli("status", "--config", daemon.config).stdout
    assert re.search(r"gate +offline .*\ngate: last error: ", table)
    assert [daemon.http("GET", path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    redis.kill()
    until(lambda: daemon.http("GET", "/readyz")[0] == 503)
    assert daemon.http("GET", "/healthz")[0] == 200


@pytest.mark.long
def test_adding_and_removing_a_camera_100_times_leaks_nothing(own, start, live, mediamtx, reader, tmp_path):
    scenes.backdrop().resize((320, 180)).save(tmp_path / "still.jpg")
    jpeg = (tmp_path / "still.jpg").read_bytes()
    part = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
    quick = own(Web(lambda *_: (200, [part] * 20, {"Content-Type": "multipart/x-mixed-replace;boundary=b"})))
    daemon = start({"gate": mediamtx.url()}, ingest_processes=1)
    process = psutil.Process(daemon.process.pid)

    def cycle(count):
        for n in range(count):
            assert (
                daemon.http("PUT", f"/api/cameras/extra{n % 7}", {"source": quick.url if n % 10 else mediamtx.url()})[0]
                == 201
            )
            if n % 10:
                until(lambda n=n: daemon.status(f"extra{n % 7}")["cells"])
            assert daemon.http("DELETE", f"/api/cameras/extra{n % 7}")[0] == 204

    def held():
        found = metrics(daemon)
        family = [process, *process.children()]
        threads, descriptors = sum(each.num_threads() for each in family), sum(each.num_fds() for each in family)
        return threads, descriptors, found["stillskip_cache_bytes",], len(found)

    cycle(10)
    daemon.more_clips("gate", 4)
    before = held()
    cycle(100)
    # Pools of connections and threads may have grown by a few; a leak would be a hundred.
    until(
        lambda: all(now <= then + slack for now, then, slack in zip(held(), before, (2, 3, 0, 0), strict=True)),
        20,
        f"{before}",
    )
    records, _ = assert_accounted(reader, "gate")
    assert [record.seq for record in records] == list(range(len(records)))


def test_the_openapi_description_is_valid_and_complete():
    document = json.loads(json.dumps(description(ROUTES)))
    validate(document)
    core = web.Application()
    core.add_routes(health_routes(None))
    add_whip(core, None, Settings(), None)
    served = {(route.path, route.method.lower()) for table in ROUTES for route in table}
    served |= {(route.resource.canonical, route.method.lower()) for route in core.router.routes()}
    described = {
        (path, method) for path, item in document["paths"].items() for method in item if method != "parameters"
    }
    assert described <= served
    assert {route for route in served if route[0].startswith("/api")} <= described
