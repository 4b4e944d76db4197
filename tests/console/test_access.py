"""Nobody looks without signing in: directly, and behind proxies as people set them up."""

import http.client
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from rig.archiving import Stage
from rig.basics import free_port, until
from rig.browser import colour_at, press, sign_in
from rig.fleet import store
from rig.made import Writer
from rig.product import TOKEN, Console
from rig.proxies import Caddy, Nginx, Traefik
from rig.servers import certificate
from stillskip.console.auth.sessions import Sessions
from stillskip.runtime.programs import find_program

CAMERA = "back-gate"
OPEN = {("GET", path) for path in ("/healthz", "/readyz", "/metrics", "/api/session")} | {("DELETE", "/api/session")}


@pytest.fixture
def serve(own, tmp_path, redis):
    store(tmp_path, redis.url, {"cameras": {CAMERA: {"source": "whip"}}})
    return lambda **settings: own(Console(tmp_path, "serve", redis=redis.url, fleet="f", **settings))


def unfollowed(url, method="GET", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request(method, f"{parts.path}?{parts.query}".rstrip("?"), headers=headers)
    reply = connection.getresponse()
    connection.close()
    return reply


def test_no_route_gives_anything_without_credentials_directly_or_through_nginx(own, tmp_path, serve):
    console = serve()
    proxy = own(Nginx(tmp_path, free_port(), f"location / {{ proxy_pass {console.url}; }}"))
    described = console.get("/openapi.json")["paths"]
    routes = [(method.upper(), path) for path, item in described.items() for method in item if method != "parameters"]
    assert len(routes) > 50
    for way in (console, proxy):
        for method, route in routes:
            path = re.sub(r"{\w+}", "1", route.replace("{name}", CAMERA))
            body = None if method == "GET" else {"password": "a guess"}
            status, reply, _ = way.http(method, path, body, token=None)
            refusal = 404 if route.startswith("/api/shared/") else 401  # there, the link's code is the credential
            assert status < 300 if (method, route) in OPEN else status == refusal, (method, path)
            assert CAMERA not in str(reply)
        assert CAMERA in str(way.get("/api/cameras"))

    large = "; ".join(f"sso{n}={'x' * 3900}" for n in range(8))
    assert console.http("GET", "/api/cameras", Cookie=large)[0] == 200


def test_the_owners_link_works_once_on_any_console_and_its_cookie_is_secure_behind_tls(serve):
    first, second, sessions = serve(), serve(public_url="https://cameras.example.com/site"), Sessions(TOKEN)
    link = sessions.link(first.url)
    assert unfollowed(link, "HEAD").getheader("Set-Cookie") is None  # as a chat's preview would
    assert "Secure" not in unfollowed(link).getheader("Set-Cookie")
    for again in (link, link + "=", link.replace(first.url, second.url)):
        reply = unfollowed(again)
        assert (reply.getheader("Set-Cookie"), reply.getheader("Location")) == (None, "./#/sign-in?link=expired")
    assert "Secure" in unfollowed(sessions.link(first.url), **{"X-Forwarded-Proto": "https"}).getheader("Set-Cookie")
    assert "Secure" in unfollowed(sessions.link(f"{second.url}/site")).getheader("Set-Cookie")
    assert unfollowed(f"{second.url}/site").getheader("Location") == "/site/"

    # Over plain HTTP a browser sends no Sec-Fetch-Site, and a stock nginx hides the Host that it asked for.
    signing_in = "POST", "/api/session", {"password": TOKEN}, None
    assert first.http(*signing_in, Origin="http://nas:8080")[0] == 403
    assert first.http(*signing_in, Origin="http://nas:8080", X_Stillskip_Page="1")[0] == 200
    assert "Access-Control-Allow-Headers" not in first.http("OPTIONS", "/api/session", Origin="http://nas:8080")[2]

    user = {"name": "Viewer1", "password": "long enough"}
    assert first.http("POST", "/api/users", user)[:2] == (
        201,
        {"name": "viewer1", "role": "viewer", "has_password": True, "tags": []},
    )
    assert second.http("POST", "/api/users", user | {"role": "admin"})[0] == 409
    assert second.http("PUT", "/api/users/other", {})[0] == 400
    assert [each["role"] for each in second.get("/api/users")] == ["viewer"]


@pytest.fixture
def proxy_programs():
    """Name it before `page`, in whose network they cannot be fetched."""
    return [find_program(name) for name in ("nginx", "caddy", "traefik")]


def test_the_page_works_behind_each_proxy(proxy_programs, page, own, tmp_path, redis, serve, tiny):
    stage = Stage(own(Writer(redis.url, tmp_path, CAMERA)), tiny(), CAMERA).play([1] * 4)
    until(lambda: redis.client.xlen(f"stillskip:{{{CAMERA}}}:pictures"))
    ports = [free_port() for _ in range(4)]
    console = serve(public_url=f"http://127.0.0.1:{ports[0]}/cams")
    target, tls = console.url, certificate(tmp_path)
    nginx = own(Nginx(tmp_path, ports[0], f"location /cams/ {{ proxy_pass {target}/; }}"))
    secure = own(Nginx(tmp_path, ports[1], f"location / {{ proxy_pass {target}; proxy_set_header Host $host; }}", tls))
    caddy = own(Caddy(tmp_path, ports[2], f"reverse_proxy /cams/* {target}"))
    traefik = own(Traefik(tmp_path, ports[3], "/cams", target))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for base in (f"{nginx.url}/cams", secure.url, f"{caddy.url}/cams", f"{traefik.url}/cams"):
        requests.clear()
        page.goto(Sessions(TOKEN).link(base))
        press(page, "Sign out")
        page.get_by_role("heading", name="Sign in").wait_for()
        sign_in(page, TOKEN)
        expect(page.locator("article")).to_contain_text(CAMERA)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [base == secure.url]
        page.goto(f"{base}/#/moments/{CAMERA}/{stage.start_ns // 10**6 + 500}")
        assert until(lambda: colour_at(page.get_by_alt_text(f"{CAMERA} at that time"), 0.5, 0.5))[0] > 200
        assert [url for url in requests if not url.startswith((f"{base}/", "blob:", "data:"))] == []
        page.goto("about:blank")
        page.context.clear_cookies()
