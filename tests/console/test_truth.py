"""In a browser: the console claims only what is so, and a form says what became of what was typed."""

import re
import threading
import time

import pytest
from playwright.sync_api import expect
from rig.archiving import Stage, drawn
from rig.basics import until
from rig.browser import colour_at, enter, press, sign_in
from rig.filmed import frames_of
from rig.fleet import store
from rig.product import Console
from rig.servers import Web
from stillskip.records import Geometry, Offline, Online

NS = 10**9
KEY = "k" * 20
ZONE = re.compile(r"GMT\+9|JST")
# Whether nothing lies over its middle, or keeps it off the screen.
IS_IN_VIEW = """(element) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}"""


@pytest.fixture
def serve(own, tmp_path, redis):
    def start(cameras):
        store(tmp_path, redis.url, {"cameras": cameras}, env={"STILLSKIP_FLEET_KEY": KEY})
        return own(Console(tmp_path, "serve", redis=redis.url, fleet="f", fleet_key=KEY))

    return start


def refusal_of(page, label):
    """The one beside that field, once it is in view."""
    line = page.locator(".field", has=page.get_by_label(label, exact=True)).get_by_role("alert")
    until(lambda: line.evaluate(IS_IN_VIEW))
    return line.inner_text()


def test_a_picture_has_its_own_time_and_a_mistake_is_not_answered_with_nothing(page, serve, writer, tiny, worker):
    stage = Stage(writer, tiny(), geometry=Geometry("cam")).play([1] * 4)
    start_ms, away_ns = stage.start_ns // 10**6, stage.start_ns + 15 * NS // 10
    writer.outbox.announce(Offline(away_ns, "no route to host", False))
    writer.outbox.announce(Online(stage.start_ns + 60 * NS, 1, "h264", 160, 90))
    stage.seq = 30
    stage.play([-1] * 4)
    console = serve({"cam": {"source": "whip", "title": "Front gate", "paused": True}, "yard": {"source": "whip"}})
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
    enter(page, console, f"moments/cam/{start_ms + 30_000}")
    expect(page.get_by_text("The camera was offline then: no route to host.")).to_be_visible()
    expect(page.locator("main img, video")).to_have_count(0)
    expect(page.locator("h1")).to_have_text(ZONE)
    inside = stage.start_ns + 30 * NS
    for path in (f"pictures/{inside}.jpg", f"clip.mp4?since_ns={inside}&until_ns={inside + 9 * NS}"):
        assert "was offline then" in console.http("GET", f"/api/cameras/cam/{path}")[1]["error"]
    across = frames_of(console.get(f"/api/cameras/cam/clip.mp4?since_ns={stage.start_ns}&until_ns={inside}"))
    assert {at > 2.1 for at, pixels in across if pixels.max() < 9} == {True} != {at > 2.1 for at, _ in across}
    assert {at < 2.1 for at, pixels in across if pixels.max() > 9} == {True}
    headers = console.http("GET", f"/api/cameras/cam/pictures/{stage.start_ns + 7 * NS // 10}.jpg")[2]
    assert int(headers["X-Time-Ns"]) == stage.start_ns + NS // 2
    page.goto(f"{console.url}/#/moments/cam/{start_ms + 700}")
    expect(page.get_by_role("heading", name="The picture of")).to_have_text(ZONE)

    page.goto(f"{console.url}/#/cameras/cam")
    expect(page.locator("h1")).to_have_text("Front gate")
    expect(page.locator(".stage .picture")).to_have_attribute(
        "data-note", re.compile(f"Not live: from .*({ZONE.pattern})")
    )
    assert until(lambda: colour_at(page.locator(".stage img"), 0.5, 0.5))[0] == pytest.approx(120, abs=9)

    page.goto(f"{console.url}/#/timeline?filter=cam&last=300")
    ends = page.locator(".axis span").last
    expect(ends).to_have_text(ZONE)
    expect(ends).not_to_have_text(ends.inner_text())  # it follows the present
    with page.expect_request("**/timeline?*") as asked:
        page.get_by_label("Until").fill("2026-03-01T21:00")
        page.get_by_label("Until").blur()
    assert "until_ns=1772366400000" in asked.value.url
    press(page, "Zoom in")
    expect(page.get_by_label("Until")).to_have_value("2026-03-01T20:58")

    for view in ("search?q=van&camera=yrad", "incidents?camera=cam,yrad"):
        page.goto(f"{console.url}/#/{view}")
        expect(page.locator("[data-load=error]")).to_contain_text("There is no camera yrad; did you mean yard?")
    page.get_by_label("Camera").fill("FRONT")
    expect(page.get_by_text("No incident matches.")).to_be_visible()

    worker("--fleet", "f", STILLSKIP_FLEET_KEY=KEY)
    page.goto(f"{console.url}/#/ask?q=Who%3F&camera=front+gate&since={start_ms + 9000}&until={start_ms}")
    press(page, "Ask")
    assert refusal_of(page, "To") == "To: must be after From"
    page.goto(f"{console.url}/#/ask?q=Who%3F&camera=front+gate&since={start_ms}&until={start_ms + 1000}")
    press(page, "Ask")
    expect(page.get_by_text("The model is looking")).to_have_count(0)
    said = page.locator("article.answer").inner_text()
    page.locator("article.answer .thumb").first.click()
    page.get_by_role("heading", name="The picture of").wait_for()
    page.route("**/api/questions", lambda route: route.abort())
    page.go_back()
    expect(page.locator("article.answer")).to_have_text(said, use_inner_text=True)


def test_on_a_phone_a_form_shows_its_errors_and_loses_nothing_in_silence(page, own, serve):
    logins, may_answer = [], threading.Event()

    def snapshot(request, _):
        logins.append((request.path, request.headers["Authorization"]))
        return (200, drawn(True)) if request.headers["Authorization"] and may_answer.wait(60) else (401, b"")

    source = own(Web(snapshot)).url.replace("//", "//me:secret@")
    console = serve({"gate": {"source": f"{source}/old", "zones": {"door": [0.1, 0.1, 0.4, 0.4]}, "paused": True}})
    page.set_viewport_size({"width": 360, "height": 640})
    enter(page, console, "add")
    page.get_by_label("Name", exact=True).fill("Side gate")
    page.get_by_label("URL").fill("192.0.2.10/stream1")
    press(page, "Save camera")
    assert "a title can have spaces" in refusal_of(page, "Name")
    page.get_by_label("Name", exact=True).fill("side")
    press(page, "Save camera")
    assert refusal_of(page, "URL").startswith("URL: must begin with its protocol")

    page.goto(f"{console.url}/#/cameras/gate")
    expect(page.locator("#toast")).to_have_text("Your changes to the new camera were not saved.")
    shown = page.get_by_label("Source")
    expect(shown).to_have_value(re.compile("/old$"))
    shown.fill(shown.input_value().replace("/old", "/new "))
    press(page, "Test")
    until(lambda: ("/new", "Basic bWU6c2VjcmV0") in logins)
    page.get_by_label("Password").fill("another")
    with page.expect_response("**/api/probe"):
        may_answer.set()
    page.get_by_label("Password").fill("")
    expect(page.get_by_text(re.compile("It works|Connecting"))).to_have_count(0)
    press(page, "Test")
    until(lambda: page.get_by_text("It works").evaluate(IS_IN_VIEW))
    expect(page.get_by_label("Incidents keep").locator(":checked")).to_have_text("The camera's video")
    expect(page.get_by_label("Old TLS ciphers").locator(":checked")).to_have_text("Refused")
    page.get_by_label("Incidents keep").select_option("Only pictures")
    press(page, "Save")
    until(lambda: console.get("/api/cameras/gate")["source"] == source.replace("me:secret", "***") + "/new")
    assert console.get("/api/cameras/gate")["incident_video"] is False
    press(page, "Take a picture now")
    assert until(lambda: colour_at(page.locator(".stage img"), 0.5, 0.5))[0] > 200
    shown.fill("rtsp://***@192.0.2.9/a")
    expect(page.get_by_label("User name")).to_have_attribute("placeholder", "Needed again")
    press(page, "Save")
    assert refusal_of(page, "User name").startswith("User name: is needed again")

    press(page, "Draw zone")
    page.get_by_label("Zone name").fill("front door")
    press(page, "Save zone")
    assert "with no space" in refusal_of(page, "Zone name")
    press(page, "Move zone door")
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    until(lambda: console.get("/api/cameras/gate")["zones"] == {"door": [0.12, 0.1, 0.42, 0.4]})
    page.route(
        "**/api/cameras/gate", lambda route: route.abort() if route.request.method == "PATCH" else route.fallback()
    )
    press(page, "Undo")
    expect(page.locator("#toast")).to_contain_text("Not done")
    page.unroute_all()
    press(page, "Undo")
    until(lambda: console.get("/api/cameras/gate")["zones"] == {"door": [0.1, 0.1, 0.4, 0.4]})
    press(page, "Remove camera")
    expect(page.locator("dialog")).to_contain_text("zones and ignored regions")
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)

    page.goto(f"{console.url}/#/watches/new?camera=gate")
    press(page, "person")
    page.get_by_label("Must last").fill("100000")
    assert page.get_by_text("Try it").bounding_box()["y"] < page.get_by_text("Save watch").bounding_box()["y"]
    press(page, "Save watch")
    assert refusal_of(page, "Must last, in seconds") == "Must last, in seconds: must be from 0s to 1d"
    page.locator("#top nav a").evaluate_all("(all) => all.forEach((each) => each.style.fontSize = '24px')")
    boxes = [each.bounding_box() for each in page.locator("#top nav a").all()]
    assert all(box["x"] + box["width"] <= 360 for box in boxes)


def test_a_list_is_imported_and_its_site_gets_a_watch_and_a_user(page, serve):
    console = serve({"vault": {"source": "whip"}})
    enter(page, console)
    press(page, "Import")

    def choose(*rows):
        text = "\r\n".join(["Name;URL;Tags;Note", *rows])
        page.get_by_label("CSV file").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": text.encode("cp1252")}
        )

    choose("Hoftür;whip;Shop;x", "yard;192.0.2.1/1;Shop;")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("not in UTF-8")
    page.get_by_label("Encoding").select_option("Western European")
    expect(page.get_by_role("row").filter(has_text="yard")).to_contain_text("must begin with its protocol")
    expect(page.get_by_text("left out: note")).to_be_visible()
    expect(page.get_by_role("button", name="Import")).to_have_count(0)
    choose("Hoftür;whip;Shop;x", "Back yard;whip;Shop;")
    press(page, "Import 2 cameras")
    expect(page.locator("article")).to_have_count(3)
    expect(page.get_by_label("Tag", exact=True)).to_be_visible()
    expect(page.get_by_label("Tag", exact=True)).to_have_value("")
    page.get_by_label("Tag", exact=True).select_option("Shop")
    expect(page.locator("article h2")).to_have_text(["Hoftür", "Back yard"])

    page.goto(f"{console.url}/#/watches/new")
    press(page, "Shop")
    press(page, "fire")
    press(page, "Save watch")
    expect(page.get_by_text("On 2 cameras")).to_be_visible()
    expect(page.locator("article")).to_have_count(2)
    press(page.locator("section", has_text="For tags"), "Disarm")
    expect(page.locator("article").filter(has_text="disarmed")).to_have_count(2)

    page.goto(f"{console.url}/#/users")
    for label, text in (("Name", "guard"), ("Password", "long enough"), ("Tags", "shop")):
        page.get_by_label(label, exact=True).fill(text)
    press(page, "Save user")
    press(page.get_by_role("row", name="guard"), "Edit")
    page.get_by_label("Role").select_option("admin")
    press(page, "Save user")
    expect(page.get_by_role("row", name="guard")).to_contain_text("admin")
    until(lambda: len(console.get("/api/changes")) == 5)
    press(page, "Changes")
    expect(page.locator("tbody tr").first.locator("td")).to_contain_text(["", "owner", "Saved the user guard", "role"])
    assert console.get("/api/changes")[0]["settings"] == ["role"]

    press(page, "Sign out")
    page.get_by_role("heading", name="Sign in").wait_for()
    sign_in(page, "long enough", "guard")
    expect(page.locator("article")).to_have_count(2)
    for view in ("cameras", "add", "import", "watches", "tag-watches/fire", "incidents", "timeline", "ask", "system"):
        page.goto(f"{console.url}/#/{view}")
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("[data-load]:not([data-load=fresh])")).to_have_count(0)
        assert "vault" not in page.inner_text("body")


def test_totals_outlast_a_pause_and_count_an_outage_and_a_frame_once(serve, start, live, mediamtx, reader):
    console, daemon = serve({}), start({}, fleet="f", fleet_key=KEY)
    body = {"name": "gate", "source": mediamtx.url(), "zones": {"door": [0, 0, 0.5, 0.5]}, "timeout": 2}
    assert console.http("POST", "/api/cameras", body)[1]["status"]["trouble"] is None
    daemon.more_clips("gate")
    live.kill()
    until(lambda: console.status("gate")["state"] == "offline")
    time.sleep(2)  # for several tries that fail
    frames = console.status("gate")["frames"]
    until(lambda: console.get("/api/system")["totals"]["frames"] == frames)
    assert console.get("/api/system")["totals"]["reconnects"] == 1
    live.start()
    daemon.more_clips("gate")
    console.http("PATCH", "/api/cameras/gate", {"paused": True})
    until(lambda: reader.coverage("gate")[-1].reason == "paused")
    assert "shutdown" not in {period.cause for period in reader.coverage("gate")}
    until(lambda: console.get("/api/system")["totals"]["frames"] > frames)
    assert console.get("/api/system")["totals"]["reconnects"] == 1
