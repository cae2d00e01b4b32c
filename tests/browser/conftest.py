import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.servers import Tab, launch_chromium, start_lab
from tests.support import on_simulator

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def tab(browser):
    """Fails the test on a console error or an outside request."""
    opened = Tab(browser)
    yield opened
    faults = list(opened.faults)
    opened.context.close()
    assert faults == []


@pytest.fixture(scope="package")
def lab_server(tmp_path_factory):
    with start_lab(tmp_path_factory.mktemp("lab"), on_simulator()) as server:
        yield server


@pytest.fixture
def lab(lab_server):
    yield lab_server
    for session in lab_server.api("sessions"):
        lab_server.api(f"sessions/{session['id']}", "DELETE")
