"""Works out how much of the time each stack sample stands for.

A sample needs the GIL. It gets that at once while torch or a sleep has let go of it, and up to 5 ms late in pure
Python, so counting samples would move time from Python code to the next call of torch. But each sample's position in
its step is exact, and so is the time of every step. So the steps are sorted into classes by their time, each class is
cut into slices by position, and the samples in a slice share that slice's time. That also leaves less to chance.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

_CLASS_RATIO = 1.5
_SAMPLES_PER_SLICE = 5
_MOST_SLICES = 100


def _class_of(duration: float, median: float) -> int:
    return round(math.log(duration / median, _CLASS_RATIO))


def _by_position(positions: Sequence[float]) -> list[float]:
    """Gives weights that add up to 1. A slice without a sample goes to the next one, where its late samples landed."""
    count = max(1, min(_MOST_SLICES, len(positions) // _SAMPLES_PER_SLICE))
    slices = [min(count - 1, int(position * count)) for position in positions]
    filled = sorted(set(slices))
    widths = {each: each - before for before, each in itertools.pairwise([filled[-1] - count, *filled])}
    sizes = dict.fromkeys(filled, 0)
    for each in slices:
        sizes[each] += 1
    return [widths[each] / count / sizes[each] for each in slices]


def of_samples(samples: Sequence[tuple[int, float]], durations: Sequence[int]) -> list[float]:
    """Gives weights that add up to 1.

    Each sample is the duration of its step and its position in it. `durations` has those of all steps, in rising order.
    """
    median, total = durations[len(durations) // 2], sum(durations)
    members = defaultdict(list)
    for place, (duration, _) in enumerate(samples):
        members[_class_of(duration, median)].append(place)
    classes = sorted(members)
    # Steps of a class that has no sample count with the nearest that has.
    borders = (median * _CLASS_RATIO ** ((low + high) / 2) for low, high in itertools.pairwise(classes))
    edges = [0, *(bisect.bisect(durations, border) for border in borders), len(durations)]
    weights = [0.0] * len(samples)
    for each, (first, end) in zip(classes, itertools.pairwise(edges), strict=True):
        share, places = sum(durations[first:end]) / total, members[each]
        for place, weight in zip(places, _by_position([samples[place][1] for place in places]), strict=True):
            weights[place] = share * weight
    return weights
