"""What an open dashboard costs during training, in real JupyterLab and Chromium."""

import json
import os
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser.servers import Tab, launch_chromium, start_lab
from tests.support import ROOT

SECONDS = 30
TRAIN = f"""
import json, pathlib
from benchmarks.training import core_shares, make_step, steps_per_second
step = make_step()
steps_per_second(step, 8)
pathlib.Path("started").touch()
shares = core_shares(lambda: steps_per_second(step, {SECONDS}), prefixes=("gpudash", "IOPub", "Shell channel"))
pathlib.Path("shares.json").write_text(json.dumps(shares))
"""
SHOW_A_FULL_DAY = """
import gpudash
from benchmarks.full_day import fill_history
gpudash.start()
fill_history()
gpudash.show()
"""
COUNT_REDRAWS = """() => {
    window.redraws = 0;
    document.querySelector("[data-chart=memory]").on("plotly_react", () => window.redraws++);
}"""


def first_display_bytes(tab, lab, *cells):
    tab.open_notebook(lab, *cells)
    tab.frames.clear()
    tab.run_cell(0)
    tab.trace("overview", "Utilization", "trace.x.length")
    return sum(map(len, tab.frames))


def wait_for(tab, path):
    while not path.exists():
        tab.page.wait_for_timeout(200)


def measure_training(tab, folder):
    tab.open_tab("Memory")
    tab.run_cell(1)
    wait_for(tab, folder / "started")
    tab.page.evaluate(COUNT_REDRAWS)
    tab.frames.clear()
    start = time.monotonic()
    wait_for(tab, folder / "shares.json")
    elapsed = time.monotonic() - start
    print(f"to the browser: {sum(map(len, tab.frames)) / elapsed / 1000:.2f} kB/s (budget 5)")
    print(f"redraws: {tab.page.evaluate('redraws') / elapsed:.1f} a second (at least 2)")
    shares = json.loads((folder / "shares.json").read_text())
    ours = sum(share for name, share in shares.items() if name.startswith("gpudash"))
    print(
        f"gpudash's threads: {ours:.2%} of a core (budget 1%); with the kernel's I/O threads {sum(shares.values()):.2%}"
    )
    print("  " + ", ".join(f"{name} {share:.2%}" for name, share in shares.items()))


def main():
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        browser, folder = launch_chromium(playwright), Path(name)
        with start_lab(folder, os.environ | {"PYTHONPATH": str(ROOT)}) as lab:
            tab = Tab(browser)
            size = first_display_bytes(tab, lab, "import gpudash\ngpudash.show()", TRAIN)
            print(f"first display: {size / 1e6:.2f} MB (budget 2.5)")
            measure_training(tab, folder)
            tab.context.close()
            size = first_display_bytes(Tab(browser), lab, SHOW_A_FULL_DAY)
            print(f"first display, with 24 hours of noisy history: {size / 1e6:.2f} MB (budget 2.5)")


if __name__ == "__main__":
    main()
