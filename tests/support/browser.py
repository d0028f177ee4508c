import shutil
from contextlib import contextmanager

import pytest

PHONE = {"width": 390, "height": 844}


@contextmanager
def new_page(**context_options):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, "locale": "en-US"} | context_options)
        page.set_default_timeout(90_000)
        yield page
        browser.close()


@contextmanager
def logged_in_page(installation, user="admin", **context_options):
    with new_page(**context_options) as page:
        page.goto(installation.url)
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(installation.password(user))
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "/auth/" not in url)
        yield page


def assert_accessible(page):
    """axe-core finds no serious fault, and the page does not scroll sideways."""
    from axe_playwright_python.sync_playwright import Axe

    faults = [
        (fault["id"], [node["html"][:200] for node in fault["nodes"][:3]])
        for fault in Axe().run(page).response["violations"]
        if fault["impact"] in ("serious", "critical")
    ]
    assert faults == [], f"{page.url}: {faults}"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} is wider than the window"


def assert_accessible_everywhere(page):
    for scheme, size in (("dark", PHONE), ("light", {"width": 1280, "height": 900})):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        assert_accessible(page)


def look_again(page):
    """A page that polls does so at once when its tab comes back into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
