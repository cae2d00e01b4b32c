"""Decides which ranks stand out in one figure, whatever the figure is."""

import statistics
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def most_odd(count: int) -> int:
    """Gives how many of so many ranks can be the odd ones. More than a quarter are a kind of rank, and no fault."""
    return max(1, count // 4)


def odd_ones(values: Mapping[K, float], farthest: K, is_far: Callable[[K, float], bool]) -> tuple[list[K], float]:
    """Gives the ranks that stand out, and the usual value. There must be two ranks.

    `is_far` takes a rank and the usual value. Where too many are far from it, only the farthest is named.
    """
    usual = statistics.median(value for key, value in values.items() if key != farthest)
    if not is_far(farthest, usual):
        return [], usual
    found = [key for key in values if is_far(key, usual)]
    return (found if len(found) <= most_odd(len(values)) else [farthest]), usual
