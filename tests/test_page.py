"""The status page in headless Chromium, in a network namespace of the test's own."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from rig.basics import need, until
from rig.product import TOKEN
from rig.servers import Web
from stillskip.records.connection import Connection
from stillskip.watch.notices import note_for_operator

MARKUP = "<img src=x onerror=window.hacked=1>"
_FLAGS = [
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
]


@pytest.fixture
def page(namespace):
    need(program := shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        opened, errors = browser.new_page(viewport={"width": 1280, "height": 900}), []
        opened.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=60_000)
        yield opened
        browser.close()
    assert errors == []


def log_in(page):
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Continue").click()


def colour_at(card, x, y):
    return card.locator("canvas").evaluate(
        f"c => [...c.getContext('2d').getImageData(c.width * {x}, c.height * {y}, 1, 1).data]"
    )


def test_a_live_camera_is_seen_and_tuned_and_errors_stay_text(
    page, own, start, live, mediamtx, redis, reader, tmp_path
):
    cameras = {"a-gate": mediamtx.url(), "b-broken": str(tmp_path / MARKUP)} | {
        f"spare-{n:02}": "whip" for n in range(48)
    }
    daemon, requests = start(cameras), []
    note_for_operator(Connection(redis.url), "a-gate", "raised", question=f"Is there {MARKUP}?")
    page.on("request", lambda request: requests.append(request.url))
    page.goto(daemon.url)
    gate, broken = (page.locator(f"article[data-name={name}]") for name in ("a-gate", "b-broken"))
    expect(page.locator("article")).to_have_count(50)
    expect(gate.locator(".state")).to_have_text("online")
    until(lambda: colour_at(gate, 0.5, 0.02)[2] > 200, what="the sky")
    expect(broken.locator(".error")).to_contain_text(MARKUP)
    expect(gate.locator(".alerts")).to_contain_text(MARKUP)
    assert (page.locator("main img").count(), page.evaluate("window.hacked")) == (0, None)

    gate.get_by_role("button", name="Draw privacy").click()
    box = gate.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.1, box["y"] + box["height"] * 0.2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + box["height"] * 0.7)
    page.mouse.up()
    log_in(page)
    expect(gate.get_by_role("button", name="Remove privacy 1")).to_be_visible()
    assert daemon.http("GET", "/api/cameras/a-gate")[1]["privacy"] == [pytest.approx([0.1, 0.2, 0.4, 0.7], abs=0.01)]
    gate.get_by_label("Ratio").fill("0.25")
    gate.get_by_label("Ratio").press("Enter")
    until(lambda: (record := reader.latest("a-gate")) and record.meta["ratio"] == 0.25)
    expect(page.locator("#legend")).to_contain_text("learned movement")
    assert all(url.startswith(daemon.url) for url in requests)
    for name, width in (("wide", 1280), ("narrow", 380)):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.screenshot(path=tmp_path / f"{name}.png")

    picture = f"{daemon.url}/api/cameras/a-gate/picture.jpg"
    page.goto(own(Web(lambda *_: (200, b"<p>elsewhere", {"Content-Type": "text/html"}))).url)
    load = "src => Object.assign(new Image(), {src}).decode().then(() => true, () => false)"
    assert page.evaluate(load, picture) is False


def test_the_browsers_camera_publishes_over_whip(page, start, reader):
    daemon = start({})
    page.goto(daemon.url)
    page.get_by_role("button", name="Use this device's camera").click()
    log_in(page)
    expect(page.locator("article .state")).to_have_text("online")
    (name,) = reader.cameras()
    daemon.more_clips(name)
    assert reader.latest(name).tokens == 128
    page.get_by_role("button", name="Stop this device's camera").click()
    expect(page.locator("article")).to_have_count(0)
