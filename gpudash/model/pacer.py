"""The one rule for how often costly work, such as a snapshot of the allocator, may be done."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from gpudash.model import clock


class Pacer:
    """Spaces out the runs of one kind of work, so that they take about `share` of the time or less.

    Each run is followed by a wait of its cost divided by `share`, from `shortest_seconds` to `longest_seconds`. Up
    to `burst_seconds` of such waits can be put off, which lets several runs follow each other at once. `timer` measures
    the cost, by default as the CPU time of the calling thread.
    """

    def __init__(
        self,
        share: float,
        *,
        shortest_seconds: float = 0.0,
        longest_seconds: float = float("inf"),
        burst_seconds: float = 0.0,
        timer: Callable[[], float] = time.thread_time,
    ) -> None:
        self._share, self._shortest_seconds, self._burst_seconds = share, shortest_seconds, burst_seconds
        self._longest_seconds, self._timer = longest_seconds, timer
        self._waits_end = 0.0
        self.period_seconds = shortest_seconds
        """The wait that the last run caused."""

    @property
    def is_due(self) -> bool:
        return clock.now() >= self._waits_end - self._burst_seconds

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Counts the block as one run, whether or not it was due, and even if it fails."""
        started, module_count = self._timer(), len(sys.modules)
        try:
            yield
        finally:
            # A run that imported modules says nothing about what the next will cost.
            cost = self._timer() - started if len(sys.modules) == module_count else 0.0
            self.period_seconds = max(self._shortest_seconds, min(cost / self._share, self._longest_seconds))
            now = clock.now()
            self._waits_end = min(max(self._waits_end, now), now + self._burst_seconds) + self.period_seconds

    def make_due(self) -> None:
        self._waits_end = 0.0
