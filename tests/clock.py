"""A clock that a test advances, in place of waiting. The sampler still runs on its own thread, a slot at a time."""

import ctypes
import math
import time

from gpudash.backend.python import worker
from gpudash.model import clock
from gpudash.sampling import lifecycle

_LONGEST_SLOT_SECONDS = 60
_NVML_SECONDS = 0.5


class SkippingClock:
    """Real time, plus all that has been skipped. The simulator's kernels keep the same time."""

    def __init__(self):
        self._skipped = self._stopped_at = 0.0
        self._sampler_wakes_at = -math.inf
        self._is_advancing = False
        self._overdue_reads = set()

    def install(self, monkeypatch):
        monkeypatch.setattr(clock, "now", self.now)
        monkeypatch.setattr(clock, "sleep_until", self.sleep_until)

    def now(self):
        return (self._stopped_at or time.monotonic()) + self._skipped

    def sleep_until(self, moment, stop):
        self._sampler_wakes_at = moment
        while not stop.acquire(timeout=max(0, min(moment - self.now(), 0.0005 if self._is_advancing else 0.02))):
            if self.now() >= moment:
                return True
        stop.release()
        return False

    def stop(self):
        """From now on only `advance` moves it, so that the machine's load decides nothing."""
        self._stopped_at = time.monotonic()
        self._skip(0)

    def advance(self, seconds):
        """Returns once the sampler has done all that fell due."""
        end, self._is_advancing = self.now() + seconds, True
        try:
            while (wakes_at := self._wait_for_sampler()) and self.now() < end:
                self._skip(max(0, min(wakes_at, end) - self.now()) + 1e-7)
        finally:
            self._is_advancing = False

    def _skip(self, seconds):
        self._skipped += seconds
        if tell_simulator := getattr(ctypes.CDLL(None), "cudasim_set_clock", None):
            tell_simulator(ctypes.c_double(self._skipped), ctypes.c_double(self._stopped_at))

    def _wait_for_sampler(self):
        """Gives the time at which it next wakes."""
        deadline = time.monotonic() + _LONGEST_SLOT_SECONDS
        while lifecycle.current() and self._sampler_wakes_at <= self.now():
            assert time.monotonic() < deadline, "the sampler is stuck"
            time.sleep(0.0002)
        for each in filter(None, (reference() for reference in worker._workers.keyrefs())):
            read = (each, each._requested_at)
            if read not in self._overdue_reads and not each._idle.wait(_NVML_SECONDS):
                self._overdue_reads.add(read)  # NVML hangs, and time goes on without it
        return self._sampler_wakes_at if lifecycle.current() else math.inf


skipping = SkippingClock()
advance = skipping.advance
