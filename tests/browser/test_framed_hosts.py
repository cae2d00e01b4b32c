"""The rules of Colab and VS Code, each on an imitation. Neither host itself has been run."""

from tests.browser.framed_host import FramedHost
from tests.browser.training import Training
from tests.support import installed, is_older, on_simulator

LAST_SAMPLE = "document.querySelector('[data-chart=memory]')?.data?.find(({name}) => name === 'Allocated').x.at(-1)"
AS_COLAB = "import sys, types\nsys.modules['google.colab'] = types.ModuleType('google.colab')\n"
# anywidget asks Colab's own module to turn on third-party widgets.
AS_COLAB += "import anywidget.widget\nanywidget.widget.enable_custom_widget_manager_once = lambda: None\n"
VS_CODE = """<html style="--vscode-editor-background: #1f1f1f"><body data-vscode-theme-kind="vscode-dark"
    style="background: white" onclick="if (event.target.download) window.saved = event.target.download">"""


def assert_moves(host, frame):
    first = host.until(lambda: frame.evaluate(LAST_SAMPLE))
    host.until(lambda: frame.evaluate(LAST_SAMPLE) > first + 1500)


def test_as_in_colab_every_frame_draws_during_a_cell_and_asks_for_its_updates_after_it(tab, tmp_path):
    old_kernel = {} if is_older("ipykernel", "7") else {"PYTHONPATH": installed("ipykernel==6.*", "nest-asyncio")}
    training = Training(tmp_path)
    with FramedHost(
        tab.page, tmp_path, on_simulator(**old_kernel), "<html theme='dark'>", passes_only_answers=True
    ) as host:
        host.run(AS_COLAB + "import gpudash\ngpudash.show('memory')\ngpudash.show('memory', 'system')" + training.code)
        first, second = host.until(lambda: len(host.frames) == 2 and host.frames.values())
        for frame in (first, second):
            assert_moves(host, frame)
        assert first.locator(".gpudash").get_attribute("data-theme") == "dark"

        training.stop()
        host.until(lambda: host.dropped > 2)
        for _ in range(2):
            assert_moves(host, second)
            assert second.locator(".gd-state").inner_text() == "live"
        second.get_by_role("tab", name="System").click()  # a slow command, whose answer comes from a thread
        host.until(lambda: second.get_by_role("table", name="Peer access").count())


def test_as_in_vs_code_a_dark_theme_paints_its_own_background_and_a_download_is_heard(tab, tmp_path):
    with FramedHost(tab.page, tmp_path, on_simulator(), VS_CODE) as host:
        host.run("import gpudash\ngpudash.show('overview')")
        [frame] = host.until(host.frames.values)
        host.until(frame.get_by_role("button", name="cuda:0").count)
        colors = frame.locator(".gpudash").evaluate(
            "root => ['color', 'backgroundColor'].map((name) => getComputedStyle(root)[name])"
        )
        assert colors == ["rgb(230, 234, 238)", "rgb(31, 31, 31)"]
        frame.get_by_role("button", name="CSV").click()
        assert frame.evaluate("window.saved") == "gpudash.csv"
