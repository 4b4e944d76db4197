"""`stillskip up`, as a new user would try it: one command, and then only the browser."""

import json
import re
import shutil
import subprocess

import psutil
from playwright.sync_api import expect
from rig.basics import until
from rig.browser import colour_at, press
from rig.onvif import OnvifCamera
from rig.product import Console, cli
from rig.servers import recorder


def test_from_nothing_to_an_alert_and_to_that_moment_after_a_restore(
    page, own, tmp_path, tiny, tiny_search, engine, live, mediamtx
):
    streams = {"main": (1920, 1080, mediamtx.url("absent")), "sub": (640, 360, mediamtx.url())}
    own(OnvifCamera("10.199.0.1", "onvif-secret", streams))
    models = {"model": tiny(), "search_model": tiny_search, "engine": engine.url, "engine_key": "engine-key"}
    up, hook = own(Console(tmp_path, "up", http_token=None, threads=1, **models)), recorder(own)
    engine.sees = lambda parts: True
    page.goto(until(lambda: re.search(r"http://\S+code=\S+", up.out.read_text()))[0])
    second = cli("up", env=up.env)
    assert (second.returncode, "running already" in second.stderr) == (1, True)

    press(page, "Add the first camera")
    press(page, "Search the network")
    press(page, "Choose")
    page.get_by_label("ONVIF user").fill("operator")
    page.get_by_label("ONVIF password").fill("a guess")
    press(page, "Get streams")
    expect(page.get_by_text("it refuses this name and password")).to_be_visible()
    page.get_by_label("ONVIF password").fill("onvif-secret")
    press(page, "Get streams")
    expect(page.get_by_text("It works: h264, 320 × 180")).to_be_visible()  # noqa: RUF001
    assert colour_at(page.get_by_alt_text("Preview"), 0.5, 0.02)[2] > 200
    press(page, "Save camera")
    expect(page.get_by_role("heading", name="Front Gate")).to_be_visible()
    expect(page.locator(".state")).to_have_text("online")
    expect(page.locator("#problem")).to_be_hidden()
    until(lambda: page.request.get(f"{up.url}/api/system").json()["workers"], 120, up.text)
    until(lambda: page.request.get(f"{up.url}/api/cameras/front-gate").json()["status"]["clips"], 120)

    press(page, "Add watch")
    press(page, "person")
    press(page, "Try it")
    expect(page.get_by_text("It reaches the threshold in")).to_be_visible()
    expect(page.locator("rect.above").first).to_be_visible()
    page.get_by_label("Must last").fill("3600")
    expect(page.get_by_text("It reaches the threshold in 0 periods")).to_be_visible()
    page.get_by_label("Must last").fill("0")
    expect(page.get_by_text("It reaches the threshold in 1 period.")).to_be_visible()
    plot = page.locator(".plot").bounding_box()
    page.locator(".threshold").hover()
    page.mouse.down()
    page.mouse.move(plot["x"] + 50, plot["y"] + plot["height"] * 0.4)
    page.mouse.up()
    page.get_by_label("Webhook").fill(hook.url)
    page.get_by_label("Send to").fill((phone := recorder(own)).url.replace("http", "json"))
    assert page.request.get(f"{up.url}/api/incidents").json() == []
    press(page, "Save watch")
    expect(page.locator("article")).to_contain_text("armed")
    assert page.request.get(f"{up.url}/api/watches").json()["watches"][0]["threshold"] == 0.6

    raised = json.loads(until(lambda: hook.requests, 120, up.text)[0].raw)
    told = json.loads(until(lambda: phone.requests)[0].raw)
    assert (told["title"], "127.0.0.1" in told["message"]) == ("person on Front Gate", False)
    page.goto(raised["link"])
    assert until(lambda: colour_at(page.get_by_alt_text("The picture that was judged"), 0.5, 0.02))[2] > 200
    page.wait_for_function("() => document.querySelector('video')?.videoWidth === 320")

    (worker,) = [each for each in psutil.Process(up.process.pid).children() if "watch" in each.cmdline()]
    worker.kill()
    expect(page.locator("#problem")).to_contain_text("the worker crashed (SIGKILL)")
    until(lambda: '"archiving"' in up.text(), 120)
    family = psutil.Process(up.process.pid).children(recursive=True)
    assert up.stop(timeout=40) == 0
    assert psutil.wait_procs(family, 5)[1] == []
    live.kill()
    # Backed up and restored as the manual says, to another folder.
    state, restored, backup = tmp_path / "xdg/stillskip", tmp_path / "restored", tmp_path / "backup.tar.gz"
    subprocess.run(["tar", "-C", state, "-czf", backup, "."], check=True)
    shutil.rmtree(state)
    restored.mkdir()
    subprocess.run(["tar", "-C", restored, "-xzf", backup], check=True)
    up.env["STILLSKIP_STATE_DIR"] = str(restored)
    up.start()
    until(lambda: page.request.get(f"{up.url}/api/cameras/front-gate").ok)
    assert [watch["name"] for watch in page.request.get(f"{up.url}/api/cameras/front-gate/watches").json()] == [
        "person"
    ]
    page.goto(f"{up.url}/#/incidents")
    expect(page.locator("article").last).to_contain_text("person")
    until(lambda: page.request.get(f"{up.url}/api/system").json()["archivers"], 180, up.text)
    until(lambda: (found := page.request.get(f"{up.url}/api/search?q=ball")).ok and found.json(), 180, up.text)
    press(page, "Search")
    page.get_by_label("Words").fill("a ball")
    page.keyboard.press("Enter")
    page.locator(".thumb").first.click()
    assert until(lambda: colour_at(page.get_by_alt_text("front-gate at that time"), 0.5, 0.02))[2] > 200
    expect(page.locator("rect.offline").first).to_be_attached()
    expect(page.locator(".watch-strip rect.watched").first).to_be_attached()
    with page.expect_download() as download:
        press(page, "Download clip")
    assert download.value.path().read_bytes()[4:8] == b"ftyp"
    press(page, "Ask about this")
    page.get_by_label("Question").fill("Who came?")
    press(page, "Ask")
    expect(page.locator("article.answer")).to_be_visible()
    expect(page.locator("article .thumb").first).to_be_visible()
    assert "onvif-secret" not in up.text()
    assert "Traceback" not in up.text()
