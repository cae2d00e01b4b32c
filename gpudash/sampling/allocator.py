"""Samples one device's allocator, and catches from torch's counters what fell between two samples."""

import math
from collections import Counter
from typing import NamedTuple

from gpudash.backend.torch import memory
from gpudash.histories.store import HistoryStore
from gpudash.model.gpu import Device
from gpudash.model.updates import Mark

SLOT_SECONDS = 0.1
DEVICES_PER_SLOT = 2
"""More GPUs than that take turns."""

_LEVELS = ("allocated_bytes", "reserved_bytes")
_COUNTERS_SECONDS = 0.95


def period_seconds(device_count: int) -> float:
    """The mean time between two samples of one device."""
    return SLOT_SECONDS * max(1, math.ceil(device_count / DEVICES_PER_SLOT))


class AllocatorReading(NamedTuple):
    """The counters that steps need, as of one sample."""

    time: float = 0.0
    allocated_bytes: int = 0
    reserved_bytes: int = 0
    retry_count: int = 0


class AllocatorCollector:
    """Adds one GPU's allocator counters to the history."""

    def __init__(
        self, history: HistoryStore, device: Device, raised_ooms: Counter[int], *, counts_from_zero: bool
    ) -> None:
        """`counts_from_zero` says that watching began before CUDA did, so that every peak and OOM is news."""
        self._history = history
        self.device = device
        self.latest = AllocatorReading()
        self._has_worked = False
        self._sampled_at = self._published_at = history.clock()
        self._names = {level: f"{device.key}/{level}" for level in _LEVELS}
        self._peaks = dict.fromkeys(_LEVELS, 0) if counts_from_zero else {}
        self._raised_ooms, self._marked_ooms = raised_ooms, 0
        self._earlier_ooms = 0 if counts_from_zero else None

    def sample(self, now: float, *, in_full: bool = False) -> None:
        """The other counters are published once a second, or now if `in_full`.

        Torch's dict is dropped at once: freeing it at the next sample, with cold caches, costs more.
        """
        stats = memory.read_stats(self.device, has_worked=self._has_worked)
        if isinstance(stats, dict):
            self._add_levels(now, stats)
            allocated, reserved = (stats[level]["all"]["current"] for level in _LEVELS)
            self.latest = AllocatorReading(now, allocated, reserved, stats["num_alloc_retries"])
            in_full |= self._mark_ooms(now, stats["num_ooms"])
        elif self._has_worked:
            for name in self._names.values():
                self._history.add(name, now, None)
        self._has_worked, self._sampled_at = isinstance(stats, dict), now
        if in_full or now - self._published_at >= _COUNTERS_SECONDS:
            self._published_at = now
            self._publish(now, stats)

    def _add_levels(self, now: float, stats: memory.Stats) -> None:
        for level, name in self._names.items():
            counters = stats[level]["all"]
            current, peak = counters["current"], counters["peak"]
            # A peak that rose was reached since the last sample. One that fell was reset by the user, and then
            # it too was reached since. Its moment is unknown, so it goes halfway.
            if peak > current and peak != self._peaks.get(level, peak):
                self._history.add(name, round((self._sampled_at + now) / 2, 3), peak)
            self._peaks[level] = peak
            self._history.add(name, now, current)

    def _mark_ooms(self, now: float, counted: int) -> bool:
        """Marks the new OOMs that reached Python. Torch has `counted` also those that cuDNN caught itself."""
        raised = self._raised_ooms[self.device.index or 0]
        if self._earlier_ooms is None:
            self._earlier_ooms = counted - raised
        new, self._marked_ooms = raised - self._marked_ooms, raised
        if counted:
            self._history.put(f"ooms/{self.device.key}", self._earlier_ooms + raised)
        if new > 0:
            text = "Out of memory" + (f", {new} times" if new > 1 else "")
            self._history.mark(Mark(time=now, kind="oom", text=text, device_key=self.device.key))
        return new > 0

    def _publish(self, now: float, stats: memory.Stats | str) -> None:
        summary = memory.summarize(stats)
        self._history.put(f"memory/{self.device.key}", summary)
        if isinstance(stats, dict):
            self._history.add(f"{self.device.key}/peak_allocated_bytes", now, summary.peak_allocated_bytes)
