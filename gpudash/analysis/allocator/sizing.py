"""Predicts a step's memory at any size, and the largest size that fits, from a few runs in one history."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gpudash.analysis.allocator.replay import Replay, Scenario
from gpudash.analysis.allocator.replayer import Replayer
from gpudash.analysis.allocator.scaling import Run, Scaling
from gpudash.analysis.allocator.workload import Call, Workload
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.tables import ABSENT

Case = Literal["as it is", "from the first step", "expandable"]
"""The first step makes the optimizer's state. At full size, those small blocks land in the step's large segments."""

MOST_SIZE = 1 << 40
_REPEATS = 4  # a step can fit once and fail later, when its blocks land in the segments that it left in the cache
_SEARCH_STEP, _NEARBY = 0.99, 0.975


def _as_one_loop(workload: Workload, runs: Sequence[Run]) -> Workload:
    """Leaves out what a training loop would not have: our emptying of the cache between runs, and caught OOMs."""
    calls, born = workload.calls, workload.history.allocations.born
    edges = born[[row for run in runs for row in (run.rows[0], run.rows[-1])]]
    is_between = np.searchsorted(edges, calls.moment) % 2 == 0
    is_dropped = (calls.call == Call.RETRY_OOM) | ((calls.call == Call.RELEASE_CACHE) & is_between)
    requests = workload.requests[np.arange(len(born))]
    return replace(workload, requests=requests, calls=calls[~is_dropped])


def _with_repeats(workload: Workload, last: Run, previous: Ints) -> Workload:
    """Adds more steps like the last run.

    Args:
        previous: For each allocation of that run, its match in the run before. Where the last run freed that, as it
            may free gradients, each repeat frees its own predecessor's.
    """
    place, is_inherited = np.full(len(workload.requests), ABSENT), np.zeros(len(workload.requests), bool)
    matched = np.flatnonzero(previous != ABSENT)
    place[last.rows], place[previous[matched]], is_inherited[previous[matched]] = (
        np.arange(len(last.rows)),
        matched,
        True,
    )
    step = workload.calls[workload.calls.moment >= workload.history.allocations.born[last.rows[0]]]
    step = step[step.call != Call.DELETE_POOL]
    of_request = step.call != Call.RELEASE_CACHE
    is_kept = ~of_request | (place[step.subject * of_request] != ABSENT)
    step, of_request, before = step[is_kept], of_request[is_kept], last.rows
    subjects = step.subject * of_request
    for _ in range(_REPEATS):
        own = len(workload.requests) + np.arange(len(last.rows))
        renumbered = np.where(is_inherited[subjects], before[place[subjects]], own[place[subjects]])
        calls = workload.calls.followed_by(replace(step, subject=np.where(of_request, renumbered, step.subject)))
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
        self._from_first, self._from_last = (
            _with_repeats(_as_one_loop(each.workload, runs), runs[-1], self._scaling.rows_in_previous_run)
            for each in (Replayer(history, before_first), self._replayer)
        )
        self.limits, self.can_expand = self._replayer.limits, self._replayer.can_expand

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

    def _fits(self, size: int, available: int, case: Case) -> bool:
        workload, own = self._from_last if case == "as it is" else self._from_first, self._replayer.options
        options = replace(own, expandable_segments=True) if case == "expandable" else own
        starts_afresh = options != own or int(workload.start.segments.size.sum()) > available
        scenario = Scenario(options, room=available, allowed=self.limits.allowed_bytes, starts_afresh=starts_afresh)
        sizes = self._scaling.blocks_at(size, options)
        sizes = np.concatenate([sizes, np.tile(sizes[self._last.rows], _REPEATS)])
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
