"""Sets of time, as disjoint intervals in order."""

from typing import NamedTuple

import numpy as np

from gpudash.analysis.packing import Ints


class Intervals(NamedTuple):
    """Stretches of time that do not overlap, in order."""

    start: Ints
    end: Ints
    first: Ints
    """The input row that began each."""

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())


def union(start: Ints, end: Ints) -> Intervals:
    order = np.argsort(start, kind="stable")
    begins, reach = start[order], np.maximum.accumulate(end[order])
    is_new = np.ones(len(order), bool)
    is_new[1:] = begins[1:] > reach[:-1]
    return Intervals(begins[is_new], reach[np.roll(is_new, -1)], order[is_new])


def overlap(first: Intervals, second: Intervals) -> int:
    both = union(np.concatenate([first.start, second.start]), np.concatenate([first.end, second.end]))
    return first.total + second.total - both.total
