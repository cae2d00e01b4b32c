"""Adds the series that charts draw of steps: their time, and the floor of their memory."""

import itertools
import math

from gpudash.histories.store import HistoryStore
from gpudash.model.steps import StepBatch, floor_of

_STRETCHES_PER_BATCH = 5
_LONGEST_STEP_WITH_A_FLOOR = 1_000_000  # in microseconds; a longer one has enough samples for a line of its own


class StepSeries:
    """Writes those series, under the key of the GPU that the loop uses."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._key, self._end_time = "", 0.0
        self._unbroken: set[str] = set()
        """The series whose line goes on at the next row."""

    def add(self, key: str, batch: StepBatch) -> None:
        """A fast loop has too many steps to draw, so each stretch of them gives only its extremes."""
        if key != self._key or abs(self._end_time - batch.start_time) > 0.01:
            self.break_off()
        self._key, lengths = key, batch.microseconds
        has_floor = max(lengths) <= _LONGEST_STEP_WITH_A_FLOOR
        if not has_floor:
            self._break_off("step_floor_bytes")
        ends, size = list(itertools.accumulate(lengths)), math.ceil(len(lengths) / _STRETCHES_PER_BATCH)
        for first in range(0, len(lengths), size):
            stretch = lengths[first : first + size]
            for place in sorted({first + stretch.index(pick(stretch)) for pick in (min, max)}):
                self._add("step_milliseconds", batch.start_time + ends[place] / 1e6, lengths[place] / 1000)
            if has_floor and (floor := floor_of(batch.allocated_bytes[first : first + size])) is not None:
                self._add("step_floor_bytes", batch.start_time + ends[first + len(stretch) - 1] / 1e6, floor)
        self._end_time = batch.end_time

    def _add(self, name: str, time: float, value: float) -> None:
        self._history.add(f"{self._key}/{name}", round(time, 3), value)
        self._unbroken.add(name)

    def _break_off(self, name: str) -> None:
        if name in self._unbroken:
            self._history.add(f"{self._key}/{name}", round(self._end_time, 3), None)
            self._unbroken.remove(name)

    def break_off(self) -> None:
        """Ends the lines, so that none is drawn to the next loop."""
        for name in list(self._unbroken):
            self._break_off(name)
