"""Works out how each allocation of a step grows with the step's size, from a few runs in one history."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudash.analysis.allocator.options import AllocatorOptions
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import ABSENT, Action

Floats = NDArray[np.float64]

_HIGHEST_POWER, _LEVELLING_POWER, _EXACT = 3, 0.9, 1e-6
_LOOP_RATIO, _LEAST_LOOP_DIFFERENCE = 1.25, 4
_LEAST_SPACING = 1.5
_MOST_ALIGNMENT_CELLS = 5_000_000


class Run(NamedTuple):
    """One call of the step."""

    size: int
    rows: Ints
    """Its allocations in the history."""

    def moment_before(self, history: DeviceHistory) -> int:
        """Gives the last moment before its first allocation, and before any segment that was made for that."""
        moment = int(history.allocations.born[self.rows[0]]) - 1
        while moment and history.entries.action[moment - 1] in (Action.SEGMENT_ALLOC, Action.SEGMENT_MAP):
            moment -= 1
        return moment


def _by_stack(history: DeviceHistory, run: Run) -> dict[int, Ints]:
    stacks = history.allocations.stack[run.rows]
    order = np.argsort(stacks, kind="stable")
    distinct, firsts = np.unique(stacks[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(run.rows[order], firsts)[1:], strict=True))


def _aligned(longer: Floats, shorter: Floats) -> Ints:
    """Gives each of the shorter sequence's places in the longer, so that most pairs differ by a whole power.

    The values are logarithms of bytes, scaled so that one power of the step's size is a difference of 1.
    """
    skips = len(longer) - len(shorter)
    powers = np.lib.stride_tricks.sliding_window_view(longer, skips + 1) - shorter[:, None]
    costs = np.abs(powers - powers.round().clip(0, _HIGHEST_POWER)).clip(max=0.5)
    for row in range(1, len(costs)):
        costs[row] += np.minimum.accumulate(costs[row - 1])
    places = np.empty(len(shorter), np.int64)
    for row in reversed(range(len(costs))):
        skips = int(costs[row, : skips + 1].argmin())
        places[row] = row + skips
    return places


class _Match(NamedTuple):
    """What a smaller run had in place of each allocation of the largest."""

    rows: Ints
    """`ABSENT` where it had nothing."""
    sizes: Floats
    """NaN where it had nothing. For a loop, it is what would give the loop's peak in that run."""


def _is_loop(sizes: Sequence[int], counts: Sequence[int]) -> bool:
    """Gives whether a line runs once for each item, so that its allocations get more and not larger.

    A kernel also allocates more at some sizes than at others, but by one jump.
    """
    if counts[-1] < max(_LOOP_RATIO * counts[-2], counts[-2] + _LEAST_LOOP_DIFFERENCE):
        return False
    if len(counts) == 2:
        return (counts[1] / counts[0]) ** 2 >= sizes[1] / sizes[0]
    earlier, later = np.diff(counts[-3:]) / np.diff(sizes[-3:])
    return bool(later / 2 <= earlier <= 2 * later)


def _match(history: DeviceHistory, largest: Run, smaller: Run, loops: set[int]) -> _Match:
    """Pairs allocations by their stack, and then by their order."""
    allocations, first = history.allocations, int(largest.rows[0])
    rows, sizes = np.full(len(largest.rows), ABSENT), np.full(len(largest.rows), np.nan)
    scaled, others = np.log(allocations.size.clip(1)) / np.log(largest.size / smaller.size), _by_stack(history, smaller)
    for stack, own in _by_stack(history, largest).items():
        if (theirs := others.get(stack)) is None:
            continue
        more = len(own) - len(theirs)
        if stack in loops or abs(more) * len(own) > _MOST_ALIGNMENT_CELLS:
            peak, their_peak = (allocations[each].curve(history.last_moment).max() for each in (own, theirs))
            sizes[own - first] = allocations.size[own] * (their_peak / max(1, peak))
        elif more > 0:
            rows[own[_aligned(scaled[own], scaled[theirs])] - first] = theirs
        else:
            rows[own - first] = theirs[_aligned(-scaled[theirs], -scaled[own])] if more else theirs
    return _Match(rows, np.where(rows == ABSENT, sizes, allocations.size[rows]))


def _loops(history: DeviceHistory, runs: Sequence[Run]) -> set[int]:
    """Gives their stacks."""
    stacks = history.allocations.stack
    counts = np.array([np.bincount(stacks[run.rows], minlength=stacks.max() + 1) for run in runs]).T
    changing = np.flatnonzero((counts[:, -2] > 0) & (counts[:, -1] > counts[:, -2])).tolist()
    return {stack for stack in changing if _is_loop([run.size for run in runs], counts[stack].tolist())}


def _segment_shares(sizes: Ints, options: AllocatorOptions) -> Floats:
    """Gives what each block takes of its segment when many like it are alive, as a multiple of its size."""
    blocks = options.rounded(sizes)
    segments = blocks if options.expandable_segments else np.array([*map(options.segment_for, blocks.tolist())])
    shares: Floats = segments / (segments // blocks) / sizes.clip(1)
    return shares


def _power(x1: int, y1: Floats, x2: int, y2: Floats) -> Floats:
    """Gives the power of the size at which the bytes grew from one run to another."""
    power: Floats = np.log(y2.clip(1e-9) / y1.clip(1e-9)) / np.log(x2 / x1)
    return power


class Scaling:
    """Predicts the bytes of each allocation of the runs, had they all been of another size.

    Most grow as a polynomial with whole coefficients, which three runs give exactly. One that is padded is taken to
    go on at the power that two runs show, and at least in proportion. One that has reached a cap stays there.

    Args:
        runs: At least two, in order of size. The last must have allocated.
    """

    def __init__(self, history: DeviceHistory, runs: Sequence[Run]) -> None:
        *smaller, self._largest = runs
        self._recorded = history.allocations.size
        loops = _loops(history, runs)
        self._matches = [_match(history, self._largest, run, loops) for run in smaller]
        self.rows_in_previous_run = self._matches[-1].rows
        self._loop_rows = self._largest.rows[np.isin(history.allocations.stack[self._largest.rows], list(loops))]
        self._bytes = self._recorded[self._largest.rows].astype(np.float64)
        # Between two sizes that are close, padding can pass for any rate of growth.
        far = [place for place, run in enumerate(smaller) if _LEAST_SPACING * run.size <= self._largest.size]
        second = far[-1] if far else len(smaller) - 1
        x3, y3, self._x2, y2 = self._largest.size, self._bytes, smaller[second].size, self._matches[second].sizes
        power = _power(self._x2, y2, x3, y3)
        # One that only the largest run made is a kernel's scratch space, or if it stays, a library's workspace.
        stays = history.allocations.died[self._largest.rows] > history.last_moment
        self._power = np.where(np.isnan(power), ~stays, power).clip(0, _HIGHEST_POWER)
        self._slope, self._bend = (y3 - y2) / (x3 - self._x2), np.full(len(y3), np.nan)
        if second:
            self._add_third_run(smaller[second - 1].size, self._matches[second - 1].sizes, y2, power)

    def _add_third_run(self, x1: int, y1: Floats, y2: Floats, power: Floats) -> None:
        earlier = _power(x1, y1, self._x2, y2)
        bend = (self._slope - (y2 - y1) / (self._x2 - x1)) / (self._largest.size - x1)
        is_quadratic = (np.abs(bend - bend.round()) < _EXACT) & (bend > -_EXACT) & (self._slope >= 0) & (power < 2.5)
        self._bend = np.where(is_quadratic, bend.round(), np.nan)
        # What follows no rule may be paired wrongly, so it is not let grow faster than what does.
        is_regular = is_quadratic | (np.abs(power - earlier) < _EXACT)
        self._power = self._power.clip(max=max(1, self._power[is_regular].max(initial=0)))
        has_levelled_off = (power < _LEVELLING_POWER) & ~(earlier <= power)
        self._power[has_levelled_off] = 0
        is_leaving_its_padding = (power > earlier + _EXACT) & ~is_regular
        self._power[is_leaving_its_padding] = self._power[is_leaving_its_padding].clip(1)

    def _predicted(self, size: int) -> Ints:
        x3 = self._largest.size
        polynomial = self._bytes + (size - x3) * (self._slope + self._bend * (size - self._x2))
        found: Floats = np.where(np.isnan(polynomial), self._bytes * (size / x3) ** self._power, polynomial)
        return found.round().clip(1).astype(np.int64)

    def sizes_at(self, size: int) -> Ints:
        """Gives the bytes of every allocation in the history. Those outside the runs stay as they were."""
        sizes, predicted = self._recorded.copy(), self._predicted(size)
        sizes[self._largest.rows] = predicted
        for rows, _ in self._matches:
            sizes[rows[rows != ABSENT]] = predicted[rows != ABSENT]
        return sizes

    def with_loops_as_recorded(self, size: int, options: AllocatorOptions) -> tuple[Ints, Ints]:
        """Gives the sizes to replay, and the room that each would take beyond that.

        A longer loop has more blocks and not larger ones, so its blocks are replayed as they were recorded.
        """
        sizes, more, rows = self.sizes_at(size), np.zeros_like(self._recorded), self._loop_rows
        if len(rows):
            more[rows] = (sizes[rows] - self._recorded[rows]) * _segment_shares(self._recorded[rows], options)
            sizes[rows] = self._recorded[rows]
        return sizes, more
