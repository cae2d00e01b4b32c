"""`python -m tests.on_gpu FOLDER` runs all that only a GPU can settle, within eight minutes, and keeps the results.

It needs torch, pytest, pytest-timeout and hypothesis, and no widget package.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT

DEADLINE_SECONDS = 470


def steps(folder):
    """Each name has its arguments for Python and the most seconds that it may take. The most telling come first."""
    return {
        "selftest": (["-m", "gpudash", "selftest", "--fill-memory"], 90),
        "demo": (["-m", "gpudash.demo", folder / "demo.gpudash"], 110),
        "tests": (["-m", "pytest", "tests/cuda", "-v", "-m", "not simulator", "-p", "no:cacheprovider"], 240),
        "sampler": (["-m", "benchmarks.sampler", "--quick"], 120),
    }


def run(arguments, log, seconds):
    with log.open("w") as output:
        child = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        return "failed" if child.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "demo.gpudash").unlink(missing_ok=True)
    deadline, lines = time.monotonic() + DEADLINE_SECONDS, []
    for name, (arguments, seconds) in steps(folder).items():
        started = time.monotonic()
        result = run(arguments, folder / f"{name}.txt", max(0, min(seconds, deadline - started)))
        lines.append(f"{name}: {result} after {time.monotonic() - started:.0f} s\n")
        print(lines[-1], end="", flush=True)
        (folder / "summary.txt").write_text("".join(lines))
    return not all(": passed" in line for line in lines)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()) if len(sys.argv) == 2 else __doc__)
