"""The main job in other hosts and browsers: live graphs and lanes during a cell, an OOM explained, and a toggle."""

import contextlib
import shutil
import sys

import pytest

from tests.browser.servers import KERNEL_IS_IDLE, TOKEN, Server, write_notebook
from tests.browser.training import Training
from tests.support import cannot_run, eventually, is_older, on_simulator

SHOW = "import gpudash\ngpudash.show()\n"
RUN_OUT = "try: torch.empty(1 << 40, device='cuda')\nexcept torch.OutOfMemoryError: pass"
ALLOCATED = "document.querySelector('[data-chart=memory]')?.data?.find(({name}) => name === 'Allocated')"
LANES = "document.querySelector('[data-chart=streams]')?.data?.find(({name}) => !name)"


def do_the_main_job(evaluate, click, training):
    """`evaluate` takes a JavaScript expression, and `click` an XPath."""

    def until(expression):
        return eventually(lambda: evaluate(expression), seconds=90)

    def open_tab(name):
        until("document.querySelector('.gpudash [role=tab]')?.checkVisibility()")
        click(f"//*[@class='gpudash']//*[@role='tab'][.='{name}']")

    def shows(text):
        return f"document.querySelector('.gpudash').innerText.includes({text!r})"

    open_tab("Memory")
    first = until(f"new Set({ALLOCATED}?.y).size > 3 && {ALLOCATED}.x.at(-1)")
    until(f"{ALLOCATED}.x.at(-1) > {first} + 1000")
    open_tab("Streams")
    assert until(f"{LANES}?.z[1]?.some((share) => share > 0) && {LANES}.y") == ["default", "stream 0"]
    training.execute(RUN_OUT)
    until(shows("Cause: capacity"))
    open_tab("Settings")
    until("document.querySelector('[data-setting=\"cudnn.benchmark\"]')?.disabled === false")
    click("//*[@data-setting='cudnn.benchmark']")
    if is_older("ipykernel", "7"):
        until(shows("Pending: on, at the end of the cell"))
    else:
        eventually(lambda: training.sees("cudnn.benchmark"))
    training.stop()
    until("document.querySelector('.gd-changed')?.innerText.includes('cudnn.benchmark')")
    assert not evaluate(shows("could not be drawn"))


@contextlib.contextmanager
def firefox():
    """Through Selenium, because Playwright drives only a build of its own."""
    from selenium import webdriver

    browser, driver = shutil.which("firefox") or shutil.which("firefox-esr"), shutil.which("geckodriver")
    if not (browser and driver):
        cannot_run("firefox and geckodriver are not both on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = browser, True
    for argument in ("--headless", "--width=1280", "--height=1600"):
        options.add_argument(argument)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as opened:
        yield opened


@pytest.mark.since(jupyterlab="4")
def test_in_firefox(lab, tmp_path):
    training, errors = Training(tmp_path), []
    write_notebook(lab.folder / "firefox.ipynb", SHOW + training.code)
    with firefox() as browser:
        browser.script.add_javascript_error_handler(errors.append)
        browser.get(f"{lab.url}/lab/workspaces/firefox/tree/firefox.ipynb?token={TOKEN}")
        eventually(lambda: browser.execute_script(f"return {KERNEL_IS_IDLE}"), seconds=90)
        browser.execute_script("jupyterapp.commands.execute('notebook:run-all-cells')")
        do_the_main_job(
            lambda expression: browser.execute_script(f"return {expression}"),
            lambda path: browser.find_element("xpath", path).click(),
            training,
        )
    assert errors == []


@pytest.mark.since(notebook="6")
@pytest.mark.before(notebook="7")
def test_in_the_classic_notebook(tab, tmp_path):
    page, training = tab.page, Training(tmp_path)
    write_notebook(tmp_path / "old.ipynb", SHOW + training.code, "print('it is', torch.backends.cudnn.benchmark)")
    command = [sys.executable, "-m", "notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port={port}"]
    with Server([*command, f"--NotebookApp.token={TOKEN}"], tmp_path, on_simulator()) as server:
        # With or without gpudash, the classic Notebook asks for these two extensions and does not find them.
        for missing in ("voila", "widgets/notebook/js"):
            page.route(
                f"**/nbextensions/{missing}/extension.js*",
                lambda route: route.fulfill(body="define({})", content_type="text/javascript"),
            )
        page.goto(f"{server.url}/notebooks/old.ipynb?token={TOKEN}")
        page.wait_for_function(
            "window.Jupyter?.notebook?.kernel?.widget_manager && Jupyter.notebook.kernel.info_reply.status"
        )
        page.evaluate("void Jupyter.notebook.execute_cells([0])")
        do_the_main_job(page.evaluate, lambda path: page.click(f"xpath={path}"), training)
        page.get_by_role("tab", name="Settings").press("x")
        page.evaluate("void Jupyter.notebook.execute_cells([1])")
        page.get_by_text("it is True").wait_for()
        assert page.locator(".gpudash").is_visible()
        page.close()
