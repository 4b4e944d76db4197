"""A user with a tag learns nothing of any other camera, on any route."""

import re
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rig.archiving import Stage, drawn
from rig.basics import until
from rig.fleet import store
from rig.made import Writer
from rig.product import COMMAND, Console, Process
from stillskip.config import Settings
from stillskip.console import audit_log
from stillskip.coord import Connection
from stillskip.incidents import Incident, IncidentQuery, IncidentStore, picture_name
from stillskip.records import Geometry

KEY = {"STILLSKIP_FLEET_KEY": "k" * 20}
OWN, OTHER, ABSENT = "own-gate", "vault-7731", "nowhere-1"
OTHERS_WORDS = re.compile(r"(?i)vault|7731|elsewhere")
IDS = {OWN: "a" * 32, OTHER: "b" * 32, ABSENT: "c" * 32}
QUERIES = ["", "camera={name}", "camera={name}.door", "tag={tag}", "filter={name}", "before={id}", "camera={title}"]
# These end what the later ones need.
LAST = ("DELETE /api/cameras/{name}/history", "DELETE /api/cameras/{name}", "DELETE /api/session")


def about(name):
    tag, title = {OWN: ("shop", "Our gate"), OTHER: ("elsewhere", "The Vault"), ABSENT: ("no-tag", "No title")}[name]
    return {"name": name, "id": IDS[name], "tag": tag, "title": title}


@pytest.fixture
def sites(own, tmp_path, redis, tiny, tiny_search, worker, env):
    """Two cameras with records, pictures, a zone, a watch, an incident and a mark each; and all that serves them."""
    cameras, incidents = {}, IncidentStore(Connection(redis.url), Settings())
    for name in (OWN, OTHER):
        cameras[name] = {"source": "whip", "title": about(name)["title"], "tags": [about(name)["tag"]]}
        cameras[name] |= {
            "zones": {"door": [0, 0, 0.5, 0.5]},
            "watch": [{"name": "w", "question": "Is anybody there?"}],
        }
        for source in (name, f"{name}.door"):
            stage = Stage(own(Writer(redis.url, tmp_path, source)), tiny(), source, Geometry(name))
            stage.play([-1, 1, 1, -1] if name == OTHER else [-1] * 4)
        incident = Incident(IDS[name], name, stage.start_ns, f"Anybody at {name}?", 0.9, has_picture=True)
        incidents.change(incident.id, lambda _, incident=incident: incident)
        incidents.keep(picture_name(name, stage.start_ns), drawn(name == OTHER, Geometry(name)))
    store(tmp_path, redis.url, {"cameras": cameras}, env=KEY)
    shared = KEY | {
        "STILLSKIP_FLEET": "f",
        "STILLSKIP_ARCHIVE": tmp_path / "archive",
        "STILLSKIP_SEARCH_MODEL": tiny_search,
    }
    own(Process([*COMMAND, "archive", "--no-captions"], tmp_path / "archiver.log", env | shared))
    console = own(
        Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20, archive=tmp_path / "archive")
    )
    worker(**shared)
    for name in (OWN, OTHER):
        assert console.http("POST", f"/api/incidents/{IDS[name]}/right")[0] == 200
        assert console.http("POST", "/api/tag-watches", {"preset": "fire", "tags": about(name)["tag"]})[0] == 201
    console.time_ns = stage.start_ns
    return console


def asking_as(console, role):
    user = {"role": role, "password": "long enough", "tags": ["Shop"]}
    assert console.http("PUT", f"/api/users/{role}", user)[0] == 200
    assert console.http("PUT", f"/api/users/{role}", {"role": role})[1]["tags"] == ["Shop"]  # they stay unless given
    headers = console.http("POST", "/api/session", {"name": role, "password": "long enough"}, token=None)[2]
    cookie = headers["Set-Cookie"].partition(";")[0]
    return lambda *request: console.http(*request, token=None, Cookie=cookie)[:2]


def requests_to(route, name, time_ns):
    """All the ways in which a request can name that camera."""
    method, path = route.split()
    given = about(name) | {"time_ns": time_ns, "watch": "w", "region": "0,0,1,1", "user": "u", "session": "s"}
    given |= {"link": "l", "code": "c"}
    if path.startswith("/api/tag-watches"):
        given["watch"] = {OWN: "fire", OTHER: "fire-2", ABSENT: "fire-9"}[name]
    paths = [path.format_map(given), *([path.format_map(given | {"name": f"{name}.door"})] if "{name}" in path else [])]
    if method == "GET":
        needed = {"/api/search": "q=red&", "/api/meaning": "question=A+cat?&"}.get(
            path, "question=x&" * path.endswith("scores")
        )
        queries = QUERIES if "{" not in path else [""]
        return [
            (method, f"{each}?{needed}{query.format_map(given).replace(' ', '+')}", None)
            for each in paths
            for query in queries
        ]
    video = {"type": "video_url", "video_url": {"url": f"stillskip://{name}?last=1h"}}
    bodies = {
        "/api/questions": [{"question": "Who?"} | each for each in ({}, {"cameras": [name]}, {"tag": given["tag"]})],
        "/v1/chat/completions": [
            {"messages": [{"role": "user", "content": [video, {"type": "text", "text": "Who?"}]}]}
        ],
        "/api/probe": [{"name": name}],
        "/api/cameras": [{"name": f"new-{name}", "source": "whip", "tags": [given["tag"]]}],
        "/api/imports": [f"name,source,tags\nlisted-{name},whip,{given['tag']}".encode()],
        "/api/tag-watches": [{"preset": "car", "tags": [given["tag"]]}],
        "/api/cameras/{name}": [{"source": "whip", "tags": [given["tag"]]}],
    }
    return [(method, each, body) for each in paths for body in bodies.get(path, [{}])]


def test_no_route_gives_a_name_a_picture_a_count_or_an_answer_of_another_camera(sites):
    described = sites.get("/openapi.json")["paths"]
    routes = [
        f"{method.upper()} {path}" for path, item in described.items() for method in item if method != "parameters"
    ]
    changing = {tuple(each.split()) for each in routes if not each.startswith("GET") and " /api/" in each}
    assert {path for _, path in changing - audit_log.WORDS.keys()} == {
        *("/api/session", "/api/questions", "/api/probe", "/api/discovery", "/api/discovery/streams"),
        "/api/cameras/{name}/try",
    }
    until(
        lambda: OTHER in str(sites.http("GET", "/api/search?q=red")[1]) and OWN in str(sites.get("/api/search?q=red")),
        180,
    )

    def others_state():
        incident = sites.get(f"/api/incidents/{IDS[OTHER]}")  # which the worker may end meanwhile
        marks = [incident[key] for key in ("acknowledged_by", "right_by", "wrong_by")]
        return sites.get(f"/api/cameras/{OTHER}/watches"), marks, sites.get(f"/api/incidents/{IDS[OTHER]}/links")

    before = others_state()

    for role in ("viewer", "admin"):
        ask, served = asking_as(sites, role), set()
        overview, system = ask("GET", "/api/overview")[1], ask("GET", "/api/system")[1]
        counts = overview["matching"], sum(overview["states"].values()), overview["troubled"], overview["tags"]
        assert (counts, ask("GET", "/api/watches")[1]["matching"]) == ((1, 1, 1, ["shop"]), 2)
        assert not system.keys() & {"daemons", "workers", "archivers", "redis", "load"}
        assert {each["camera"] for each in ask("GET", "/api/search?q=red")[1]} == {OWN, f"{OWN}.door"}
        for route in sorted(routes, key=lambda each: LAST.index(each) if each in LAST else -1):
            own, other, absent = (requests_to(route, name, sites.time_ns) for name in (OWN, OTHER, ABSENT))
            for theirs, nobodys in zip(other, absent, strict=True):
                (status, reply), (absent_status, absent_reply) = ask(*theirs), ask(*nobodys)
                if (theirs[0], status) == ("PUT", 409) or (route, status) == (
                    "POST /api/probe",
                    409,
                ):  # a name is taken
                    assert reply["error"] == "that name cannot be used; choose another"
                    continue
                # It cannot be told from one that does not exist. A refusal may quote the request.
                assert status == absent_status, (theirs, reply, absent_reply)
                if status >= 400:
                    for key, value in about(OTHER).items():
                        reply = str(reply).replace(value, about(ABSENT)[key]).replace("fire-2", "fire-9")
                    assert reply == str(absent_reply), theirs
                assert not OTHERS_WORDS.search(str(reply)), (theirs, reply)
                assert status >= 400 or "{" not in route, theirs
            for ours in own if route != LAST[-1] else ():
                status, reply = ask(*ours)
                assert not OTHERS_WORDS.search(str(reply)) and status != 500, (ours, reply)
                served |= {route} if status < 300 else set()
        looking = {"GET /api/episodes", "GET /api/marks", "POST /api/questions", "POST /v1/chat/completions"}
        looking |= {"GET /api/cameras/{name}/timeline", "GET /api/incidents/{id}/picture.jpg", "GET /api/status"}
        changes = {"POST /api/imports", "POST /api/cameras", "POST /api/tag-watches", "DELETE /api/cameras/{name}"}
        assert (looking - served, changes - served) == (set(), changes if role == "viewer" else set())
        assert not served & {"GET /api/users", "GET /api/changes", "GET /metrics", "PUT /api/users/{user}"}
    assert others_state() == before


def test_a_proxys_user_counts_only_their_own_incidents_and_a_stranger_is_then_refused(own, tmp_path, redis):
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip"}, "yard": {"source": "whip", "tags": ["shop"]}}})
    incidents = IncidentStore(Connection(redis.url), Settings())
    for number, camera in enumerate(["gate"] * 300 + ["yard"] * 2):
        incidents.change(
            f"{number:032x}", lambda _, n=number, c=camera: Incident(f"{n:032x}", c, time.time_ns(), "?", 1)
        )
    console = own(
        Console(tmp_path, "serve", redis=redis.url, fleet="f", user_header="X-User", trusted_proxies='["127.0.0.1"]')
    )

    def seen_by(name):
        status, overview, _ = console.http("GET", "/api/overview", token=None, X_User=name)
        return status if status != 200 else overview["open_incidents"]

    assert seen_by("stranger") == 302
    console.http("PUT", "/api/users/guard", {"tags": ["shop"]})
    assert (seen_by("stranger"), seen_by("guard")) == (401, 2)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.none() | st.frozensets(st.sampled_from([f"c{n}" for n in range(70)])),
    st.sampled_from([None, "open", "new", "wrong"]),
    st.sampled_from([None, "rare", "usual"]),
    st.integers(1, 40),
)
def test_a_page_of_some_cameras_incidents_is_the_newest_of_just_those(redis, cameras, state, name, limit):
    incidents, now_ns = IncidentStore(Connection(redis.url), Settings()), time.time_ns() // 10**13 * 10**13
    if not incidents.count("all"):
        for n in range(400):
            values = {
                "name": "usual" if n % 9 else "rare",
                "ended_ns": n % 7 or None,
                "wrong_by": None if n % 5 else "x",
            }
            incident = Incident(f"{n * 7919:032x}", f"c{n * n % 67}", now_ns - n // 3, "?", 1, **values)
            incidents.change(incident.id, lambda _, incident=incident: incident)
    wanted = IncidentQuery(None, state, name, limit=limit, among=cameras)
    everything = incidents.page(IncidentQuery(limit=1000))
    assert len(everything) == 400
    assert everything == sorted(everything, key=lambda each: (each.time_ns, each.id), reverse=True)
    assert incidents.page(wanted) == list(filter(wanted.has, everything))[:limit]
