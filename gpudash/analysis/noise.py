"""Tells a real gap in time from noise. Each round's ratio is taken by itself, so drift in the machine cancels."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from gpudash.model.comparison import Verdict

_ERROR_RATE = 0.01
LEAST_ROUNDS = 8
"""With fewer, not even a gap in every round would be that sure."""


class Ratio(NamedTuple):
    """The median of several rounds' ratios, with its confidence interval."""

    median: float
    low: float
    high: float


def ratio(times: Sequence[float], baseline: Sequence[float]) -> Ratio:
    """Gives the median ratio of the times to the baseline's, with the sign test's interval, which assumes nothing about
    the distribution.
    """
    ratios = sorted(time / base for time, base in zip(times, baseline, strict=True))
    count = len(ratios)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    outside = max(0, sum(1 for _ in itertools.takewhile(lambda tail: 2 * tail <= _ERROR_RATE, tails)) - 1)
    return Ratio(statistics.median(ratios), ratios[outside], ratios[-1 - outside])


def verdict(measured: Ratio, control: Ratio) -> Verdict:
    """Says whether a measured ratio is faster, slower or within noise. `control` is the baseline against itself."""
    if measured.high < min(1, control.median):
        return "faster" if measured.median < control.low else "within noise"
    if measured.low > max(1, control.median):
        return "slower" if measured.median > control.high else "within noise"
    return "within noise"
