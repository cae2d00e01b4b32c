"""Runs a workload through the model of the allocator."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpudash.analysis.allocator.caching_allocator import OFFSET_BITS, BlockPool, CachingAllocator
from gpudash.analysis.allocator.options import LARGEST_SMALL_BLOCK, AllocatorOptions
from gpudash.analysis.allocator.segment_order import SegmentOrder
from gpudash.analysis.allocator.workload import CallKind, Workload
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.layout import DEFAULT_POOL
from gpudash.analysis.snapshot.tables import ABSENT
from gpudash.model.limits import UNLIMITED

_ALLOCATE, _FREE = int(CallKind.ALLOCATE), int(CallKind.FREE)
_LEAST_SCANS, _SCANS_PER_CALL = 500_000, 40


@dataclass(frozen=True)
class Scenario:
    """The conditions of one replay."""

    options: AllocatorOptions
    room: Ints | int = UNLIMITED
    """What the driver would let the allocator reserve, at all times or by moment."""
    allowed: int = UNLIMITED
    """What the memory fraction would."""
    starts_afresh: bool = False
    """Whether what was alive at the start is placed anew in an empty allocator."""

    def room_at(self, moment: int) -> int:
        return self.room if isinstance(self.room, int) else int(self.room[moment])

    def available_at(self, moment: int) -> int:
        return min(self.room_at(moment), self.allowed)


class Shortage(NamedTuple):
    """A request that the model could not serve."""

    moment: int
    request: int


@dataclass
class ReplayOutcome:
    """What came of a replay. It ends at the first failure of a request that the recorded run was given."""

    moments: list[int] = field(default_factory=list)
    reserved: list[int] = field(default_factory=list)
    """The reserved bytes from each of those moments on."""
    peak_reserved: int = 0
    retries: int = 0
    first_failure: Shortage | None = None
    ended_at: int = UNLIMITED
    """The moment of the failure that ended it, if one did."""
    spare_at_ooms: dict[int, int] = field(default_factory=dict)
    """For each recorded OOM whose request was served, by moment, what could still have been reserved after it."""

    def reserved_at(self, moments: Ints) -> Ints:
        return np.array(self.reserved)[np.searchsorted(self.moments, moments, "right") - 1]


class Replay:
    """One replay of a workload. `sizes` can stand in for those of its requests."""

    def __init__(
        self, workload: Workload, scenario: Scenario, order: type[SegmentOrder], sizes: Ints | None = None
    ) -> None:
        self._workload, self._scenario, self._order = workload, scenario, order(workload.history)
        requests, self._outcome = workload.requests, ReplayOutcome()
        self._pools: dict[tuple[int, int, bool], BlockPool] = {}
        rounded = scenario.options.rounded(requests.size if sizes is None else sizes)
        keys = zip(
            requests.pool.tolist(), requests.stream.tolist(), (rounded <= LARGEST_SMALL_BLOCK).tolist(), strict=True
        )
        self._pool_of = [self._pools.get(key) or self._pool(key) for key in keys]
        self._size_of: list[int] = rounded.tolist()
        most_scanned = _LEAST_SCANS + _SCANS_PER_CALL * len(workload.calls)
        self.allocator = CachingAllocator(scenario.options, self._pools.values(), scenario.allowed, most_scanned)

    def _pool(self, key: tuple[int, int, bool]) -> BlockPool:
        if key not in self._pools:
            self._pools[key] = BlockPool(key[0], key[2])
        return self._pools[key]

    def _note(self, moment: int) -> None:
        self._outcome.moments.append(moment)
        self._outcome.reserved.append(self.allocator.reserved)

    def _restore_start(self) -> None:
        """Puts the segments and blocks where they were."""
        start, history = self._workload.start, self._workload.history
        tiles, extents = start.tiles[start.tiles.allocation != ABSENT], history.extents
        blocks = zip(*(each.tolist() for each in vars(tiles).values()), strict=True)
        by_segment = {segment: list(rows) for segment, rows in itertools.groupby(blocks, lambda row: row[0])}
        segments, bases = start.segments, dict[BlockPool, tuple[int, int]]()
        columns = (segments.address, segments.size, segments.pool, segments.stream, segments.is_small, segments.page)
        ranks = [self._order.of_existing(address) for address in segments.address[::-1].tolist()][::-1]
        for row, (address, size, number, stream, is_small, page) in enumerate(np.column_stack(columns).tolist()):
            pool, base, rank = self._pool((number, stream, bool(is_small))), address, ranks[row]
            if page and pool not in bases:  # its first pages may be mapped only later
                is_own = (extents.page == page) & (extents.stream == stream) & (extents.pool == number)
                bases[pool] = int(extents.address[is_own].min(initial=address)), rank
            if page:
                base, rank = bases[pool]
            own = [
                (each, at - address, max(least, self._size_of[each])) for _, at, least, each in by_segment.get(row, ())
            ]
            self.allocator.restore(pool, (rank << OFFSET_BITS) + address - base, size, own, is_mapped=page > 0)

    def _place_start_afresh(self) -> bool:
        """Allocates what was alive in the likeliest order: drivers hand out addresses from the top down."""
        start = self._workload.start
        tiles = start.tiles[start.tiles.allocation != ABSENT]
        by_age = np.where(start.segments.page[tiles.segment] > 0, 0, -tiles.segment)
        requests = tiles.allocation[np.argsort(by_age, kind="stable")].tolist()
        return all(self._allocate(request, self._workload.first_moment) for request in requests)

    def _allocate(self, request: int, moment: int) -> bool:
        pool, size = self._pool_of[request], self._size_of[request]
        return self.allocator.allocate_cached(request, pool, size) or self._allocate_new(request, moment)

    def _allocate_new(self, request: int, moment: int) -> bool:
        self.allocator.room, rank = self._scenario.room_at(moment), self._order.of_new(moment)
        is_served = self.allocator.allocate_new(request, self._pool_of[request], self._size_of[request], rank)
        self._note(moment)
        if not is_served:
            self._outcome.first_failure = self._outcome.first_failure or Shortage(moment, request)
        return is_served

    def _retry(self, request: int, moment: int) -> None:
        """Makes a request that failed in the recorded run. The program went on without the block, so it is freed."""
        if self._allocate(request, moment):
            self.allocator.room = self._scenario.room_at(moment)
            self._outcome.spare_at_ooms[moment] = self.allocator.spare()
            self.allocator.free(request)

    def _make_call(self, moment: int, call: int, subject: int) -> bool:
        """Gives whether the replay can go on."""
        match call:
            case CallKind.ALLOCATE:
                return self._allocate(subject, moment)
            case CallKind.FREE:
                self.allocator.free(subject)
            case CallKind.DEFER_FREE:
                self.allocator.pending.add(subject)
            case CallKind.RETRY_OOM:
                self._retry(subject, moment)
            case CallKind.DELETE_POOL:
                self.allocator.releasable_pools.add(subject)
            case CallKind.RELEASE_CACHE if subject == DEFAULT_POOL:
                self.allocator.empty_cache()
                self._note(moment)
            case CallKind.RELEASE_CACHE:
                self.allocator.release_pools({subject})
                self._note(moment)
        return True

    def _calls(self, count: int | None = None) -> Iterator[tuple[int, int, int]]:
        return zip(*(column[:count].tolist() for column in vars(self._workload.calls).values()), strict=True)

    def _make_all_calls(self) -> int:
        """Gives the moment at which the replay had to end, or `UNLIMITED`. The two common calls are made directly."""
        allocate_cached, free = self.allocator.allocate_cached, self.allocator.free
        pool_of, size_of = self._pool_of, self._size_of
        for moment, call, subject in self._calls():
            if call == _FREE:
                free(subject)
            elif call != _ALLOCATE:
                self._make_call(moment, call, subject)
            elif not (
                allocate_cached(subject, pool_of[subject], size_of[subject]) or self._allocate_new(subject, moment)
            ):
                return moment
        return UNLIMITED

    def _start(self) -> bool:
        if self._scenario.starts_afresh:
            return self._place_start_afresh()
        self._restore_start()
        return True

    def run(self) -> ReplayOutcome:
        outcome, has_started = self._outcome, self._start()
        self._note(self._workload.first_moment)
        outcome.ended_at = self._make_all_calls() if has_started else self._workload.first_moment
        outcome.peak_reserved, outcome.retries = self.allocator.peak_reserved, self.allocator.retries
        return outcome

    def addresses(self, count: int) -> dict[int, int]:
        """Makes only the first few calls, and gives where the model put each request."""
        placed = {}
        for moment, call, subject in self._calls(count if self._start() else 0):
            if not self._make_call(moment, call, subject):
                break
            if call == _ALLOCATE:
                placed[subject] = self.allocator.live[subject][1]
        return placed
