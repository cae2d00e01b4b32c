"""Finds the call sites whose live bytes rise step after step."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.replay import Allocations

FEWEST_STEPS = 4
_MOST_SPANS = 10  # longer histories are judged by runs of steps, so that a leak on every tenth step counts too
_LEAST_RISING_SHARE = 0.75
_LEAST_COVERED_SHARE = 0.5
_MOST_UNEVENNESS = 0.35
_STEP_ANNOTATION = re.compile(r"ProfilerStep(?=#)|Optimizer\.step#.*")


class Steps(NamedTuple):
    edges: Ints
    """Moments."""
    basis: str


class Rise(NamedTuple):
    site: int
    growth: int
    per_step: int
    steps: int


def _groups(keys: Ints) -> Iterator[Ints]:
    """The rows of each key that could rise often enough, in their order."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    ends = np.append(starts[1:], len(keys))[: len(starts)]
    for start, end in zip(*(edge[ends - starts >= FEWEST_STEPS] for edge in (starts, ends)), strict=True):
        yield order[start:end]


def is_step(annotation: str) -> bool:
    return bool(_STEP_ANNOTATION.match(annotation))


def annotated_steps(names: Sequence[str], ends: Ints) -> Steps | None:
    """With several optimizers, the one that steps least often sets the pace."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if step := _STEP_ANNOTATION.match(name):
            rows.setdefault(step[0], []).append(row)
    found = [Steps(np.unique(ends[each]), f"marked by {name}") for name, each in rows.items()]
    return min((steps for steps in found if len(steps.edges) > FEWEST_STEPS), key=lambda s: len(s.edges), default=None)


def repeated_steps(allocations: Allocations, last_moment: int) -> Steps | None:
    """The slowest beat: the stack that allocates least often, among those that do so evenly through the history."""
    beats = []
    for rows in _groups(allocations.stack):
        born = allocations.born[rows]
        gaps = np.diff(born := born[born > 0])
        if len(gaps) >= FEWEST_STEPS and gaps.sum() >= _LEAST_COVERED_SHARE * last_moment:
            beats += [born] * bool(gaps.std() <= _MOST_UNEVENNESS * gaps.mean())
    return Steps(min(beats, key=len), "inferred from a stack that repeats") if beats else None


def _floors(allocations: Allocations, edges: Ints) -> Ints:
    """The least that was alive from each edge to the next."""
    moments = np.concatenate([allocations.born, allocations.died, edges])
    order = np.argsort(moments, kind="stable")
    level = np.cumsum(np.concatenate([allocations.size, -allocations.size, np.zeros_like(edges)])[order])
    return np.minimum.reduceat(level, np.flatnonzero(order >= 2 * len(allocations)))[:-1]


def rises(allocations: Allocations, sites: Ints, steps: Steps) -> list[Rise]:
    """A site counts if its floor never falls, mostly rises, and still rises at the end, as a full cache's does not."""
    count = len(steps.edges) - 1
    stride = max(1, count // _MOST_SPANS)
    edges, found = steps.edges[count % stride :: stride], []
    for rows in _groups(sites):
        changes = np.diff(_floors(allocations[rows], edges))
        if changes.min() >= 0 and changes[-1] > 0 and (changes > 0).mean() >= _LEAST_RISING_SHARE:
            growth, spanned = int(changes.sum()), stride * len(changes)
            found.append(Rise(int(sites[rows[0]]), growth, growth // spanned, spanned))
    return sorted(found, key=lambda rise: -rise.growth)
