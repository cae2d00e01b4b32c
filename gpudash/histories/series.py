"""One figure over time, in bounded memory: every recent sample, and buckets for the rest of a day."""

import bisect
import math
from array import array
from collections.abc import Sequence

from gpudash.model.packed_rows import Cells, cells_of
from gpudash.model.updates import DETAIL_SECONDS, TIERS

_TRIM_SLACK_SECONDS = 10  # trimming moves every row, so it is done in batches


class Table:
    """Rows in time order, stored by column. NaN stands for a value that could not be had."""

    def __init__(self, value_columns: int, kept_seconds: float) -> None:
        self.times = array("d")
        self.values = [array("d") for _ in range(value_columns)]
        self.revisions = array("q")
        self._kept_seconds = kept_seconds

    def append(self, revision: int, time: float, *values: float) -> None:
        self.times.append(time)
        self.revisions.append(revision)
        for column, value in zip(self.values, values, strict=True):
            column.append(value)

    def trim(self) -> None:
        if self.times and self.times[0] < self.times[-1] - self._kept_seconds - _TRIM_SLACK_SECONDS:
            count = bisect.bisect_left(self.times, self.times[-1] - self._kept_seconds)
            del self.revisions[:count]
            for column in (self.times, *self.values):
                del column[:count]

    def rows_after(self, revision: int) -> Cells:
        if not self.revisions or self.revisions[-1] <= revision:
            return []
        first = bisect.bisect_right(self.revisions, revision)
        return cells_of([column[first:] for column in (self.times, *self.values)])


def _known(values: Sequence[float]) -> Sequence[float]:
    return [value for value in values if not math.isnan(value)] if math.isnan(sum(values)) else values


class Series:
    """The samples and the buckets of one figure.

    Buckets keep their minimum and maximum, so no spike vanishes from a long view.
    """

    def __init__(self) -> None:
        self.samples = Table(1, DETAIL_SECONDS)
        self.buckets = {tier.bucket_seconds: Table(3, tier.kept_seconds) for tier in TIERS}
        self._next_fold = -math.inf

    def append(self, revision: int, time: float, value: float | None) -> None:
        samples = self.samples
        if samples.times and time < samples.times[-1]:
            return
        samples.times.append(time)
        samples.revisions.append(revision)
        samples.values[0].append(math.nan if value is None else value)
        if time >= self._next_fold:
            self._fold(revision, time)

    def add_buckets(self, revision: int, width: int, cells: Cells) -> None:
        """Takes buckets that were closed elsewhere, unless it has them already."""
        table = self.buckets[width]
        for at in range(0, len(cells), 4):
            start, *values = (math.nan if cell is None else cell for cell in cells[at : at + 4])
            if not table.times or start > table.times[-1]:
                table.append(revision, start, *values)
        table.trim()

    def _fold(self, revision: int, now: float) -> None:
        """Closes every bucket that ended by `now`, and only then drops old rows."""
        finer = self.samples
        for width, table in self.buckets.items():
            lows, highs, means = finer.values * 3 if finer is self.samples else finer.values
            first = bisect.bisect_left(finer.times, table.times[-1] + width) if table.times else 0
            while first < len(finer.times) and (start := finer.times[first] // width * width) + width <= now:
                end = bisect.bisect_left(finer.times, start + width, first)
                if known := _known(means[first:end]):
                    low, high = min(_known(lows[first:end])), max(_known(highs[first:end]))
                    table.append(revision, start, low, high, round(sum(known) / len(known), 3))
                else:
                    table.append(revision, start, math.nan, math.nan, math.nan)
                first = end
            finer = table
        for table in (self.samples, *self.buckets.values()):
            table.trim()
        width = TIERS[0].bucket_seconds
        self._next_fold = now // width * width + width
