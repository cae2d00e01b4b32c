"""Other arrangements than one dashboard in one JupyterLab page."""

import pytest
from playwright.sync_api import expect

from tests.browser.servers import TOKEN, Tab, start_lab
from tests.browser.training import Training
from tests.support import eventually, on_simulator

BENCHMARK = '[data-setting="cudnn.benchmark"]'


def assert_moves(tab):
    first = tab.trace("memory", "Allocated", "trace.y.at(-1) > 0")["x"][-1]
    tab.trace("memory", "Allocated", f"trace.x.at(-1) > {first} + 1000")


@pytest.mark.since(ipykernel="7")
def test_two_dashboards_and_two_pages_share_one_busy_kernel(tab, lab, tmp_path):
    training = Training(tmp_path)
    cells = "import gpudash\nswitches = gpudash.show('settings')\ngpudash.show('memory')", training.code
    tab.page.set_viewport_size({"width": 1280, "height": 4000})
    tab.open_notebook(lab, *cells)
    tab.run_cell(0)
    expect(tab.page.locator(".gpudash")).to_have_count(2)
    tab.save()
    tab.run_cell(1)
    assert not training.sees("cudnn.benchmark")

    other = Tab(tab.context, height=4000)
    other.page.goto(f"{lab.url}/lab/workspaces/other/tree/{tab.path.name}?token={TOKEN}")
    other.wait_for_restored_dashboard()
    other.page.locator(BENCHMARK).click()
    eventually(lambda: training.sees("cudnn.benchmark"))
    expect(tab.page.locator(BENCHMARK)).to_be_checked()
    assert_moves(other)
    assert other.faults == []
    other.page.close()
    training.execute("switches.close()")
    expect(tab.page.locator(".gpudash")).to_have_count(1)
    assert_moves(tab)
    training.stop()


def test_it_goes_on_after_an_interrupt_ends_with_a_restart_and_leaves_a_summary_when_reopened(tab, lab, tmp_path):
    tab.open_notebook(lab, "import gpudash\ngpudash.show('memory')\n" + Training(tmp_path).code)
    tab.run_cell(0)
    assert_moves(tab)
    tab.page.evaluate("jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(tab.page.locator(".jp-OutputArea")).to_contain_text(["KeyboardInterrupt"])
    assert_moves(tab)
    logged = lab.log.stat().st_size
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(tab.page.locator(".gd-state")).to_have_text("ended")
    expect(tab.page.get_by_text("Run this cell again for a new dashboard")).to_be_visible()
    assert "gpudash" not in lab.log.read_text()[logged:]
    tab.run_cell(0)
    expect(tab.page.locator(".gd-state")).to_have_text("live")
    assert_moves(tab)

    still = tab.page.get_by_text("Run this cell again to see the gpudash dashboard")
    expect(still).to_be_hidden()
    # On a busy machine the GPUs are listed only after the display, and the summary gets them as the cell ends.
    tab.page.evaluate("jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(tab.page.locator(".gpudash-still")).to_contain_text("cuda:0")
    tab.save()
    lab.api(f"sessions/{lab.api('sessions')[0]['id']}", "DELETE")
    tab.page.reload()
    expect(still).to_be_visible()
    expect(tab.page.locator(".gpudash-still")).to_contain_text("cuda:0")
    tab.page.get_by_text("model not found").wait_for(state="attached")
    expect(tab.page.get_by_text("model not found")).to_be_hidden()
    tab.faults[:] = [fault for fault in tab.faults if "widget model not found" not in fault]


@pytest.mark.since(ipykernel="7")
def test_notebook_7_draws_and_takes_clicks_during_a_cell(tab, tmp_path):
    training = Training(tmp_path)
    with start_lab(tmp_path, on_simulator(), program="notebook") as server:
        tab.open_notebook(server, "import gpudash\ngpudash.show()\n" + training.code, page="notebooks/{name}.ipynb")
        tab.run_cell(0)
        tab.open_tab("Memory")
        assert_moves(tab)
        tab.open_tab("Settings")
        tab.page.locator(BENCHMARK).click()
        eventually(lambda: training.sees("cudnn.benchmark"))
        training.stop()
        tab.page.close()
    # Notebook 7.7 logs this on every page, with or without gpudash.
    tab.faults[:] = [fault for fault in tab.faults if "reading 'schema'" not in fault]


@pytest.mark.since(ipykernel="7")
def test_a_docked_dashboard_and_a_second_view_stay_live_beside_the_notebook(tab, lab, tmp_path):
    page, training = tab.page, Training(tmp_path)
    dock = "import gpudash\ngpudash.show('memory', 'settings', dock=True)"
    tab.open_notebook(lab, dock, training.code, "gpudash.show('overview')", *["pass"] * 40)
    for _ in range(2):  # the second replaces the first
        tab.run_cell(0)
        expect(page.get_by_text("The dashboard is in JupyterLab's side panel")).to_be_visible()
        expect(page.locator(".jupyterlab-sidecar .gd-state")).to_have_text(["live"])
    tab.run_cell(1)
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(42)")
    assert_moves(tab)
    tab.open_tab("Settings")
    page.locator(BENCHMARK).click()
    eventually(lambda: training.sees("cudnn.benchmark"))
    expect(page.locator(".gpudash")).to_have_count(1)
    training.stop()

    page.locator(".lm-TabBar-tab", has_text=tab.path.name).click()
    tab.run_cell(2)
    page.evaluate("void jupyterapp.commands.execute('notebook:create-output-view')")
    chart = page.locator(".jp-LinkedOutputView [data-chart=overview]")
    first = eventually(lambda: chart.evaluate("chart => chart.data?.[0].x.at(-1)"))
    eventually(lambda: chart.evaluate("chart => chart.data[0].x.at(-1)") > first)
