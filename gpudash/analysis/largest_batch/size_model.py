"""Predicts a step's memory at any size, and the largest size that fits, from a few runs in one history."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gpudash.analysis.allocator.replay import Replay, Scenario
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.allocator.workload import CallKind, Calls, Workload
from gpudash.analysis.largest_batch.scaling import Run, Scaling
from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.layout import DEFAULT_POOL
from gpudash.analysis.snapshot.tables import ABSENT
from gpudash.model.limits import UNLIMITED

Case = Literal["from now", "after a smaller step", "from the first step", "expandable"]
"""Where the steps begin. A first step at full size puts the optimizer's state into the step's large segments."""

MOST_SIZE = 1 << 40
_REPEATS = 5  # a step can fit once and fail later, when its blocks land in the segments that it left in the cache
_SEARCH_STEP, _NEARBY = 0.99, 0.975


def _as_one_loop(workload: Workload, runs: Sequence[Run]) -> Workload:
    """Leaves out what a training loop would not have: our emptying of the cache between runs, and caught OOMs."""
    calls, born = workload.calls, workload.history.allocations.born
    edges = born[[row for run in runs for row in (run.rows[0], run.rows[-1])]]
    is_between = np.searchsorted(edges, calls.moment) % 2 == 0
    is_dropped = (calls.call == CallKind.RETRY_OOM) | ((calls.call == CallKind.RELEASE_CACHE) & is_between)
    requests = workload.requests[np.arange(len(born))]
    return replace(workload, requests=requests, calls=calls[~is_dropped])


class _Period(NamedTuple):
    """The calls of one step in a loop. The subject of a call on a request is its place in the step."""

    calls: Calls
    is_inherited: Mask
    """Whether that request is the previous step's, as when a step begins by freeing the gradients."""


def _period(workload: Workload, before: Run, last: Run, previous: Ints) -> _Period:
    """Takes them from the last run. `previous` has, for each allocation of that, its match in the run before."""
    allocations, matched = workload.history.allocations, np.flatnonzero(previous != ABSENT)
    place, is_inherited = np.full(len(allocations), ABSENT), np.zeros(len(allocations), bool)
    place[last.rows] = np.arange(len(last.rows))
    place[previous[matched]], is_inherited[previous[matched]] = matched, True
    calls = workload.calls[workload.calls.moment > allocations.born[before.rows[-1]]]
    on_request = np.isin(calls.call, [CallKind.ALLOCATE, CallKind.FREE, CallKind.DEFER_FREE])
    subjects = np.where(on_request, calls.subject, 0)
    is_kept = np.where(on_request, place[subjects] != ABSENT, calls.call == CallKind.RELEASE_CACHE)
    calls = replace(calls, subject=np.where(on_request, place[subjects], calls.subject))[is_kept]
    # What has no match cannot be seen to be freed by the next step, and is taken to be.
    unmatched = np.flatnonzero(previous == ABSENT)
    frees = Calls(
        np.full(len(unmatched), workload.history.last_moment), np.full(len(unmatched), CallKind.FREE), unmatched
    )
    inherits = np.append(np.ones(len(unmatched), bool), (is_inherited[subjects] & on_request)[is_kept])
    return _Period(frees.followed_by(calls), inherits)


def _with_repeats(workload: Workload, last: Run, period: _Period) -> Workload:
    step, before = period.calls, last.rows
    on_request = step.call != CallKind.RELEASE_CACHE
    places = np.where(on_request, step.subject, 0)
    for _ in range(_REPEATS):
        own = len(workload.requests) + np.arange(len(last.rows))
        subjects = np.where(on_request, np.where(period.is_inherited, before[places], own[places]), step.subject)
        calls = workload.calls.followed_by(replace(step, subject=subjects))
        workload = replace(workload, calls=calls, requests=workload.requests.followed_by(workload.requests[last.rows]))
        before = own
    return workload


class SizeModel:
    """One GPU's memory as a function of the step's size.

    Args:
        runs: At least two, in order of size, all of which allocated on this GPU.
    """

    def __init__(self, history: DeviceHistory, runs: Sequence[Run]) -> None:
        self.device, self._history, self._scaling = history.device, history, Scaling(history, runs)
        before_first, before_last = (runs[0].moment_before(history), runs[-1].moment_before(history))
        self._replayer, self._first_moment, self._last = Replayer(history, before_last), before_last, runs[-1]
        from_first, from_last = (
            _as_one_loop(each.workload, runs) for each in (Replayer(history, before_first), self._replayer)
        )
        period = _period(from_first, runs[-2], runs[-1], self._scaling.rows_in_previous_run)
        emptying = Calls(*np.array([[history.last_moment], [CallKind.RELEASE_CACHE], [DEFAULT_POOL]]))
        starts: dict[Case, Workload] = {
            "from now": replace(_as_one_loop(Replayer(history, history.last_moment).workload, runs), calls=emptying),
            "after a smaller step": from_last,
            "from the first step": from_first,
        }
        self._workloads = {case: _with_repeats(each, runs[-1], period) for case, each in starts.items()}
        self._workloads["expandable"] = self._workloads["from the first step"]
        self.limits, self.options = self._replayer.limits, self._replayer.options
        self.can_expand = self._replayer.can_expand

    def available(self, total_bytes: int | None) -> int:
        """Gives what the allocator can have, on this GPU or on one of that size."""
        return self._replayer.scenario(self._replayer.options, total_bytes).available_at(self._history.last_moment)

    def _requested(self, sizes: Ints) -> Ints:
        return replace(self._history.allocations, size=sizes).curve(self._history.last_moment)[self._first_moment :]

    def peak(self, size: int) -> int:
        """Gives the most that tensors would take."""
        return int(self._requested(self._scaling.sizes_at(size)).max())

    def fixed(self, size: int) -> int:
        """Gives the part of that peak which is the same at any size."""
        sizes = self._scaling.sizes_at(size)
        alive = self._history.allocations.alive_at(self._first_moment + int(self._requested(sizes).argmax()))
        return int(sizes[alive & (sizes == self._scaling.sizes_at(2 * size))].sum())

    def kept_by_each_step(self, size: int) -> int:
        """Gives the bytes that the last run left allocated, where what the run before left is still there too."""
        previous, stays = (
            self._scaling.rows_in_previous_run,
            self._history.allocations.released > self._history.last_moment,
        )
        piles_up = (previous != ABSENT) & stays[previous] & stays[self._last.rows]
        return int(self._scaling.sizes_at(size)[self._last.rows[piles_up]].sum())

    def _fits(self, size: int, available: int, case: Case) -> bool:
        workload, own = self._workloads[case], self._replayer.options
        options = replace(own, expandable_segments=True) if case == "expandable" else own
        sizes, more = self._scaling.with_loops_as_recorded(size, options)
        if more.any():
            available -= int(self._requested(sizes + more).max() - self._requested(sizes).max())
        starts_afresh = options != own or int(workload.start.segments.size.sum()) > available
        allowed = available if own.memory_fraction < 1 else UNLIMITED
        scenario = Scenario(options, room=available, allowed=allowed, starts_afresh=starts_afresh)
        earlier = self._history.allocations.size if case == "from now" else sizes
        sizes = np.concatenate([earlier, np.tile(sizes[self._last.rows], _REPEATS)])
        return not Replay(workload, scenario, self._replayer.order, sizes).run().first_failure

    def upper_bound(self, available: int) -> int:
        """Gives the largest size whose tensors would fit, if the allocator left no gaps."""
        above = 1
        while self.peak(above) <= available:
            if (above := 2 * above) > MOST_SIZE:
                return MOST_SIZE
        return above // 2 + bisect.bisect_right(range(above // 2 + 1, above), available, key=self.peak)

    def largest(self, available: int, most: int, case: Case) -> int:
        """Gives the largest size, up to `most`, that a replay serves step after step. It can be 0."""
        served = list[int]()
        size = min(most, self.upper_bound(available))
        # Near the limit, one size can fit by luck between two that do not. So those just below must fit too.
        while size and (not served or size >= _NEARBY * served[0]):
            served = [*served, size] if self._fits(size, available, case) else []
            size = min(size - 1, int(_SEARCH_STEP * size))
        return served[0] if served else 0
