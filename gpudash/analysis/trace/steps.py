"""Finds a trace's steps, and the slow ones at its start that a verdict should leave out."""

import re
import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpudash.analysis.trace.tables import Kind, TraceTables

_STEP = re.compile(r"ProfilerStep#|Optimizer\.step#.*")
_SLOW_RATIO, _FEWEST_STEADY = 2.0, 2


class WarmUp(NamedTuple):
    """The first steps of a trace, each of which took over twice as long as the later ones usually did."""

    steps: int
    end: int
    """In nanoseconds from the trace's start."""
    steady_steps: int


class SteadySteps(NamedTuple):
    """The steps of a trace after its warm-up, and their start in nanoseconds from its own."""

    start: int
    steps: int


def _step_ends(tables: TraceTables, fewest: int) -> list[int]:
    """Goes by the profiler's own steps, or else by the optimizer that steps least often."""
    host, ends = tables.host, defaultdict[str, list[int]](list)
    for row in np.flatnonzero(host.kind == Kind.ANNOTATION):
        if step := _STEP.match(tables.names[host.name[row]]):
            ends[step[0]].append(int(host.end[row]))
    usable = {name: each for name, each in ends.items() if len(each) >= fewest}
    return sorted(usable.get("ProfilerStep#") or min(usable.values(), key=len, default=[]))


def warm_up(tables: TraceTables) -> WarmUp | None:
    if not (ends := _step_ends(tables, _FEWEST_STEADY + 1)):
        return None
    lengths = np.diff(ends, prepend=tables.host.start.min()).tolist()
    # The later half is the measure, since a warm-up can be most of a short trace.
    usual = statistics.median(lengths[-max(_FEWEST_STEADY, len(lengths) // 2) :])
    count = next(index for index, length in enumerate(lengths) if length <= _SLOW_RATIO * usual)
    return WarmUp(count, ends[count - 1], len(ends) - count) if 0 < count <= len(ends) - _FEWEST_STEADY else None


def steady(tables: TraceTables) -> SteadySteps | None:
    if warm := warm_up(tables):
        return SteadySteps(warm.end, warm.steady_steps)
    return SteadySteps(0, len(ends)) if (ends := _step_ends(tables, 1)) else None
