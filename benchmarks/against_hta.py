"""Our figures for the traces given, beside HolisticTraceAnalysis's. The first argument is a Python that has it."""

import json
import math
import subprocess
import sys
from pathlib import Path

import gpudash


def main(python, *paths):
    for path in map(Path, paths):
        for gpu in gpudash.load_trace(path).gpus():
            times = gpu.span_seconds, gpu.span_seconds - gpu.busy_seconds, gpu.compute_seconds
            overlap = math.nan if gpu.communication_overlap_share is None else gpu.communication_overlap_share
            printed = subprocess.check_output([python, "-W", "ignore", "-m", "benchmarks.peers.hta", path], text=True)
            ours, theirs = [*(1e6 * each for each in times), 100 * overlap], json.loads(printed.splitlines()[-1])
            rows = zip(("span µs", "idle µs", "compute µs", "overlap %"), ours, theirs, strict=True)
            print(path.name, *(f"{name} {our:.2f} (HTA {their:.2f})" for name, our, their in rows), sep="\n  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
