from playwright.sync_api import expect

from tests.browser.test_snapshots import press

START = """
import gpudash, os, sys, torch
os.environ |= {"CUDA_LAUNCH_BLOCKING": "1", "NCCL_NOTE": "<img src=x onerror=alert(1)>"}
gpudash.show()
"""


def test_settings_are_searched_previewed_undone_and_exported(tab, lab):
    page = tab.page
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.open_notebook(lab, START, "print('flushed:', sys.float_info.min / 2 == 0)")
    tab.run_cell(0)
    tab.open_tab("Settings")
    benchmark, flush = (page.locator(f'[data-setting="{key}"]') for key in ("cudnn.benchmark", "cpu.flush_denormal"))
    press(page, "Fastest…")
    expect(page.get_by_role("group", name="Fastest preset")).to_contain_text("cudnn.benchmark off → on")
    expect(benchmark).not_to_be_checked()
    press(page, "Apply")
    expect(benchmark).to_be_checked()
    press(page, "Export…")
    expect(page.locator(".gd-sheet pre")).to_contain_text("torch.set_float32_matmul_precision('high')")
    press(page, "Undo")
    expect(benchmark).not_to_be_checked()

    press(page, "Export…")
    expect(page.locator(".gd-sheet pre")).not_to_contain_text("denormal")
    page.get_by_role("searchbox", name="Search settings").fill("denormal")
    expect(benchmark).to_be_hidden()
    expect(page.get_by_text("The filter hides")).to_be_visible()
    flush.click()
    expect(page.locator(".gd-changed")).to_contain_text("Flush denormals")
    expect(page.locator(".gd-sheet pre")).to_contain_text("set_flush_denormal(True)")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert "set_flush_denormal(True)" in page.evaluate("navigator.clipboard.readText()")
    tab.run_cell(1)
    expect(page.get_by_text("flushed: True")).to_be_visible()


def test_the_system_tab_starts_cuda_on_request_and_copies_a_report(tab, lab):
    page = tab.page
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.open_notebook(lab, START, "os.environ['NCCL_LATER'] = '1'; print('set', 1)")
    tab.run_cell(0)
    tab.open_tab("System")
    expect(page.get_by_text("CUDA_LAUNCH_BLOCKING makes the host wait")).to_be_visible()
    expect(page.get_by_role("table", name="Environment")).to_contain_text("<img src=x")
    expect(page.locator('[data-fact="thread.grad_enabled"]')).to_contain_text("yes")
    expect(page.get_by_role("table", name="Peer access")).to_have_count(0)
    press(page, "Start CUDA")
    expect(page.get_by_role("table", name="Peer access")).to_contain_text("From cuda:1")
    tab.run_cell(1)
    expect(page.get_by_text("set 1")).to_be_visible()
    press(page, "Copy as Markdown")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "| `Has a context` | `no` | `no` |" in copied
    assert "NCCL_LATER" in copied
