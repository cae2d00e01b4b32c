"""The launch-bound training loop that the benchmarks watch, and a meter for the threads that watch it."""

import collections
import statistics
import threading
import time
from unittest import mock

import torch

from gpudash.model import threads as ours

CPU_ROUNDS, CPU_SECONDS = 3, 10


def machine():
    return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name(0)}, torch {torch.__version__}"


def make_step(gpu_count=2):
    """Tiny kernels on every GPU, with a side stream on each, so that the host is the bottleneck."""
    replicas = []
    for index in range(min(gpu_count, torch.cuda.device_count())):
        model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(12))).cuda(index)
        replicas.append((index, model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.cuda.Stream(index)))

    def step():
        for index, model, optimizer, side_stream in replicas:
            with torch.cuda.stream(side_stream):
                batch = torch.randn(32, 64, device=index)
            torch.cuda.current_stream(index).wait_stream(side_stream)
            model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def steps_per_second(step, seconds):
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        count += 1
    return count / elapsed


def core_shares(work, prefixes=("gpudash",)):
    """The share of a core that the threads of each such name used while `work` ran, short-lived ones included."""
    seconds = collections.Counter()

    def counting(owner, method):
        run = getattr(owner, method)

        def run_and_count(thread):
            run(thread)
            if not getattr(thread, "_is_listed", False):  # a listed one is counted as `threading`'s
                seconds[thread.name] += time.thread_time() * thread.name.startswith(prefixes)

        return mock.patch.object(owner, method, run_and_count)

    def read():
        found = [each for each in (*threading.enumerate(), *ours.running()) if each.name.startswith(prefixes)]
        return {
            (each.name, each.ident): time.clock_gettime(time.pthread_getcpuclockid(each.ident))
            for each in found
            if each.ident
        }

    before, start = read(), time.perf_counter()
    with counting(threading.Thread, "run"), counting(ours.Thread, "_main"):
        work()
    elapsed = time.perf_counter() - start
    for (name, ident), used in read().items():
        seconds[name] += used - before.get((name, ident), 0)
    return {name: used / elapsed for name, used in seconds.items()}


def cpu_report(step, prefixes=("gpudash",)):
    rounds = [core_shares(lambda: steps_per_second(step, CPU_SECONDS), prefixes) for _ in range(CPU_ROUNDS)]
    totals = [sum(shares.values()) for shares in rounds]
    middle = rounds[totals.index(statistics.median_low(totals))]
    threads = ", ".join(f"{name} {share:.2%}" for name, share in middle.items() if share >= 0.00005)
    return f"{sum(middle.values()):.2%} of a core ({min(totals):.2%} to {max(totals):.2%}): {threads}"
