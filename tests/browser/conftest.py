import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

NO_BACKGROUND_NETWORKING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PHONE_VIEWPORT = {"width": 320, "height": 600}

expect.set_options(timeout=60_000)  # a busy machine is slow, and no test here is about speed


@pytest.fixture(scope="package")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_BACKGROUND_NETWORKING)


@pytest.fixture
def page(browser):
    """A page that fails its test on any script error."""
    with browser.new_page() as page:
        errors = []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def fits_viewport(page):
    """Set a phone's viewport, and return a predicate that nothing overflows it."""
    page.set_viewport_size(PHONE_VIEWPORT)
    return lambda: page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
