"""Works out the exact peak of a stretch of a trace, as torch's counters would have it after a reset.

A trace has what was requested. A block can be larger, by a rest that was not worth splitting off, so this follows where
the next block or the segment's end lies.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpudash.analysis.allocator.options import LARGEST_SMALL_BLOCK, AllocatorOptions

Raw = Mapping[str, Any]
"""A segment or an entry, as torch's snapshot has it."""


class Peaks(NamedTuple):
    """The most that was added to what was there at the start."""

    allocated: int
    requested: int


def since_last_allocations(entries: Sequence[Raw], count: int) -> Sequence[Raw] | None:
    """Gives the entries from the last `count` allocations on, with the frees before them, if all are still there."""
    rows = [row for row, entry in enumerate(entries) if entry["action"] == "alloc"]
    return entries[[-1, *rows][-count - 1] + 1 :] if count <= len(rows) else None


class _UsedBlocks:
    """The blocks that are in use, and the edges between them."""

    def __init__(self, segments: Sequence[Raw], options: AllocatorOptions) -> None:
        self._options = options
        blocks = [block for segment in segments for block in segment["blocks"] if block["state"] != "inactive"]
        self._allocated = {
            each["address"]: (each["size"], each["requested_size"])
            for each in blocks
            if each["state"] == "active_allocated"
        }
        self._occupied = {block["address"] for block in blocks}
        self._segment_ends = {each["address"]: each["address"] + each["total_size"] for each in segments}
        self._edges = sorted([*self._occupied, *self._segment_ends.values()])

    def _block_size(self, address: int, rounded: int) -> int:
        options, following = self._options, bisect_right(self._edges, address)
        if rounded <= LARGEST_SMALL_BLOCK or options.expandable_segments or following == len(self._edges):
            return rounded
        whole: int = self._edges[following] - address
        return whole if whole - rounded <= LARGEST_SMALL_BLOCK or rounded >= options.max_split else rounded

    def apply(self, entry: Raw, rounded: int) -> tuple[int, int]:
        """Gives the change in allocated and in requested bytes."""
        action, address = entry["action"], entry.get("addr", 0)
        if action == "alloc":
            self._allocated[address] = sizes = self._block_size(address, rounded), entry["size"]
            self._occupied.add(address)
            insort(self._edges, address)
            return sizes
        if action == "free_requested" and address in self._allocated:
            size, requested = self._allocated.pop(address)
            return -size, -requested
        if action == "free_completed" and address in self._occupied:
            self._occupied.remove(address)
            del self._edges[bisect_left(self._edges, address)]
        elif action == "segment_alloc":
            self._segment_ends[address] = address + entry["size"]
            insort(self._edges, self._segment_ends[address])
        elif action == "segment_free" and address in self._segment_ends:
            del self._edges[bisect_left(self._edges, self._segment_ends.pop(address))]
        return 0, 0


def of_entries(segments: Sequence[Raw], entries: Sequence[Raw], options: AllocatorOptions) -> Peaks:
    """`segments` are those at the start. An entry that they already show, such as an earlier free, changes nothing."""
    blocks = _UsedBlocks(segments, options)
    rounded = options.rounded(np.array([entry.get("size", 0) for entry in entries], np.int64)).tolist()
    changes = np.array([(0, 0), *map(blocks.apply, entries, rounded)], np.int64)
    return Peaks(*changes.cumsum(axis=0).max(axis=0).tolist())
