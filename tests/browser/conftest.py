import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.servers import Tab, launch_chromium, start_lab, write_setting
from tests.support import on_simulator

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def context(tmp_path_factory):
    profile = tmp_path_factory.getbasetemp() / "chromium"
    with sync_playwright() as playwright, launch_chromium(playwright, profile) as opened:
        yield opened


@pytest.fixture
def tab(context):
    """Fails the test on a console error or an outside request."""
    earlier, opened = context.pages, Tab(context)
    yield opened
    faults = list(opened.faults)
    for page in set(context.pages) - set(earlier):
        page.close()
    context.clear_cookies()
    context.clear_permissions()
    assert faults == []


@pytest.fixture(scope="session")
def lab_server(tmp_path_factory):
    with start_lab(tmp_path_factory.mktemp("lab"), on_simulator()) as server:
        yield server


@pytest.fixture
def lab(lab_server):
    yield lab_server
    for session in lab_server.api("sessions"):
        lab_server.api(f"sessions/{session['id']}", "DELETE")


@pytest.fixture
def saving_widgets(lab):
    """JupyterLab's "Save Widget State Automatically", which is off by default."""
    path = write_setting(lab.folder, "@jupyter-widgets/jupyterlab-manager/plugin", {"saveState": True})
    yield
    path.unlink()
