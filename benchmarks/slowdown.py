"""How much slower a step runs while it is watched, from short rounds that take turns with gpudash frozen."""

import contextlib
import random
import threading
import time
from unittest import mock

from benchmarks.training import steps_per_second
from gpudash.analysis import noise
from gpudash.model.clock import sleep_until
from gpudash.notebook import sender
from gpudash.sampling import lifecycle, sampler

BLOCKS, PAIRS_PER_BLOCK, ROUND_SECONDS = 20, 80, 0.05


class FreezingClock:
    """It stands still while frozen, so that the work of that time is not made up for afterwards."""

    def __init__(self):
        self._thawed = threading.Lock()
        self._lost_seconds = 0.0

    def now(self):
        with self._thawed:
            return time.monotonic() - self._lost_seconds

    def sleep_until(self, moment, stop):
        return sleep_until(time.monotonic() + moment - self.now(), stop)

    @contextlib.contextmanager
    def frozen(self):
        with lifecycle.require()._sampling, self._thawed:
            start = time.monotonic()
            yield
            self._lost_seconds += time.monotonic() - start


def block_speeds(step, clock, luck):
    """Watched and alone. They are sums, since a median of short rounds would miss what runs once a second."""
    speeds = {True: 0.0, False: 0.0}
    for _ in range(PAIRS_PER_BLOCK):
        for is_watched in luck.sample([True, False], 2):
            with contextlib.nullcontext() if is_watched else clock.frozen():
                speeds[is_watched] += steps_per_second(step, ROUND_SECONDS)
    return speeds[True], speeds[False]


def slowdown_report(step):
    clock, luck = FreezingClock(), random.Random(0)
    with mock.patch.object(sampler, "clock", clock), mock.patch.object(sender, "clock", clock):
        watched, alone = zip(*(block_speeds(step, clock, luck) for _ in range(BLOCKS)), strict=True)
    median, low, high = (each - 1 for each in noise.ratio(alone, watched))
    return f"a step's time, watched against alone: {median:+.2%} (budget +1%), 99% interval {low:+.2%} to {high:+.2%}"
