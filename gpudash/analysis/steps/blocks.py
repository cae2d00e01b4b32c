"""Cuts a run of steps into blocks, whose scatter says how far their mean can be trusted.

Single steps would not do, since one that is slow is often followed by another.
"""

import itertools
import math
import statistics
from collections.abc import Sequence

FEWEST_STEPS = 16
LEAST_CHANGE = 0.02
_BLOCKS = 8
_WARM_UP_STEPS, _WARM_UP_RATIO = 2, 1.3
_BURST_RATIO = 1.5
_T_OF_THE_DIFFERENCE = 3.0  # Student's, for 99% with two sides of eight blocks

Blocks = Sequence[Sequence[int]]


def _without_warm_up(microseconds: Sequence[int]) -> list[int]:
    later = microseconds[_WARM_UP_STEPS:]
    limit = _WARM_UP_RATIO * statistics.median(later) if later else 0
    return list(itertools.dropwhile(lambda each: each > limit, later))


def cut(microseconds: Sequence[int]) -> Blocks:
    """Cuts the steps after the warm-up into blocks, or gives none if there are too few.

    Some loops go in bursts: the host runs ahead of the GPU or the loader, and one long step then pays for the short
    ones. Those are cut only after a long step.
    """
    if len(steps := _without_warm_up(microseconds)) < FEWEST_STEPS:
        return []
    limit = _BURST_RATIO * statistics.fmean(steps)
    long = [place for place, each in enumerate(steps) if each > limit]
    goes_in_bursts = 2 * sum(steps[place] for place in long) > sum(steps)
    cuts = [place + 1 for place in long] if goes_in_bursts else range(len(steps) + 1)
    if len(cuts) <= _BLOCKS:
        return []
    edges = [cuts[(len(cuts) - 1) * each // _BLOCKS] for each in range(_BLOCKS + 1)]
    return [steps[first:end] for first, end in itertools.pairwise(edges)]


def mean_seconds(blocks: Blocks) -> float:
    return sum(map(sum, blocks)) / sum(map(len, blocks)) / 1e6


def log_means(blocks: Blocks) -> list[float]:
    return [math.log(statistics.fmean(block)) for block in blocks]


def error_of_ratio(before: Blocks, after: Blocks) -> float:
    """Gives how far the logarithm of the ratio of two means may be off, at 99% confidence."""
    variance = statistics.variance(log_means(before)) + statistics.variance(log_means(after))
    return _T_OF_THE_DIFFERENCE * math.sqrt(variance / _BLOCKS)
