"""The memory and the time that the snapshots of 32 ranks take, against those of one."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.snapshots import entry, frames, freed, saved, segment, timed

MEASURE = """
import resource, sys, time, gpudash
start = time.perf_counter()
gpudash.load_ranks(sys.argv[1])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def measure(path):
    """A process's high-water mark starts at its parent's, so a shell goes in between."""
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", MEASURE, path]
    return map(float, subprocess.check_output(command).split())


def main():
    stacks = [frames(f"layer_{number}", "forward", "main") for number in range(200)]
    trace = [each for turn in range(100_000) for each in (entry("alloc", 0, 2, stacks[turn % 200]), *freed(0, 2))]
    with tempfile.TemporaryDirectory() as folder:
        first = saved(Path(folder, "rank0.pickle"), {"segments": [segment(0, -20)], "device_traces": [timed(trace)]})
        for rank in range(1, 32):
            Path(folder, f"rank{rank}.pickle").symlink_to(first)
        (one_time, one_size), (time, size) = measure(first), measure(folder)
    print(f"32 snapshots of {len(trace):,} entries: {time / one_time:.0f} times the time of one ({one_time:.1f} s),")
    print(f"  and {size / one_size:.2f} times its memory ({one_size:.0f} MiB)")


if __name__ == "__main__":
    main()
