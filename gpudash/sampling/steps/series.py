"""Adds the series that charts draw of steps: their time, and the band in which their memory moves."""

import itertools

from gpudash.histories.store import HistoryStore
from gpudash.model.steps import StepBatch

_MOST_ROWS = 10  # for one batch
_BAND_SECONDS = 5.0
_LONGEST_STEP_IN_A_BAND = 1.0  # a longer one has enough samples for a line
_BAND = ("step_lowest_bytes", "step_highest_bytes", "step_floor_bytes")


class StepSeries:
    """Writes those series, under the key of the GPU that the loop uses."""

    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self._last: tuple[str, float] | None = None
        """The GPU and the end of the last batch, until its lines are broken off."""
        self._band_start: float | None = None

    def add(self, key: str, batch: StepBatch) -> None:
        if self._last and (self._last[0] != key or abs(self._last[1] - batch.start_time) > 0.01):
            self.break_off()
        self._add_times(key, batch)
        floor = min((each for each in batch.allocated_bytes if each is not None), default=None)
        if max(batch.microseconds) > 1e6 * _LONGEST_STEP_IN_A_BAND:
            self._end_band()
        elif floor is not None:
            self._add_band(key, batch, floor)
        self._last = (key, round(batch.end_time, 3))

    def _add_times(self, key: str, batch: StepBatch) -> None:
        """Of a fast loop only the shortest and the longest step of each stretch are drawn."""
        lengths, size = batch.microseconds, 2 * -(-len(batch.microseconds) // _MOST_ROWS)
        ends = list(itertools.accumulate(lengths))
        for first in range(0, len(lengths), size):
            stretch = lengths[first : first + size]
            for place in sorted({first + stretch.index(pick(stretch)) for pick in (min, max)}):
                time = round(batch.start_time + ends[place] / 1e6, 3)
                self._history.add(f"{key}/step_milliseconds", time, lengths[place] / 1000)

    def _add_band(self, key: str, batch: StepBatch, floor: int) -> None:
        """One second has too few samples to find a step's extremes, so each row takes in the last few."""
        times = [batch.start_time] * (self._band_start is None) + [batch.end_time]
        self._band_start = self._band_start or batch.start_time
        since = max(self._band_start, batch.end_time - _BAND_SECONDS)
        sampled = self._history.between(f"{key}/allocated_bytes", min(since, batch.start_time), batch.end_time)
        levels = [*sampled, *(each for each in batch.allocated_bytes if each is not None)]
        for time in times:
            for name, value in zip(_BAND, (min(levels), max(levels), floor), strict=True):
                self._history.add(f"{key}/{name}", round(time, 3), value)

    def _end_band(self) -> None:
        if self._last and self._band_start:
            for name in _BAND:
                self._history.add(f"{self._last[0]}/{name}", self._last[1], None)
        self._band_start = None

    def break_off(self) -> None:
        """Ends the lines, so that none is drawn to the next loop."""
        if self._last:
            self._end_band()
            self._history.add(f"{self._last[0]}/step_milliseconds", self._last[1], None)
            self._last = None
