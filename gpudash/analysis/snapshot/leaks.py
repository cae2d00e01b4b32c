"""Finds the call sites whose live bytes rise step after step."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.replay import Allocations
from gpudash.analysis.snapshot.sites import ModelCall

FEWEST_STEPS = 4
_SPANS = (10, FEWEST_STEPS)  # steps are judged in so many runs, so that a leak on every tenth step counts too
_SPANS_FOR_BYTES_ALONE = 8
_FEWEST_STEPS_WITHOUT_FREES = 16
_MOST_USUAL_RISE = 2  # times the median
_MOST_BEATS_PER_STEP = 4
_LEAST_RISING_SHARE = 0.75
_LEAST_COVERED_SHARE = 0.5
_MOST_UNEVENNESS = 0.35
_STEP_ANNOTATION = re.compile(r"ProfilerStep(?=#)|Optimizer\.step#.*")


class Steps(NamedTuple):
    """The moments that divide a history into steps, and what they were found from."""

    edges: Ints
    """Moments."""
    basis: str


class Rise(NamedTuple):
    """How much one call site's live bytes grew over the steps."""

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
    """Finds the steps that the snapshot's annotations mark.

    With several optimizers, the one that steps least often sets the pace.
    """
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if step := _STEP_ANNOTATION.match(name):
            rows.setdefault(step[0], []).append(row)
    found = [Steps(np.unique(ends[each]), f"marked by {name}") for name, each in rows.items()]
    return min((steps for steps in found if len(steps.edges) > FEWEST_STEPS), key=lambda s: len(s.edges), default=None)


def _beat(born: Ints, length: int) -> Ints | None:
    """One line can allocate several times in a step, so every second, third and fourth time is tried too."""
    for every in range(1, _MOST_BEATS_PER_STEP + 1):
        gaps = np.diff(born[::every])
        if len(gaps) < FEWEST_STEPS or gaps.sum() < _LEAST_COVERED_SHARE * length:
            return None
        if gaps.std() <= _MOST_UNEVENNESS * gaps.mean():
            return born[::every]
    return None


def _beats_with_layers(later: Allocations, calls: Callable[[int], ModelCall | None], last: int) -> set[int]:
    """Gives the stacks that may repeat only because one pass goes through many layers of one kind.

    That is so unless the model is seen to be called many times: every part of it repeats, and either its `forward`
    goes from line to line, or one stack both keeps and frees, as a last layer does whose outputs are collected.
    """
    stacks, counts = np.unique(later.stack, return_counts=True)
    kept = Counter(later.stack[later.died > last].tolist())
    by_caller: dict[tuple[int, ...], dict[int, tuple[int, int]]] = defaultdict(dict)
    for stack, count in zip(stacks.tolist(), counts.tolist(), strict=True):
        if call := calls(stack):
            by_caller[call.caller][stack] = call.line, count
    found: set[int] = set()
    for own in by_caller.values():
        keepers = [stack for stack in own if kept[stack]]
        is_collected = len(keepers) == 1 and 2 * kept[keepers[0]] <= own[keepers[0]][1]
        has_lines = len({line for line, _ in own.values()}) > 1
        if min(count for _, count in own.values()) < FEWEST_STEPS or not (is_collected or has_lines or not keepers):
            found.update(own)
    return found


def repeated_steps(
    allocations: Allocations, calls: Callable[[int], ModelCall | None], first: int, last: int
) -> Steps | None:
    """The slowest beat: the stack that allocates least often, among those that do so evenly between two moments."""
    later = allocations[allocations.born > first]
    later = later[~np.isin(later.stack, list(_beats_with_layers(later, calls, last)))] if len(later) else later
    beats = [beat for rows in _groups(later.stack) if (beat := _beat(later.born[rows], last - first)) is not None]
    if not beats:
        return None
    beat = min(beats, key=len)
    # A step drops what it worked with. A few allocations that are all kept are a list being filled, not a loop.
    frees = int(((allocations.born >= beat[0]) & (allocations.died <= beat[-1])).sum())
    is_loop = frees >= FEWEST_STEPS or len(beat) >= _FEWEST_STEPS_WITHOUT_FREES
    return Steps(beat, "inferred from a stack that repeats") if is_loop else None


def _steady_rise(changes: Ints) -> float:
    """Gives the mean rise, leaving out any span in which something else was allocated once."""
    return float(changes[changes <= _MOST_USUAL_RISE * np.median(changes)].mean())


def _floor_changes(allocations: Allocations, weights: Ints, edges: Ints) -> Ints:
    """How the least that was alive changes from each span to the next."""
    moments = np.concatenate([allocations.born, allocations.died, edges])
    order = np.argsort(moments, kind="stable")
    level = np.cumsum(np.concatenate([weights, -weights, np.zeros_like(edges)])[order])
    return np.diff(np.minimum.reduceat(level, np.flatnonzero(order >= 2 * len(allocations)))[:-1])


def _keeps_rising(changes: Ints) -> bool:
    """Gives whether a figure never falls, mostly rises, and still rises at the end.

    A cache that has filled does not.
    """
    return bool(changes.min() >= 0 and changes[-1] > 0 and (changes > 0).mean() >= _LEAST_RISING_SHARE)


def _rise(site: int, allocations: Allocations, steps: Steps) -> Rise | None:
    count = len(steps.edges) - 1
    for stride in dict.fromkeys(max(1, count // spans) for spans in _SPANS):
        edges = steps.edges[count % stride :: stride]
        changes = _floor_changes(allocations, allocations.size, edges)
        # Batches of varying length can grow a few times in a row by chance. Their number does not.
        if _keeps_rising(changes) and (
            len(changes) >= _SPANS_FOR_BYTES_ALONE
            or _keeps_rising(_floor_changes(allocations, np.ones_like(allocations.size), edges))
        ):
            growth, spanned = int(changes.sum()), stride * len(changes)
            return Rise(site, growth, int(_steady_rise(changes) / stride), spanned)
    return None


def rises(allocations: Allocations, sites: Ints, loops: Sequence[Steps]) -> list[Rise]:
    found = []
    for rows in _groups(sites):
        in_loops = (_rise(int(sites[rows[0]]), allocations[rows], steps) for steps in loops)
        found += sorted(filter(None, in_loops), key=lambda rise: rise.growth)[-1:]
    return sorted(found, key=lambda rise: -rise.growth)
