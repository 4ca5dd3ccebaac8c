import pytest
from playwright.sync_api import expect, sync_playwright

from tests.pages.scenes import Scene, serving
from tests.support import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must end with each module.
@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def errors():
    """What the browser complained of. The test fails unless this ends empty."""
    complaints = []
    yield complaints
    assert complaints == []


@pytest.fixture
def page(browser, errors):
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: errors.append(message.text))
        yield page


@pytest.fixture
def scene():
    return Scene()


@pytest.fixture
def url(scene):
    with serving(scene) as address:
        yield address
