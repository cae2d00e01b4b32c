"""The main job, in JupyterLab: `show()` and a training loop in one cell."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.browser.servers import start_lab
from tests.browser.training import Training
from tests.support import eventually, installed, on_simulator

SHOW = "import gpudash\ndashboard = gpudash.show()\n"
MOVES = "new Set(trace.y).size > 3"
# A closure, because IPython empties the cells' namespace at exit, while updates are still being sent.
DROP_UPDATES = """
def drop_updates(channel, count):
    send, dropped = channel._send, []
    channel._send = lambda *message: send(*message) if len(dropped) >= count else dropped.append(message)
drop_updates(dashboard._channel, 6)
"""


@pytest.fixture
def training(tmp_path):
    return Training(tmp_path)


def start(tab, lab, training):
    tab.open_notebook(lab, SHOW + training.code, "print('benchmark is', torch.backends.cudnn.benchmark)")
    tab.run_cell(0)
    tab.open_tab("Memory")
    return tab.trace("memory", "Allocated", MOVES)


def setting(tab, key):
    return tab.page.locator(f'[data-setting="{key}"]')


def assert_lost_updates_leave_no_gap(tab, training):
    tab.open_tab("Memory")
    before = tab.trace("memory", "Allocated")["x"][-1]
    training.execute(DROP_UPDATES)
    after = tab.trace("memory", "Allocated", f"trace.x.at(-1) > {before} + 4000")["x"][-1]

    def longest_gap_ms():
        times = [time for time in tab.trace("memory", "Allocated")["x"] if before <= time <= after]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    eventually(lambda: longest_gap_ms() < 1500)


@pytest.mark.since(ipykernel="7")
def test_graphs_move_and_clicks_reach_torch(tab, lab, training):
    first = start(tab, lab, training)
    tab.trace("memory", "Allocated", f"trace.x.at(-1) > {first['x'][-1]} + 1000")
    tab.open_tab("Streams")
    assert tab.trace("streams", "", "trace.z[1]?.some(share => share > 0)")["y"] == ["default", "stream 0"]

    tab.open_tab("Settings")
    setting(tab, "cudnn.benchmark").click()
    eventually(lambda: training.sees("cudnn.benchmark"))
    setting(tab, "matmul.precision").select_option("high")
    eventually(lambda: training.sees("matmul.precision") == "high")
    training.execute("torch.backends.cudnn.benchmark = False")
    expect(setting(tab, "cudnn.benchmark")).not_to_be_checked()
    setting(tab, "cudnn.benchmark_limit").fill("-4")
    setting(tab, "cudnn.benchmark_limit").press("Enter")
    expect(tab.page.get_by_text("takes a whole number from 0")).to_be_visible()
    expect(setting(tab, "cudnn.benchmark_limit")).to_have_value("10")

    assert_lost_updates_leave_no_gap(tab, training)
    assert tab.kernel_status() == "busy"
    expect(tab.page.locator(".jp-OutputArea-child:visible")).to_have_count(1)
    tab.page.evaluate("jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(tab.page.locator(".jp-OutputArea")).to_contain_text(["KeyboardInterrupt"])


@pytest.mark.since(ipykernel="7")
def test_changes_that_could_kill_a_run_wait_or_ask(tab, lab, training):
    start(tab, lab, training)
    tab.open_tab("Settings")
    training.hold_optimizer()
    setting(tab, "attention.flash").click()
    expect(tab.page.get_by_text("Pending: off, at the next optimizer step")).to_be_visible()
    expect(setting(tab, "attention.flash")).to_be_checked()
    assert training.sees("attention.flash")
    training.release_optimizer()
    expect(setting(tab, "attention.flash")).not_to_be_checked()

    setting(tab, "deterministic_algorithms").select_option("error")
    expect(tab.page.get_by_text("without a deterministic kernel will raise")).to_be_visible()
    tab.page.get_by_role("button", name="Keep as is").click()
    expect(setting(tab, "deterministic_algorithms")).to_have_value("off")
    training.hold_optimizer()
    setting(tab, "deterministic_algorithms").select_option("error")
    tab.page.get_by_role("button", name="Change anyway").click()
    expect(tab.page.get_by_text("Pending: error")).to_be_visible()
    training.stop()
    expect(setting(tab, "deterministic_algorithms")).to_have_value("error")


@pytest.mark.since(ipykernel="7")
def test_a_reload_keeps_the_history(tab, lab, training):
    first = start(tab, lab, training)["x"][0]
    tab.save()
    for _ in ("during the cell", "after it"):
        tab.page.reload()
        tab.wait_for_restored_dashboard()
        tab.page.get_by_label("Time window").select_option("5 min")
        tab.open_tab("Memory")
        shown = tab.trace("memory", "Allocated", MOVES)["x"]
        assert shown[0] == pytest.approx(first, abs=1000)
        tab.trace("memory", "Allocated", f"trace.x.at(-1) > {shown[-1]}")
        training.stop()


@pytest.mark.since(ipykernel="7")
def test_nothing_is_sent_to_a_page_that_nobody_sees(tab, lab, training):
    start(tab, lab, training)
    tab.page.evaluate("jupyterapp.commands.execute('launcher:create').then(() => null)")
    expect(tab.page.locator(".gpudash")).to_be_hidden()

    def is_quiet():
        count = tab.updates_received()
        tab.page.wait_for_timeout(3000)
        return tab.updates_received() == count

    eventually(is_quiet)
    left_at = tab.trace("memory", "Allocated")["x"][-1]
    tab.page.evaluate("jupyterapp.commands.execute('application:close')")
    times = tab.trace("memory", "Allocated", f"trace.x.at(-1) > {left_at} + 3000")["x"]
    assert sum(left_at < time < left_at + 3000 for time in times) > 10


def test_on_ipykernel_6_graphs_move_and_a_click_waits_for_the_cell(tab, training, tmp_path):
    old = installed("ipykernel==6.*", "nest-asyncio")
    with start_lab(tmp_path, on_simulator(PYTHONPATH=old)) as lab:
        start(tab, lab, training)
        training.execute("import ipykernel; assert ipykernel.version_info[0] == 6")
        assert_lost_updates_leave_no_gap(tab, training)
        tab.open_tab("Settings")
        setting(tab, "cudnn.benchmark").click()
        expect(tab.page.get_by_text("Pending: on, at the end of the cell")).to_be_visible()
        expect(tab.page.locator(".gd-state")).to_have_text("kernel busy")
        assert not training.sees("cudnn.benchmark")
        training.stop()
        expect(setting(tab, "cudnn.benchmark")).to_be_checked()
        expect(tab.page.locator(".gd-state")).to_have_text("live")
        tab.run_cell(1)
        expect(tab.page.get_by_text("benchmark is True")).to_be_visible()
        tab.page.close()
