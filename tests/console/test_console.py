"""`stillskip serve`: who may do what, and what it says of a fleet."""

import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.fleet import store
from rig.product import TOKEN, Console, cli, lines
from stillskip.console.auth.rate_limit import WINDOW_S, SignInLimiter
from stillskip.console.auth.sessions import Sessions
from stillskip.console.routes.history import bars, coarse
from stillskip.records.coverage.absences import Period

PASSWORD = "correct horse é"
CAMERA = "/api/cameras/gate"


@pytest.fixture
def serve(own, tmp_path, redis):
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip"}}})

    def start(**settings):
        return own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20, **settings))

    return start


def add_user(console, name, role):
    assert console.http("PUT", f"/api/users/{name}", {"role": role, "password": PASSWORD})[0] == 200


def cookie_of(console, name, password=PASSWORD):
    status, body, headers = console.http("POST", "/api/session", {"name": name, "password": password}, token=None)
    assert status == 200, body
    assert {"HttpOnly", "SameSite=Lax"} <= set(headers["Set-Cookie"].split("; "))
    return headers["Set-Cookie"].partition(";")[0]


def status_of(console, method, path, body=None, **headers):
    return console.http(method, path, body, token=None, **headers)[0]


def test_roles_hold_on_every_console_of_a_fleet_and_changes_are_logged(serve, redis):
    first, second = serve(), serve(command=[sys.executable, "-X", "importtime", "-m", "stillskip"])
    assert status_of(first, "GET", CAMERA) == 401
    add_user(first, "viewer1", "viewer")
    add_user(first, "Admin1", "admin")
    viewer, admin = cookie_of(second, "viewer1"), cookie_of(first, "admin1")
    for method, path, body, codes in [
        ("GET", CAMERA, None, [401, 200, 200]),
        ("GET", "/api/incidents", None, [401, 200, 200]),
        ("GET", f"{CAMERA}/pictures/1.jpg", None, [401, 404, 404]),
        ("GET", "/v1/models", None, [401, 200, 200]),
        ("POST", "/v1/chat/completions", {}, [401, 400, 400]),
        ("GET", "/api/users", None, [401, 403, 200]),
        ("PATCH", CAMERA, {"password": "camera-secret"}, [401, 403, 200]),
        ("PUT", "/api/users/viewer1", {"role": "viewer"}, [401, 403, 200]),
        ("GET", "/healthz", None, [200, 200, 200]),
    ]:
        assert [status_of(second, method, path, body, Cookie=each) for each in ("", viewer, admin)] == codes, path
    for elsewhere in ({"Origin": "http://127.0.0.1:1"}, {"Sec_Fetch_Site": "same-site"}, {"Origin": "null"}):
        assert status_of(second, "DELETE", CAMERA, Cookie=admin, **elsewhere) == 403
    changes = until(lambda: (found := first.get("/api/changes"))[3:] and found)
    assert [(each["by"], each["path"], each["settings"]) for each in changes[1:3]] == [
        ("admin1", CAMERA, ["password"]),
        ("owner", "/api/users/Admin1", ["role", "password"]),
    ]

    assert status_of(first, "DELETE", "/api/session", Cookie=admin) == 204
    assert status_of(second, "GET", CAMERA, Cookie=admin) == 401
    first.http("PUT", "/api/users/viewer1", {"password": "another password"})
    assert status_of(second, "GET", CAMERA, Cookie=viewer) == 401
    stored = str([redis.client.hgetall(key) for key in redis.client.scan_iter(_type="hash")])
    for secret in ("correct horse", "camera-secret", TOKEN):
        assert secret not in first.text() + second.text() + stored
    assert [name for name in ("torch", "av", "lancedb") if f" {name}\n" in second.text()] == []


def test_guessing_is_limited_and_cookies_and_links_expire(serve, monkeypatch):
    console = serve(session_age=60)
    add_user(console, "user1", "viewer")
    wrong = {"name": "user1", "password": "typed-by-mistake"}
    assert [status_of(console, "POST", "/api/session", wrong) for _ in range(6)] == [401] * 5 + [429]
    assert status_of(console, "POST", "/api/session", wrong | {"password": PASSWORD}) == 429
    assert "typed-by-mistake" not in console.text()
    cookie = cookie_of(console, "", TOKEN)
    assert status_of(console, "GET", "/api/users", Cookie=cookie) == 200
    assert status_of(console, "GET", "/api/users", Cookie=cookie[:-9]) == 401

    (printed,) = lines(cli("sign-in", "--json", env={"STILLSKIP_HTTP_TOKEN": TOKEN}))
    sessions, code, now = Sessions(TOKEN), printed["link"].partition("code=")[2], time.time()
    assert (bool(sessions.link_id(code)), Sessions("another token").link_id(code)) == (True, None)
    assert sessions.session(code) is None
    monkeypatch.setattr(time, "time", lambda: now + 3700)
    assert (sessions.link_id(code), sessions.session(cookie.partition("=")[2])) == (None, None)


def test_only_a_trusted_proxy_can_name_a_user(serve):
    behind, apart = (serve(user_header="X-User", trusted_proxies=f'["{net}"]') for net in ("127.0.0.1", "192.0.2.0/24"))
    behind.http("PUT", "/api/users/admin1", {"role": "admin"})
    for console, codes in ((behind, [401, 403, 403, 200]), (apart, [401] * 4)):
        names = ("", "stranger", "owner", "admin1")
        assert [status_of(console, "PATCH", CAMERA, {"fps": 1}, X_User=name) for name in names] == codes
    assert status_of(behind, "POST", "/api/session", {"name": "admin1", "password": ""}) == 401


def test_a_frozen_daemon_and_an_absent_redis_are_not_shown_as_well(serve, start, live, mediamtx, redis):
    console = serve()

    def tile():
        return next(each for each in console.get("/api/overview")["cameras"] if each["name"] == "yard")

    assert console.http("POST", "/api/cameras", {"name": "yard", "source": mediamtx.url()})[0] == 201
    assert (tile()["state"], bool(tile()["trouble"])) == ("unplaced", True)
    daemon = start({}, fleet="f", fleet_key="k" * 20)
    until(lambda: tile()["frame_rate"] and not tile()["trouble"])
    assert console.get("/api/cameras/yard/picture.jpg")[:2] == b"\xff\xd8"
    live.kill()
    until(lambda: tile()["state"] == "offline")
    assert (console.get("/api/overview")["cameras"][0]["name"], tile()["frame_rate"]) == ("yard", 0)
    live.start()
    until(lambda: tile()["state"] == "online" and tile()["frame_rate"] > 2 and not tile()["trouble"])
    daemon.freeze()
    until(lambda: tile()["trouble"] and tile()["state"] != "online")
    redis.freeze()
    until(lambda: console.get("/api/overview")["problem"] and not console.get("/api/system")["redis_answers"])


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("uvwxyz"), st.floats(0, 30)), max_size=120))
def test_no_window_has_more_guesses_than_the_limits(tries):
    attempts, now_s, allowed = SignInLimiter(), 0.0, []
    for address, user, later_s in tries:
        now_s += later_s
        if not attempts.begin(address, user, now_s):
            allowed.append((address, user, now_s))
        recent = [(who, name) for who, name, at_s in allowed if at_s > now_s - WINDOW_S and who == address]
        assert len(recent) <= 20
        assert recent.count((address, user)) <= 5


@given(st.lists(st.integers(0, 10**6)))
def test_a_timelines_bars_hold_every_picture(times_ns):
    found = bars(sorted(times_ns), 0, 10**6)
    assert sum(bar.pictures for bar in found) == len(times_ns)
    assert all(bar.since_ns <= bar.time_ns <= bar.until_ns for bar in found)


def test_a_coarse_timeline_calls_no_loss_recorded():
    periods = [Period("gap" if at % 2 else "recorded", at * 10, at * 10 + 10) for at in range(5001)]
    assert [(each.kind, each.since_ns, each.until_ns) for each in coarse(periods, 25)] == [
        ("recorded", 0, 10),
        ("gap", 10, 50000),
        ("recorded", 50000, 50010),
    ]


def test_a_cookie_of_any_length_opens():
    sessions = Sessions(TOKEN)
    for name in ("u" * length for length in range(1, 65)):
        assert sessions.session(sessions.cookie(name, "", 60)).user == name


def test_mistakes_in_a_watch_or_a_range_are_refused_or_shown(own, tmp_path, redis):
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip"}}})
    console, watches = (
        own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20)),
        "/api/cameras/gate/watches",
    )
    status, refusal, _ = console.http("POST", watches, {"preset": "person", "notify": ["ntyf://127.0.0.1:9/secret"]})
    assert (status, "ntyf://" in refusal["error"], "secret" in refusal["error"], console.get(watches)) == (
        400,
        True,
        False,
        [],
    )
    status, watch, _ = console.http("POST", watches, {"question": "Is nobody there?"})
    assert (status, watch["negate"]) == (201, True)
    until(lambda: "no worker is running" in (console.get(watches)[0]["trouble"] or ""))
    assert console.http("PUT", f"{watches}/{watch['id']}", console.get(watches)[0])[0] == 200
    assert console.http("GET", f"{watches}/absent/watched")[0] == 404
    for path in ("clip.mp4?last=11m", "timeline?last=32d"):
        status, refusal, _ = console.http("GET", f"/api/cameras/gate/{path}")
        assert (status, "at most" in refusal["error"]) == (400, True)
