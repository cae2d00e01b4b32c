"""Separates what the program asked of the allocator from what the allocator chose to do about it."""

import enum
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpudash.analysis.allocator.options import SMALL_SEGMENT, AllocatorOptions
from gpudash.analysis.allocator.room import Room, most_needed
from gpudash.analysis.packing import Ints
from gpudash.analysis.snapshot.device_history import DeviceHistory
from gpudash.analysis.snapshot.layout import DEFAULT_POOL, Layout, layout_at
from gpudash.analysis.snapshot.tables import ABSENT, Action, Columns


class CallKind(enum.IntEnum):
    """What the program did. The subject is a request's number, but for the last two, where it is a pool's."""

    ALLOCATE = 0
    FREE = enum.auto()
    DEFER_FREE = enum.auto()
    """The block has to wait for another stream. `FREE` follows."""
    RETRY_OOM = enum.auto()
    """A request that failed in the recorded run."""
    RELEASE_CACHE = enum.auto()
    DELETE_POOL = enum.auto()


@dataclass(frozen=True)
class Calls(Columns):
    """The program's calls as columns, in order."""

    moment: Ints
    call: Ints
    subject: Ints


@dataclass(frozen=True)
class Requests(Columns):
    """The requests as columns: the history's allocations in their order, and then its OOMs."""

    size: Ints
    stream: Ints
    pool: Ints
    stack: Ints


@dataclass(frozen=True)
class Workload:
    """A stretch of a history, in a form that can be replayed under any options."""

    history: DeviceHistory
    first_moment: int
    start: Layout
    requests: Requests
    calls: Calls
    had_retries: bool


class _CacheRelease(NamedTuple):
    """A run of entries in which the allocator gave memory back."""

    first: int
    last: int
    request: int | None
    """The entry of the request that forced it, or `None` if the program asked for it."""
    is_collection: bool
    """Whether the request had room, and only set off the collection of old blocks."""


def _releases(history: DeviceHistory, options: AllocatorOptions, room: Room, allowed: int) -> list[_CacheRelease]:
    """Finds each release of the cache. A trace does not say whether the program or a lack of memory caused it.

    It was forced if the next entries serve a request with the same stack, for which there was no room.
    """
    entries = history.entries
    is_release = np.isin(entries.action, [Action.SEGMENT_FREE, Action.SEGMENT_UNMAP])
    edges = np.flatnonzero(np.diff(is_release, prepend=False, append=False)).reshape(-1, 2)
    ends_a_call = np.flatnonzero(np.isin(entries.action, [Action.ALLOC, Action.OOM, Action.FREE_REQUESTED]))
    threshold = options.garbage_collection_threshold * allowed if options.collects else allowed
    following = np.append(ends_a_call, ABSENT)[np.searchsorted(ends_a_call, edges[:, 1])]
    found = []
    for (first, end), row in zip(edges.tolist(), following.tolist(), strict=True):
        is_retry = is_collection = False
        is_for_request = row != ABSENT and entries.action[row] != Action.FREE_REQUESTED
        if is_for_request and (entries.stack[first:end] == entries.stack[row]).all():
            held = int(history.reserved[first])
            needed = most_needed(options, int(options.rounded(entries.size[row : row + 1])[0]))
            is_retry = held + needed > min(int(room.by_moment[row + 1]), allowed)
            is_collection = not is_retry and held > threshold and entries.size[first:end].min() > SMALL_SEGMENT
        found.append(_CacheRelease(first, end - 1, row if is_retry or is_collection else None, is_collection))
    return found


def _pools_of(history: DeviceHistory, start: Layout) -> Ints:
    """Gives each allocation's pool. Only a newer torch puts it in the trace, so otherwise its segment has to tell."""
    allocations, extents = history.allocations, history.extents
    pools = np.append(ABSENT, history.entries.pool)[allocations.born]
    private = extents[(extents.pool != DEFAULT_POOL) & (extents.died > history.last_moment)]
    if len(private):
        private = private[np.argsort(private.address)]
        around = private[np.searchsorted(private.address, allocations.address, "right") - 1]
        offset = allocations.address - around.address
        is_inside = (offset >= 0) & (offset < around.size) & (around.born <= allocations.born)
        pools = np.where(is_inside, around.pool, pools)
    tiles = start.tiles[start.tiles.allocation != ABSENT]
    pools[tiles.allocation] = start.segments.pool[tiles.segment]
    return pools.clip(DEFAULT_POOL)


def _calls(call: CallKind, moment: Ints, subject: Ints) -> Calls:
    return Calls(moment, np.full(len(moment), call), subject)


def _release_calls(history: DeviceHistory, releases: list[_CacheRelease], pools: Ints) -> Calls:
    """A private pool's memory is released only once the pool has been deleted, so a release also tells of that.

    The deletion is put at the pool's last free, since a graph's outputs are usually deleted with it.
    """
    pools_by_moment, rows = defaultdict[int, set[int]](set), []
    for moment, pool in zip(history.extents.died.tolist(), history.extents.pool.tolist(), strict=True):
        pools_by_moment[moment].add(pool)
    last_frees = np.zeros(len(history.tables.pools), np.int64)
    np.maximum.at(last_frees, pools, history.allocations.died)
    after_previous = 0
    for first, last, request, _ in releases:
        for pool in sorted(set().union(*(pools_by_moment[row + 1] for row in range(first, last + 1)))):
            if pool != DEFAULT_POOL:
                rows.append((min(max(last_frees[pool], after_previous), first + 1), CallKind.DELETE_POOL, pool))
            if request is None:
                rows.append((first + 1, CallKind.RELEASE_CACHE, pool))
        after_previous = last + 2
    return Calls(*np.array(rows, np.int64).reshape(-1, 3).T)


def _completions(history: DeviceHistory, releases: list[_CacheRelease]) -> Ints:
    """Gives the moment at which each free would have completed, had no forced release waited for it."""
    allocations, action = history.allocations, history.entries.action
    moments = np.arange(history.last_moment + 2)
    for first, _, request, is_collection in releases:
        row = first
        while request is not None and not is_collection and row and action[row - 1] == Action.FREE_COMPLETED:
            row -= 1
            moments[row + 1] = request + 1
    return np.where(allocations.died > allocations.released + 1, moments[allocations.died], allocations.died)


def of_history(
    history: DeviceHistory, options: AllocatorOptions, room: Room, allowed: int, first_moment: int = 0
) -> Workload:
    """`options`, `room` and `allowed` are those that the history was recorded under."""
    allocations, entries = history.allocations, history.entries
    start, releases = layout_at(allocations, history.extents, first_moment), _releases(history, options, room, allowed)
    ooms, every = np.flatnonzero(entries.action == Action.OOM), np.arange(len(allocations))
    requests = Requests(allocations.size, allocations.stream, _pools_of(history, start), allocations.stack)
    failed = Requests(entries.size[ooms], entries.stream[ooms], entries.pool[ooms].clip(0), entries.stack[ooms])
    waits = (allocations.died > allocations.released + 1) & (allocations.died > first_moment)
    calls = (
        _calls(CallKind.ALLOCATE, allocations.born, every)
        .followed_by(_calls(CallKind.RETRY_OOM, ooms + 1, len(every) + np.arange(len(ooms))))
        .followed_by(_calls(CallKind.DEFER_FREE, allocations.released[waits].clip(first_moment + 1), every[waits]))
        .followed_by(_calls(CallKind.FREE, _completions(history, releases), every))
        .followed_by(_release_calls(history, releases, requests.pool))
    )
    calls = calls[(first_moment < calls.moment) & (calls.moment <= history.last_moment)]
    return Workload(
        history=history,
        first_moment=first_moment,
        start=start,
        requests=requests.followed_by(failed),
        calls=calls[np.argsort(calls.moment, kind="stable")],
        had_retries=len(ooms) > 0 or any(each.request is not None for each in releases),
    )
