"""Headless Chromium. An error in the page's code, or a breach of its content policy, fails the test."""

import shutil

import pytest

from rig.basics import need
from rig.product import TOKEN

_PATIENCE_MS = 150_000  # a step may wait for a process to load its model, beside other tests
_FLAGS = [
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
]


@pytest.fixture
def page(namespace):
    from playwright.sync_api import expect, sync_playwright

    need(program := shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright:
        browser, errors = playwright.chromium.launch(executable_path=program, args=_FLAGS), []
        context = browser.new_context(viewport={"width": 1280, "height": 900}, ignore_https_errors=True, has_touch=True)
        context.grant_permissions(["clipboard-read", "clipboard-write", "camera"])
        context.set_default_timeout(_PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        expect.set_options(timeout=_PATIENCE_MS)
        yield (page := context.new_page())
        print(page.url, page.inner_text("body"))  # shown if the test has failed
        browser.close()
    assert errors == []


def press(scope, name):
    """A button, or a link that looks like one."""
    scope.get_by_role("button", name=name, exact=True).or_(scope.get_by_role("link", name=name, exact=True)).click()


def sign_in(page, password, name=""):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password or token").fill(password)
    press(page, "Sign in")


def colour_at(image, x, y):
    """Red, green and blue at those shares of an `img`, once it has loaded."""
    return image.evaluate(
        """async (image, [x, y]) => {
            const loaded = await image.decode().then(() => true, () => false);
            if (!loaded) return null;
            const pen = new OffscreenCanvas(100, 100).getContext("2d");
            pen.drawImage(image, 0, 0, 100, 100);
            return [...pen.getImageData(x * 100, y * 100, 1, 1).data.slice(0, 3)];
        }""",
        [x, y],
    )


def enter(page, console, view=""):
    """As the owner."""
    page.goto(f"{console.url}/#/sign-in?next=%23/{view}")
    sign_in(page, TOKEN)
    page.locator("#who", has_text="owner").wait_for()
