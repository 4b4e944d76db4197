"""The console in headless Chromium, in a network namespace of the test's own."""

import re
import time

import pytest
from playwright.sync_api import expect
from rig.basics import until
from rig.browser import colour_at, enter, press, sign_in
from rig.fleet import store
from rig.product import TOKEN, Console
from rig.servers import Hook, Web, certificate
from rig.site import scoring
from stillskip.config import Settings
from stillskip.coord.connection import Connection
from stillskip.incidents.incident import Incident
from stillskip.incidents.store import IncidentStore

MARKUP = "<img src=x onerror=window.hacked=1>"
BREAK_REPLIES = """() => {
    const start = (body) => body.error(new TypeError("network error"));
    window.fetch = async () => new Response(new ReadableStream({ start }));
}"""
REFUSE_CAMERA_ONCE = """() => {
    navigator.mediaDevices.getUserMedia = async () => {
        delete navigator.mediaDevices.getUserMedia;
        throw new DOMException("Permission denied", "NotAllowedError");
    };
}"""
VIEWS = ("cameras", "add", "watches", "watches/new", "incidents", "timeline", "search", "ask", "system", "users")


def at(locator, x, y):
    box = locator.bounding_box()
    return {"x": box["x"] + box["width"] * x, "y": box["y"] + box["height"] * y}


def test_regions_are_drawn_by_mouse_touch_and_keyboard(page, own, start, live, mediamtx, reader, tmp_path):
    cameras = {"a-gate": mediamtx.url(), "z-broken": str(tmp_path / MARKUP)} | {f"b{n:02}": "whip" for n in range(30)}
    daemon, requests = start(cameras), []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.goto(daemon.url)
    sign_in(page, "not the token")
    expect(page.locator("main").get_by_role("alert")).to_have_text("That is not the token")
    sign_in(page, TOKEN)
    tiles, gate = page.locator("article"), page.locator("article[data-name=a-gate]")
    expect(tiles.first.locator(".error")).to_contain_text(MARKUP)
    expect(gate.locator(".state")).to_have_text("online")
    until(lambda: (colour_at(gate.locator("img"), 0.5, 0.02) or [0] * 3)[2] > 200, what="the sky")
    press(page, "Next")
    expect(tiles).to_have_count(8)

    page.goto(f"{daemon.url}/#/cameras/a-gate")
    stage = page.locator(".stage")

    def stored(key):
        return daemon.get("/api/cameras/a-gate")[key]

    press(page, "Draw mask")
    page.mouse.move(**at(stage, 0.1, 0.2))
    page.mouse.down()
    page.mouse.move(**at(stage, 0.4, 0.7))
    page.mouse.up()
    press(page, "Save mask")
    until(lambda: stored("privacy") == [pytest.approx([0.1, 0.2, 0.4, 0.7], abs=0.01)])
    until(lambda: sum(colour_at(stage.locator("img"), 0.2, 0.3) or [255]) < 20, what="black")

    # Ctrl-Z ends a drawing, and asks before it takes a saved mask away.
    press(page, "Draw mask")
    page.keyboard.press("Control+z")
    expect(page.get_by_role("button", name="Save mask")).to_have_count(0)
    press(page, "Undo")
    press(page, "Cancel")
    for _ in range(2):  # the second is the same box again, which leaves nothing to undo
        press(page, "Draw mask")
        page.get_by_label("From now on only").check()
        with page.expect_request("**/privacy") as saved:
            press(page, "Save mask")
        expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert (saved.value.post_data_json["past"], len(stored("privacy"))) == (False, 2)
    press(page, "Undo")
    press(page, "Uncover")
    until(lambda: stored("privacy") == [pytest.approx([0.1, 0.2, 0.4, 0.7], abs=0.01)])
    expect(page.get_by_role("button", name="Remove mask 2")).to_have_count(0)

    press(page, "Draw zone")
    touch = page.context.new_cdp_session(page)
    for kind, points in (("Start", [at(stage, 0.5, 0.1)]), ("Move", [at(stage, 0.9, 0.9)]), ("End", [])):
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.get_by_label("Zone name").fill("door")
    press(page, "Save zone")
    until(lambda: stored("zones") == {"door": pytest.approx([0.5, 0.1, 0.9, 0.9], abs=0.01)})

    page.get_by_role("button", name="Draw ignored region").press("Enter")
    for key in ("ArrowLeft", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Remove ignored region 1")).to_be_visible()
    assert stored("ignore") == [[0.28, 0.3, 0.68, 0.72]]
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    page.keyboard.press("Control+z")
    until(lambda: stored("ignore") == [])

    page.get_by_role("button", name="Remove mask 1").dblclick()
    press(page, "Uncover")
    expect(page.get_by_role("button", name="Remove mask 1")).to_have_count(0)
    press(page, "Undo")
    until(lambda: len(stored("privacy")) == 1)
    page.get_by_label("Pruning ratio").fill("0.25")
    press(page, "Save")
    until(lambda: (record := reader.latest("a-gate")) and record.meta["ratio"] == 0.25)

    page.get_by_role("navigation").get_by_role("link", name="Cameras").click()
    expect(gate.locator(".state")).to_have_text("online")
    daemon.freeze()
    expect(page.locator("[data-load=stale] article[data-name=a-gate]")).to_be_visible()
    expect(page.locator("#problem")).to_contain_text("does not answer")
    daemon.thaw()
    expect(page.locator("[data-load=fresh] article[data-name=a-gate]")).to_be_visible()
    assert page.evaluate("window.hacked") is None
    assert all(url.startswith(daemon.url) for url in requests)

    page.goto(own(Web(lambda *_: (200, b"<p>elsewhere", {"Content-Type": "text/html"}))).url)
    load = "src => Object.assign(new Image(), {src}).decode().then(() => true, () => false)"
    assert page.evaluate(load, f"{daemon.url}/api/cameras/a-gate/picture.jpg") is False


def test_the_browsers_camera_outlasts_a_restart_ends_at_sign_out_and_can_be_deleted(page, start, reader):
    daemon = start({})
    enter(page, daemon, "add")
    page.evaluate(REFUSE_CAMERA_ONCE)
    press(page, "Use this device's camera")
    expect(page.locator("#toast")).to_contain_text("was not allowed to use the camera")
    assert daemon.get("/api/cameras") == []
    press(page, "Use this device's camera")
    state = page.locator("article .state")
    expect(state).to_have_text("online")
    (name,) = reader.cameras()
    daemon.http("POST", f"/api/cameras/{name}/privacy", {"region": [0, 0, 0.5, 0.5]})
    daemon.stop()
    daemon.start()
    daemon.more_clips(name)
    assert reader.latest(name).tokens == 128
    press(page, "Stop this device's camera")
    expect(state).to_have_text("offline")
    assert daemon.get(f"/api/cameras/{name}")["privacy"] == [[0, 0, 0.5, 0.5]]

    other = page.context.new_page()
    other.goto(f"{daemon.url}/#/cameras/{name}")
    press(other, "Use this device's camera")
    expect(other.locator("#publishing")).to_contain_text("is live")
    page.goto(f"{daemon.url}/#/add")
    press(page, "Use this device's camera")
    expect(other.locator("#publishing")).to_contain_text("another tab has taken it over")
    other.close()
    expect(page.locator("#publishing")).to_contain_text("is live")
    expect(state).to_have_text("online")
    press(page, "Sign out")
    until(lambda: daemon.status(name)["state"] == "offline")
    sign_in(page, TOKEN)
    expect(page.locator("#who")).to_contain_text("owner")
    expect(page.locator("#publishing")).to_be_hidden()

    page.goto(f"{daemon.url}/#/cameras/{name}")
    press(page, "Remove camera")
    press(page, "Remove")
    press(page.get_by_role("row", name=name), "Delete history")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Removed cameras")).to_have_count(0)
    assert (reader.cameras(), reader.latest(name)) == ([], None)


def test_users_and_incidents_over_tls_on_another_address(page, own, redis, tmp_path):
    watch = {"name": MARKUP, "question": f"Is there {MARKUP}?"}
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip", "watch": [watch]}}})
    book, day_ns, now_ns = IncidentStore(Connection(redis.url), Settings()), 86400 * 10**9, time.time_ns()
    old = Incident("a" * 32, "gate", now_ns - 3 * day_ns, score=0.9, sentence=MARKUP, **watch)
    newer = [Incident(f"{n:032x}", "yard", now_ns - n * 10**9, "Anybody?", 0.8, ended_ns=now_ns) for n in range(30)]
    for incident in (old, *newer):
        book.change(incident.id, lambda _, incident=incident: incident)
    cert, key = certificate(tmp_path, host := "10.199.0.1")
    console = own(Console(tmp_path, "serve", host=host, redis=redis.url, fleet="f", http_cert=cert, http_key=key))

    page.goto(f"{console.url}/#/users")
    sign_in(page, TOKEN)
    page.get_by_role("heading", name="Add a user").wait_for()

    def add(name, password):
        page.get_by_role("textbox", name="Name").fill(name)
        page.get_by_label("Password").fill(password)
        press(page, "Save user")

    page.get_by_label("Role").select_option("admin")
    for name, role in (("admin1", "admin"), ("viewer1", "viewer")):  # the role is not left over
        add(name, "long enough")
        expect(page.get_by_role("row", name=name).get_by_role("cell").nth(1)).to_have_text(role)
    for name, password, refusal in (("Viewer1", "another one", "Name: is taken"), ("new", "", "Password: is needed")):
        add(name, password)
        expect(page.locator("main").get_by_role("alert")).to_contain_text(refusal)
    press(page.get_by_role("row", name="admin1"), "Edit")
    expect(page.get_by_label("Name")).not_to_be_editable()
    (cookie,) = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)

    page.goto(f"{console.url}/#/incidents")
    first = page.locator("article").first
    for text in ("open", "3 d ago", MARKUP):
        expect(first).to_contain_text(text)
    press(first, "Acknowledge")
    expect(first).to_contain_text("acknowledged by owner")
    press(first, "Copy link")
    link = page.evaluate("navigator.clipboard.readText()")
    press(page, "Older")
    expect(page.locator("article")).to_have_count(7)
    page.get_by_label("Camera").fill("gate")
    expect(page.locator("article")).to_have_count(1)
    page.get_by_label("State").select_option("Wrong")
    expect(page.get_by_text("No incident matches.")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 740})
    for view in (*VIEWS, "changes", "cameras/gate", "watches/new?camera=gate", "moments/gate/1700000000000"):
        page.goto(f"{console.url}/#/{view}")
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("[data-load]:not([data-load=fresh])")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    page.goto(f"{console.url}/#/cameras/none")
    expect(page.locator("[data-load=error]")).to_contain_text("There is no camera none")

    press(page, "Sign out")
    page.get_by_role("heading", name="Sign in").wait_for()
    page.goto(link)
    page.wait_for_url("**/#/sign-in?next=*")
    sign_in(page, "long enough", "viewer1")
    expect(page.locator("article")).to_contain_text("acknowledged by owner")
    expect(page.get_by_role("button", name="Mark wrong")).to_have_count(0)
    assert page.evaluate("window.hacked") is None

    page.goto(f"{console.url}/#/ask")
    page.get_by_label("Question").fill("Who came?")
    page.evaluate(BREAK_REPLIES)
    press(page, "Ask")
    expect(page.locator("form")).to_contain_text("The answer was cut off")
    page.goto(f"{console.url}/#/system")
    expect(page.locator("[data-load=error]").first).to_contain_text("the answer was cut off")


def test_a_watch_is_tested_as_it_is_typed_and_shows_its_trouble(page, own, redis, tmp_path):
    store(tmp_path, redis.url, {"cameras": {"gate": {"source": "whip", "paused": True}}})
    console = own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key="k" * 20))
    first, second, refusing = own(Hook()), own(Hook()), own(Web(lambda *_: (404, b"", {})))
    enter(page, console, "watches/new%3Fcamera=gate")
    page.get_by_label("Webhook").fill(first.url)
    page.get_by_label("Send to").fill(refusing.url.replace("http", "json"))
    press(page, "Send a test")
    expect(page.get_by_text(": delivered")).to_have_count(1)
    expect(page.locator("p.error")).to_contain_text("404")
    assert console.get("/api/watches")["watches"] == []

    press(page, "person")
    page.get_by_label("Schedule").fill("Mon-Fri 18:00-08:00; Sat, Sun Europe/Kyiv")
    press(page, "Save watch")
    expect(page.locator("article")).to_contain_text("The camera is paused")
    (saved,) = console.get("/api/cameras/gate/watches")
    assert saved["schedule"].endswith("Sun Europe/Kyiv")

    page.goto(f"{console.url}/#/watches/gate/{saved['id']}")
    page.get_by_label("Webhook").fill(second.url)
    press(page, "Send a test")
    expect(page.get_by_text(": delivered")).to_have_count(1)
    expect(page.locator("p.error", has_text="404")).to_be_visible()  # the address that was only shown masked
    assert [len(hook.taken) for hook in (first, second)] == [1, 1]
    assert console.get("/api/cameras/gate/watches") == [saved]
    assert console.http("POST", f"/api/cameras/gate/watches/{saved['id']}/test")[0] == 200
    assert [len(hook.taken) for hook in (first, second)] == [2, 1]


def test_a_question_is_shown_in_its_plain_form_and_a_watch_is_tuned(page, own, site, worker, reader, engine, tmp_path):
    engine.probability = lambda row, text: row[0]
    empty = scoring(0.03, 0)
    site.store({}).play(empty)
    # A process of its own, as this one's delivery threads may be older than the page's network namespace.
    worker("--fleet", "f", STILLSKIP_FLEET_KEY="k" * 20)
    site.settle(reader).play(scoring(0.97, 1), empty, scoring(0.4, 2), empty).settle(reader)
    console = own(Console(tmp_path, "serve", redis=site.settings["redis"], fleet="f", fleet_key="k" * 20))
    enter(page, console, "watches/new%3Fcamera=cam")
    page.get_by_label("Question").fill("Is that my neighbour?")
    page.get_by_role("textbox", name="Name").focus()
    expect(page.get_by_role("alert").filter(has_text="cannot tell people apart")).to_be_visible(timeout=60_000)
    page.get_by_label("Question").fill("The door is open and nobody is there, for two minutes")
    page.get_by_role("textbox", name="Name").fill("left open")
    expect(page.get_by_label("Looks for")).to_have_value("Is the door open?")
    expect(page.get_by_text("And: Is there a person in this image? No")).to_be_visible()
    page.get_by_label("Looks for").fill("Is the gate open?")
    page.get_by_label("Another watch that must hold too").select_option("door")
    press(page, "Save watch")
    expect(page.locator("article")).to_have_count(2)
    saved = console.get("/api/cameras/cam/watches/left%20open")
    assert (saved["looks_for"], saved["for"], saved["all"][0]["negate"], saved["all"][1]) == (
        "Is the gate open?",
        120,
        True,
        "door",
    )

    page.goto(f"{console.url}/#/incidents")
    press(page, "Mark right")
    expect(page.locator("article")).to_contain_text("marked right by owner")
    page.goto(f"{console.url}/#/moments/cam/{site.start_ns // 10**6 + 7000}")
    press(page, "Missed by door")
    expect(page.get_by_text("Marked as missed.")).to_be_visible()
    page.goto(f"{console.url}/#/watches/cam/door")
    page.get_by_label("Range").select_option("Last hour")
    expect(page.get_by_text("It reaches the threshold in 1 period.")).to_be_visible()
    page.get_by_role("button", name="Tune to").click()
    expect(page.get_by_text("It reaches the threshold in 2 periods.")).to_be_visible()
    press(page, "Put back")
    expect(page.get_by_text("It reaches the threshold in 1 period.")).to_be_visible()


def test_a_watch_with_a_schema_is_made_tried_and_opened_again(page, site, engine, own, tmp_path, reader):
    engine.words = lambda parts: ['{"person": true}' if parts[0][0, 0] > 0 else '{"person": false}']
    site.start_ns += 500 * 10**9
    site.store().play([-1] * 4, [1] * 4).start()
    console = own(Console(tmp_path, "serve", **{name: site.settings[name] for name in ("redis", "fleet", "fleet_key")}))
    enter(page, console, "watches/new%3Fcamera=cam")
    page.get_by_text("Counts, JSON, and a second opinion").click()
    page.get_by_label("Schema").fill('{"properties": {"person": {"type": "bool"}}}')
    page.get_by_label("Question").fill("What is there?")
    press(page, "Save watch")
    expect(page.get_by_role("alert").get_by_text("Invalid type: bool")).to_be_visible()
    page.get_by_label("Schema").fill('{"properties": {"person": {"type": "boolean"}}}')
    press(page, "Try it")
    expect(page.get_by_text("2 answers in turn.")).to_be_visible()
    press(page, "Save watch")
    (stored,) = until(lambda: console.get("/api/cameras/cam/watches"))
    assert stored["schema"] == {"properties": {"person": {"type": "boolean"}}}
    page.goto(f"{console.url}/#/watches/cam/{stored['id']}")
    expect(page.get_by_label("Schema")).to_have_value(re.compile('"type": "boolean"'))
    expect(page.get_by_text('{"person": true}')).to_be_visible()
