"""How long the interpreter takes to exit after a script's last line, alone and while it is watched."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
SCRIPT = """
import os, sys, time, gpudash, torch
{watch}
kept = torch.ones(8, device="cuda")
time.sleep(1.5)
os.environ["CUDASIM_NVML"] = {fault!r}
time.sleep(1.5)
print(time.time())
"""
WATCH = "gpudash.record(sys.argv[1], overwrite=True), gpudash.publish()"
CASES = {
    "alone": SCRIPT.format(watch="", fault=""),
    "published and recorded": SCRIPT.format(watch=WATCH, fault=""),
    "the same, with the simulator's NVML hung": SCRIPT.format(watch=WATCH, fault="hung"),
}


def seconds_to_exit(script, folder):
    last_line_at = float(subprocess.check_output([sys.executable, "-c", script, Path(folder, "run.gpudash")]))
    return time.time() - last_line_at


def main():
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[seconds_to_exit(script, folder) for script in CASES.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(CASES, medians, strict=True):
        print(f"exit, {name}: {median:.2f} s, {median / medians[0]:.2f} times as long as alone")


if __name__ == "__main__":
    main()
