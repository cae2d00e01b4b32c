"""What an open dashboard costs the training process and the browser."""

import sys
import time

from benchmarks.lab import notebook

VIEWS = ("Overview", "Graph", "Block map", "Settings", "Streams")
THREADS = ("gpudash", "IOPub", "Shell channel")  # the last two are the kernel's, and carry our messages
COUNT_REDRAWS = """() => {
    window.redraws = 0;
    const chart = document.querySelector("[data-chart=overview]");
    const observer = new MutationObserver(() => window.redraws++);
    observer.observe(chart.querySelector(".scatterlayer"), {attributeFilter: ["style"]});
}"""


def main():
    with notebook() as page:
        page.frames.clear()
        painted = page.show()
        size = sum(map(len, page.frames))
        page.execute("from benchmarks.training import *\nstep = make_step(8)\nsteps_per_second(step, 10)")
        print(page.execute("print(machine())"))
        print(f"first paint (budget 2 s): {painted}, with {size / 1e6:.2f} MB (budget 2.5)")

        def report(title):
            browser, kernel = page.browser_share(f"print(cpu_report(step, {THREADS}))")
            print(f"{title}: browser {browser:.1%} of a core; kernel {kernel}")

        page.execute("gpudash.notebook.sender._LONG_CELL_SECONDS = 0")  # the calls below stand for one long cell
        page.page.evaluate(COUNT_REDRAWS)
        page.frames.clear()
        start = time.monotonic()
        page.execute("steps_per_second(step, 10)")
        elapsed, size = time.monotonic() - start, sum(map(len, page.frames))
        print(f"{size / elapsed / 1000:.1f} kB/s, {page.page.evaluate('redraws') / elapsed:.1f} moves a second")
        if "--slowdown" in sys.argv:
            print(page.execute("from benchmarks.slowdown import slowdown_report\nprint(slowdown_report(step))"))
        for view in VIEWS:
            page.open_view(view)
            page.execute("steps_per_second(step, 2)")
            report(view)
        page.page.evaluate("document.querySelector('.gpudash').style.display = 'none'")
        page.execute("steps_per_second(step, 15)")  # until close sampling has lapsed
        report("hidden")
        page.execute("gpudash.stop()")
        print(f"stopped: browser {page.browser_share('steps_per_second(step, 20)')[0]:.1%} of a core")


if __name__ == "__main__":
    main()
