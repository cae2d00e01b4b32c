"""What Stormlog and nvitop take from the same training loop, at their default rates."""

import importlib.metadata
import statistics
import threading

import nvitop
from stormlog.tracker import MemoryTracker

from benchmarks.training import CPU_ROUNDS, CPU_SECONDS, core_shares, make_step, steps_per_second


def report(package, title, step):
    steps_per_second(step, 2)
    names = tuple(each.name for each in threading.enumerate() if each is not threading.main_thread())
    rounds = [sum(core_shares(lambda: steps_per_second(step, CPU_SECONDS), names).values()) for _ in range(CPU_ROUNDS)]
    spread = f"{statistics.median(rounds):.2%} of a core ({min(rounds):.2%} to {max(rounds):.2%})"
    print(f"{package} {importlib.metadata.version(package)}, {title}: {spread}")


def main():
    step, tracker = make_step(), MemoryTracker(device=0)
    tracker.start_tracking()
    report("stormlog", "MemoryTracker on one GPU", step)
    tracker.stop_tracking()
    with nvitop.ResourceMetricCollector()(tag="train"):
        report("nvitop", "ResourceMetricCollector", step)


if __name__ == "__main__":
    main()
