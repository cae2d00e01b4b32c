"""Works out from a trace when each allocation and segment began and ended.

A history often starts late or has wrapped, so it is anchored at its end: the blocks that the snapshot holds.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpudash.analysis.allocator.options import SMALL_SEGMENT, SMALLEST_BLOCK, USUAL_LARGE_SEGMENT
from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.snapshot.tables import ABSENT, NO_STACK, Action, Blocks, Columns, Entries, Segments, State
from gpudash.model.units import MIB

_MAX_PIECES = 20_000_000


class ContradictionError(Exception):
    """The trace cannot have led to the segments. The text is a clause."""


@dataclass(frozen=True)
class Lifetimes(Columns):
    """Ranges of memory as columns, with the moments at which each began and ended."""

    born: Ints
    """The first moment at which it exists, or 0 if it is older than the history."""
    died: Ints
    """The first at which it does not, or one past the last if the snapshot holds it."""
    address: Ints
    size: Ints
    stream: Ints

    def alive_at(self, moment: int) -> Mask:
        return (self.born <= moment) & (moment < self.died)

    def curve(self, last_moment: int) -> Ints:
        """The total size at each moment."""
        change = np.zeros(last_moment + 2, np.int64)
        np.add.at(change, self.born, self.size)
        np.subtract.at(change, self.died, self.size)
        return np.cumsum(change[:-1])


@dataclass(frozen=True)
class Allocations(Lifetimes):
    """The lifetimes of allocations. `size` is what was requested."""

    block_size: Ints
    """Exact if the snapshot holds the block. A trace lacks it, so otherwise it is the least that it can have been."""
    released: Ints
    """When the program freed it. It then waits for other streams until it has died."""
    stack: Ints


@dataclass(frozen=True)
class Extents(Lifetimes):
    """The lifetimes of whole segments, and of the pieces of expandable ones."""

    pool: Ints
    is_small: Ints
    page: Ints
    """0 unless it is expandable."""


class _Pairs(NamedTuple):
    """The entries that begin lifetimes, each with the entry that ends it."""

    opening: Ints
    """Rows of the events, or `ABSENT` for what began before them."""
    closing: Ints


def _pair(address: Ints, opens: Mask, noun: str) -> _Pairs:
    """Events are in order of time, and those at one address must take turns to open and to close it."""
    order = np.argsort(address, kind="stable")
    address, opens = address[order], opens[order]
    continues = np.append(False, address[1:] == address[:-1])[: len(address)]
    follows_opening = continues & np.roll(opens, 1)
    is_closed = np.roll(continues & ~opens, -1)
    if len(rows := np.flatnonzero(opens & ~is_closed)):
        raise ContradictionError(f"the {noun} at {address[rows[0]]:#x} is made, and then neither freed nor held")
    if len(rows := np.flatnonzero(~opens & continues & ~follows_opening)):
        raise ContradictionError(f"the {noun} at {address[rows[0]]:#x} is freed, and then freed again or still held")
    return _Pairs(np.where(follows_opening, np.roll(order, 1), ABSENT)[~opens], order[~opens])


def _rounded(size: Ints) -> Ints:
    return -(-size // SMALLEST_BLOCK) * SMALLEST_BLOCK


def allocations(entries: Entries, blocks: Blocks, streams: Ints) -> Allocations:
    """Works out each allocation's lifetime from the entries and the final blocks. `streams` has each block's stream."""
    action, is_live = entries.action, blocks.state != State.INACTIVE
    held, never = blocks[is_live], len(entries) + 1
    frees, requests = np.isin(action, [Action.FREE_COMPLETED, Action.FREE]), action == Action.FREE_REQUESTED
    is_pending = held.state == State.ACTIVE_PENDING_FREE
    if not frees.any():  # completions were skipped in recording, or none is due yet
        frees, pending = requests.copy(), np.flatnonzero(requests & np.isin(entries.address, held.address[is_pending]))
        frees[pending[::-1][np.unique(entries.address[pending[::-1]], return_index=True)[1]]] = False
    rows = np.flatnonzero((action == Action.ALLOC) | frees)

    def with_held(of_entries: Ints, of_held: Ints) -> Ints:
        return np.concatenate([of_entries[rows], of_held])

    address, size = with_held(entries.address, held.address), with_held(entries.size, held.requested)
    moment = np.concatenate([rows + 1, np.full(len(held), never)])
    opening, closing = _pair(address, np.append(~frees[rows], np.zeros(len(held), bool)), "allocation")
    is_traced, block_size = opening != ABSENT, with_held(_rounded(entries.size), held.size)[closing]
    if len(bad := np.flatnonzero(is_traced & (size[opening] != size[closing]) & (size[opening] != block_size))):
        raise ContradictionError(f"the allocation at {address[closing[bad[0]]]:#x} changes its size")
    # A free's own stack can be where it was freed, so only the allocation's or the held block's will do.
    stack = with_held(np.where(frees, NO_STACK, entries.stack), held.stack)
    found = Allocations(
        born=np.where(is_traced, moment[opening], 0),
        died=moment[closing],
        address=address[closing],
        size=size[closing],
        stream=with_held(entries.stream, streams[is_live])[closing],
        block_size=block_size,
        released=np.concatenate([rows + 1, np.where(is_pending, 0, never)])[closing],
        stack=np.where(is_traced & (stack[opening] != NO_STACK), stack[opening], stack[closing]),
    )
    found = _with_release_requests(found, entries.address[requests], np.flatnonzero(requests) + 1, never)
    return found[np.argsort(found.born, kind="stable")]


def _with_release_requests(found: Allocations, address: Ints, moment: Ints, never: int) -> Allocations:
    """Adds to each allocation the moment at which its free was requested.

    `found` is in order of address and then time, so a request belongs to the first there that dies after it.
    """
    if not len(found):
        return found
    addresses, rank = np.unique(found.address, return_inverse=True)
    wanted = np.searchsorted(addresses, address) * (never + 1) + moment
    row = np.searchsorted(rank * (never + 1) + found.died, wanted).clip(max=len(found) - 1)
    matches = (found.address[row] == address) & (found.born[row] < moment) & (moment <= found.died[row])
    released = found.released.copy()
    released[row[matches]] = moment[matches]
    return replace(found, released=released)


def _split(events: Extents) -> tuple[Extents, Ints]:
    """Cuts mapped ranges at each other's edges, so that pieces are mapped and unmapped whole. Also gives their rows."""
    is_mapped, end = events.page > 0, events.address + events.size
    edges = np.unique(np.concatenate([events.address[is_mapped], end[is_mapped], [0]]))
    first = np.searchsorted(edges, events.address)
    counts = np.where(is_mapped, np.searchsorted(edges, end) - first, 1)
    if counts.sum() > _MAX_PIECES:
        raise ContradictionError(f"no GPU has the {counts.sum():,} pieces that its expandable segments fall into")
    rows = np.repeat(np.arange(len(events)), counts)
    edge = (np.arange(len(rows)) + (first - np.cumsum(counts) + counts)[rows]) * is_mapped[rows]
    pieces, lower, upper = events[rows], edges[edge], edges[(edge + 1).clip(max=len(edges) - 1)]
    address = np.where(is_mapped[rows], lower, pieces.address)
    return replace(pieces, address=address, size=np.where(is_mapped[rows], upper - lower, pieces.size)), rows


def _large_page(settings: str, held: Segments) -> int:
    """The allocator's `large_segment_size_mb`. A snapshot tells it only if it was in the last settings string."""
    if named := re.search(r"large_segment_size_mb *: *([1-9]\d{0,5})", settings):
        return int(named[1]) * MIB
    sizes = held.size[(held.is_expandable > 0) & (held.is_small == 0)]
    divisor = int(np.gcd.reduce(sizes))  # 0 if there are none
    return divisor if divisor % USUAL_LARGE_SEGMENT and divisor > SMALL_SEGMENT else USUAL_LARGE_SEGMENT


def extents(entries: Entries, held: Segments, settings: str) -> Extents:
    large_page = _large_page(settings, held)
    rows = np.flatnonzero((entries.action >= Action.SEGMENT_ALLOC) & (entries.action <= Action.SEGMENT_UNMAP))
    traced = entries[rows]
    is_mapped = traced.action >= Action.SEGMENT_MAP
    is_small = np.where(is_mapped, traced.size % large_page > 0, traced.size == SMALL_SEGMENT)
    moment = np.concatenate([rows + 1, np.full(len(held), len(entries) + 1)])
    is_small = np.concatenate([is_small, held.is_small]).astype(np.int64)
    events = Extents(
        born=moment,
        died=moment,
        address=np.concatenate([traced.address, held.address]),
        size=np.concatenate([traced.size, held.size]),
        stream=np.concatenate([traced.stream, held.stream]),
        pool=np.concatenate([traced.pool.clip(0), held.pool]),
        is_small=is_small,
        page=np.where(is_small, SMALL_SEGMENT, large_page) * np.concatenate([is_mapped, held.is_expandable]),
    )
    opens = np.append(np.isin(traced.action, [Action.SEGMENT_ALLOC, Action.SEGMENT_MAP]), np.zeros(len(held), bool))
    pieces, origins = _split(events)
    opening, closing = _pair(pieces.address, opens[origins], "segment")
    if len(bad := np.flatnonzero((opening != ABSENT) & (pieces.size[opening] != pieces.size[closing]))):
        raise ContradictionError(f"the segment at {pieces.address[closing[bad[0]]]:#x} changes its size")
    return replace(pieces[closing], born=np.where(opening == ABSENT, 0, pieces.born[opening]))
