"""What the sampler costs a training script. It needs no widget package, so it runs on any GPU machine."""

import collections
import statistics
import subprocess
import sys
import time
from unittest import mock

import gpudash
from benchmarks.slowdown import slowdown_report
from benchmarks.training import core_shares, cpu_report, machine, make_step, steps_per_second
from gpudash.sampling import lifecycle


def import_seconds(module):
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def task_shares(step, seconds):
    """The share of a core that each of the sampler's tasks takes."""
    sampler, costs = lifecycle.require(), collections.Counter()
    run = sampler._run

    def timed(job, now):
        start = time.thread_time()
        run(job, now)
        costs[job.name] += (time.thread_time() - start) / seconds

    with mock.patch.object(sampler, "_run", timed):
        whole = core_shares(lambda: steps_per_second(step, seconds))["gpudash-sampler"]
    costs["waking"] = whole - costs.total()
    return costs


def profile(step):
    return ", ".join(f"{name} {share:.3%}" for name, share in task_shares(step, 20).most_common())


def main():
    print(machine())
    ours, json = import_seconds("gpudash"), import_seconds("json")
    print(f"import gpudash: {ours * 1000:.1f} ms (budget 50), {ours / json:.1f} times `import json`")
    step = make_step()
    gpudash.start()
    steps_per_second(step, 3)
    start = time.time()
    print(f"the sampler alone: {cpu_report(step)}")
    rate = sum(when >= start for when in gpudash.history(0).curves["allocated_bytes"].times) / (time.time() - start)
    print(f"allocator samples: {rate:.1f} a second (target 10)")
    print(f"its profile: {profile(step)}")
    if "--quick" not in sys.argv:  # this takes three minutes
        print(slowdown_report(step))


if __name__ == "__main__":
    main()
