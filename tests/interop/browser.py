"""Real Chromium for the dashboard's tests. With SCREENSHOTS=DIRECTORY, they save a picture of every view there."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support import TIMEOUT_SECONDS

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SCREENSHOTS = os.environ.get("SCREENSHOTS")
DESKTOP_WIDTH = 1280
PHONE_WIDTH = 375
HEIGHT = 860

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


def find_chromium():
    for name in ["chromium", "chromium-browser", "google-chrome"]:
        if path := shutil.which(name):
            return path
    pytest.fail("this test needs Chromium; on Debian: apt-get install chromium")


@contextmanager
def open_page():
    """A browser tab. A script error, a breach of the page's policy or a request to another host fails the test."""
    problems = []

    def check_console_message(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS) as browser,
    ):
        page = browser.new_context(viewport={"width": DESKTOP_WIDTH, "height": HEIGHT}).new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", check_console_message)
        page.on("request", check_request)
        yield page
        assert problems == []


def sign_in(page, caller):
    """Opens the dashboard as this caller, and returns the single-use address that it used."""
    url = caller.ok("dashboard")["url"]
    page.goto(url)
    expect(page.locator("#connection")).to_have_text("Live")
    return url


def visit(page, view):
    """Opens a view, and waits until it has loaded."""
    page.evaluate("view => { location.hash = `#/${view}` }", view)
    expect(page.locator(f'main[data-key="#/{view}"] h1')).to_be_visible()
    expect(page.get_by_text("Loading…")).to_have_count(0)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def confirm(page, name, **fields):
    """Fills in the open dialog, whose fields are found by their names, and submits it."""
    dialog = page.locator("dialog")
    for field, text in fields.items():
        dialog.locator(f"[name={field}]").fill(text)
    button(dialog, name).click()
    expect(dialog).to_have_count(0)


def section(page, title):
    return page.locator(f'section[data-key="{title}"]')


def check_views_fit(page, views, scene_name):
    """Opens each view on a desktop and on a phone, light and dark."""
    for width in [PHONE_WIDTH, DESKTOP_WIDTH]:
        page.set_viewport_size({"width": width, "height": HEIGHT})
        for view in views:
            visit(page, view)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, view
            for scheme in ["dark", "light"]:
                page.emulate_media(color_scheme=scheme)
                save_screenshot(page, f"{scene_name}-{view.split('/')[0]}-{width}-{scheme}")


def save_screenshot(page, name):
    if SCREENSHOTS:
        page.screenshot(path=f"{SCREENSHOTS}/{name}.png", full_page=True)
