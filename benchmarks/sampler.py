"""What the sampler costs a training script. It needs no widget package, so it runs on any GPU machine."""

import statistics
import subprocess
import sys
import time

import torch

import gpudash
from benchmarks.training import core_shares, make_step, steps_per_second

ROUNDS = 8
ROUND_SECONDS = 2


def import_seconds(module):
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def speed_ratios(step):
    """Each watched round against the unwatched one just before it, which cancels slow drift."""
    for _ in range(ROUNDS):
        alone = steps_per_second(step, ROUND_SECONDS)
        gpudash.start()
        watched = steps_per_second(step, ROUND_SECONDS)
        gpudash.stop()
        yield watched / alone


def main():
    print(f"{torch.cuda.device_count()} x {torch.cuda.get_device_name(0)}, torch {torch.__version__}")
    ours, json = import_seconds("gpudash"), import_seconds("json")
    print(f"import gpudash: {ours * 1000:.1f} ms (budget 50), {ours / json:.1f} times `import json`")
    step = make_step()
    steps_per_second(step, 1)
    ratios = list(speed_ratios(step))
    print(f"training speed, watched / alone: {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})")
    gpudash.start()
    steps_per_second(step, 2)
    start = time.time()
    shares = core_shares(lambda: steps_per_second(step, 20))
    rate = sum(when >= start for when in gpudash.history(0).curves["allocated_bytes"].times) / (time.time() - start)
    print(f"allocator samples: {rate:.1f} a second (target 10)")
    print(f"sampler threads: {sum(shares.values()):.2%} of a core:", {name: f"{s:.2%}" for name, s in shares.items()})


if __name__ == "__main__":
    main()
