"""What Stormlog and nvitop take from the same training loop, at their default rates."""

import importlib.metadata
import logging
import threading

import nvitop
from stormlog.tracker import MemoryTracker

from benchmarks.training import cpu_report, make_step, steps_per_second


def report(package, title, step):
    steps_per_second(step, 2)
    names = tuple(each.name for each in threading.enumerate() if each is not threading.main_thread())
    print(f"{package} {importlib.metadata.version(package)}, {title}: {cpu_report(step, names)}")


def main():
    logging.disable()  # nvitop logs a traceback for each NVML function that the simulator lacks
    step, tracker = make_step(), MemoryTracker(device=0)
    tracker.start_tracking()
    report("stormlog", "MemoryTracker on one GPU", step)
    tracker.stop_tracking()
    with nvitop.ResourceMetricCollector()(tag="train"):
        report("nvitop", "ResourceMetricCollector", step)


if __name__ == "__main__":
    main()
