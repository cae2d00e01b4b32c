"""A model of how torch's caching allocator places blocks, takes memory from the driver and gives it back.

Each segment has a rank, and an address is a rank followed by an offset, so blocks of two segments never touch. Of two
free blocks of one size, the lower rank is used first.
"""

from bisect import bisect_left, insort
from collections.abc import Collection
from dataclasses import dataclass, field

from gpudash.analysis.allocator.options import LARGEST_SMALL_BLOCK, SMALL_SEGMENT, AllocatorOptions
from gpudash.analysis.allocator.segment_order import RANK_BITS
from gpudash.analysis.snapshot.layout import DEFAULT_POOL
from gpudash.model.errors import UnavailableError
from gpudash.model.limits import UNLIMITED

OFFSET_BITS = 50
_ADDRESS_BITS = RANK_BITS + OFFSET_BITS
_ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1
_EXPANDABLE_RANGE = 1 << (OFFSET_BITS - 1)


@dataclass(slots=True, eq=False)
class BlockPool:
    """The free blocks that can serve one stream's small or large requests, in the default pool or a private one."""

    number: int
    is_small: bool
    free: list[int] = field(default_factory=list)
    """Each block's size followed by its address, in order. Whole numbers compare faster than pairs."""
    unmapped: list[int] = field(default_factory=list)
    """Where each unmapped stretch of its expandable segment starts, in order."""


class CachingAllocator:
    """The allocator of one GPU. Requests go by number, and their sizes are already rounded.

    Attributes:
        room: What the driver would let it reserve in all.
        allowed: What the memory fraction lets it reserve.

    Args:
        most_scanned: How many pools, blocks and holes it may look through in all. That keeps an odd history from
            taking a time that grows with the square of its length.
    """

    def __init__(
        self, options: AllocatorOptions, pools: Collection[BlockPool], allowed: int, most_scanned: int
    ) -> None:
        self.room, self.allowed = UNLIMITED, allowed
        self.reserved = self.peak_reserved = self.retries = 0
        self.live: dict[int, tuple[BlockPool, int, int]] = {}
        """The pool, address and size of each request's block."""
        self.pending: set[int] = set()
        """The requests that the program has freed, whose blocks wait for another stream."""
        self.releasable_pools = {DEFAULT_POOL}
        """A private pool joins these once its graph or `MemPool` is deleted."""
        self._options, self._pools = options, pools
        self._max_split, self._collects = options.max_split, options.collects
        self._is_expandable = options.expandable_segments
        self._free_size: dict[int, int] = {}
        self._free_start: dict[int, int] = {}
        """By the address at which the free block ends."""
        self._unmapped_size: dict[int, int] = {}
        self._fixed_segments: dict[int, int] = {}
        self._lookups, self._scans_left = 0, most_scanned
        self._freed_at_lookup: dict[int, int] = {}

    def allocate_cached(self, request: int, pool: BlockPool, size: int) -> bool:
        """Takes the smallest free block that is large enough, and gives whether there was one."""
        if self._collects and pool.number == DEFAULT_POOL and not pool.is_small:
            self._lookups += 1
        free = pool.free
        index = bisect_left(free, size << _ADDRESS_BITS)
        if index == len(free):
            return False
        if pool.unmapped:
            index = self._skip_growable(free, index)
        whole = free[index] >> _ADDRESS_BITS
        if whole >= self._max_split and (size < self._max_split or whole >= size + self._options.most_unsplit_waste):
            return False
        address = free.pop(index) & _ADDRESS_MASK
        del self._free_size[address], self._free_start[address + whole]
        self._occupy(request, pool, address, whole, size)
        return True

    def allocate_new(self, request: int, pool: BlockPool, size: int, rank: int) -> bool:
        """Asks the driver, and makes room as torch does if it refuses. `rank` is for a new segment."""
        if self._collects:
            self._collect_garbage()
        if self._grow(request, pool, size, rank):
            return True
        if self._release_oversized(pool, size) and self._grow(request, pool, size, rank):
            return True
        if pool.number != DEFAULT_POOL:  # the cache cannot be released during a graph capture
            return False
        self.empty_cache()
        self.retries += 1
        return self._grow(request, pool, size, rank)

    def free(self, request: int) -> None:
        """Does nothing for a request that failed, or that was pending when the cache was emptied."""
        if (block := self.live.pop(request, None)) is not None:
            self._merge_free(*block)

    def empty_cache(self) -> None:
        while self.pending:
            self.free(self.pending.pop())
        self.release_pools(self.releasable_pools)

    def release_pools(self, numbers: set[int]) -> None:
        for pool in self._pools_numbered(numbers):
            for address, size in self._free_blocks(pool, SMALL_SEGMENT):
                if self._is_whole_segment(address, size):
                    self._release_segment(pool, address)
                elif pages := self._whole_pages(pool, address, size):
                    self._unmap(pool, address, pages)

    def spare(self) -> int:
        """Gives what could still be reserved, once the cache had been released."""
        pools = self._pools_numbered(self.releasable_pools)
        releasable = sum(
            size if self._is_whole_segment(address, size) else len(self._whole_pages(pool, address, size))
            for pool in pools
            for address, size in self._free_blocks(pool, SMALL_SEGMENT)
        )
        return min(self.room, self.allowed) - self.reserved + releasable

    def restore(
        self, pool: BlockPool, address: int, size: int, blocks: list[tuple[int, int, int]], *, is_mapped: bool
    ) -> None:
        """Adds a segment that is there from the start, or a mapped stretch of one. Add those in order of address.

        Each block is a request, an offset and the least size that it can have.
        """
        if is_mapped:
            self._map(pool, self._unmapped_start(pool, address >> OFFSET_BITS), address, size)
        else:
            self._fixed_segments[address] = size
            self._reserve(size)
        ends = [*(offset for _, offset, _ in blocks), size]
        if ends[0]:
            self._merge_free(pool, address, ends[0])
        for (request, offset, least), end in zip(blocks, ends[1:], strict=True):
            self._occupy(request, pool, address + offset, end - offset, min(least, end - offset))

    def _count_scan(self, length: int) -> None:
        self._scans_left -= length
        if self._scans_left < 0:
            raise UnavailableError("The history has too many streams, pools or holes to be replayed in good time.")

    def _free_blocks(self, pool: BlockPool, least: int) -> list[tuple[int, int]]:
        """Gives the address and size of each free block of at least this size, smallest first."""
        keys = pool.free[bisect_left(pool.free, least << _ADDRESS_BITS) :]
        self._count_scan(1 + len(keys))
        return [(key & _ADDRESS_MASK, key >> _ADDRESS_BITS) for key in keys]

    def _pools_numbered(self, numbers: set[int]) -> list[BlockPool]:
        self._count_scan(len(self._pools))
        return [pool for pool in self._pools if pool.number in numbers]

    def _reserve(self, size: int) -> None:
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def _occupy(self, request: int, pool: BlockPool, address: int, whole: int, size: int) -> None:
        """Gives the start of a block to a request, and keeps the rest free if it is worth splitting off."""
        rest = whole - size
        if rest and (pool.is_small or self._is_expandable or (rest > LARGEST_SMALL_BLOCK and size < self._max_split)):
            start = address + size
            self._free_size[start], self._free_start[address + whole] = rest, start
            insort(pool.free, rest << _ADDRESS_BITS | start)
            whole = size
        self.live[request] = pool, address, whole

    def _remove_free(self, pool: BlockPool, address: int) -> int:
        size = self._free_size.pop(address)
        del self._free_start[address + size], pool.free[bisect_left(pool.free, size << _ADDRESS_BITS | address)]
        return size

    def _merge_free(self, pool: BlockPool, address: int, size: int) -> None:
        """Adds a free block, joined with its free neighbours."""
        if address + size in self._free_size:
            size += self._remove_free(pool, address + size)
        if address in self._free_start:
            address = self._free_start[address]
            size += self._remove_free(pool, address)
        self._free_size[address], self._free_start[address + size] = size, address
        insort(pool.free, size << _ADDRESS_BITS | address)
        if self._collects:
            self._freed_at_lookup[address] = self._lookups

    def _skip_growable(self, free: list[int], index: int) -> int:
        """Passes over a block that could grow into unmapped pages, if the next block is then the tighter fit."""

        def reach(key: int) -> int:
            size = key >> _ADDRESS_BITS
            return size + self._unmapped_size.get((key & _ADDRESS_MASK) + size, 0)

        while index + 1 < len(free) and reach(free[index + 1]) < reach(free[index]):
            self._count_scan(1)
            index += 1
        return index

    def _grow(self, request: int, pool: BlockPool, size: int, rank: int) -> bool:
        segment = self._options.segment_for(size)
        if self.reserved + segment > self.allowed:  # torch goes by this size even where it would map less
            return False
        if self._is_expandable:
            return self._expand(request, pool, size, rank)
        if self.reserved + segment > self.room:
            return False
        self._fixed_segments[rank << OFFSET_BITS] = segment
        self._reserve(segment)
        self._occupy(request, pool, rank << OFFSET_BITS, segment, size)
        return True

    def _unmapped_start(self, pool: BlockPool, rank: int) -> int:
        """Gives where the unmapped end of a pool's expandable segment starts. It makes the segment if there is none."""
        if not pool.unmapped:
            pool.unmapped.append(rank << OFFSET_BITS)
            self._unmapped_size[rank << OFFSET_BITS] = _EXPANDABLE_RANGE
        return pool.unmapped[-1]

    def _has_run(self, address: int, size: int) -> bool:
        """Gives whether that many bytes from an address are all free or unmapped."""
        end = address + size
        while address < end and (length := self._free_size.get(address) or self._unmapped_size.get(address)):
            self._count_scan(1)
            address += length
        return address >= end

    def _expand(self, request: int, pool: BlockPool, size: int, rank: int) -> bool:
        """Maps pages at the lowest place where they make a large enough block with what is free there."""
        self._unmapped_start(pool, rank)
        starts = (self._free_start.get(start, start) for start in pool.unmapped)
        if (address := next((start for start in starts if self._has_run(start, size)), None)) is None:
            return False
        page = self._options.page(is_small=pool.is_small)
        while (have := self._free_size.get(address, 0)) < size:
            start = address + have
            length = min(self._unmapped_size[start], -((have - size) // page) * page)
            if self.reserved + length > self.room:
                return False
            self._map(pool, start, start, length)
            self._merge_free(pool, start, length)
        self._occupy(request, pool, address, self._remove_free(pool, address), size)
        return True

    def _map(self, pool: BlockPool, stretch: int, address: int, size: int) -> None:
        """Takes a range out of the unmapped stretch that starts at `stretch`."""
        end, index = stretch + self._unmapped_size.pop(stretch), bisect_left(pool.unmapped, stretch)
        left = {start: stop - start for start, stop in ((stretch, address), (address + size, end)) if stop > start}
        pool.unmapped[index : index + 1] = left
        self._unmapped_size |= left
        self._reserve(size)

    def _is_whole_segment(self, address: int, size: int) -> bool:
        return self._fixed_segments.get(address) == size

    def _release_segment(self, pool: BlockPool, address: int) -> None:
        self.reserved -= self._fixed_segments.pop(address)
        self._remove_free(pool, address)

    def _whole_pages(self, pool: BlockPool, address: int, size: int) -> range:
        """Gives the addresses in a free block that could be unmapped."""
        base, page, end = (
            address >> OFFSET_BITS << OFFSET_BITS,
            self._options.page(is_small=pool.is_small),
            address + size,
        )
        if base in self._fixed_segments:
            return range(0)
        return range(address + (base - address) % page, end - (end - base) % page)

    def _unmap(self, pool: BlockPool, block: int, pages: range) -> None:
        address, size = pages.start, len(pages)
        self.reserved -= size
        for first, last in ((block, address), (pages.stop, block + self._remove_free(pool, block))):
            if first < last:
                self._merge_free(pool, first, last - first)
        index = bisect_left(pool.unmapped, address)
        if address + size in self._unmapped_size:
            size += self._unmapped_size.pop(pool.unmapped.pop(index))
        if index and (before := pool.unmapped[index - 1]) + self._unmapped_size[before] == address:
            self._unmapped_size[before] += size
        else:
            pool.unmapped.insert(index, address)
            self._unmapped_size[address] = size

    def _release_oversized(self, pool: BlockPool, size: int) -> bool:
        """Gives back one block above the split size that is large enough, or else several, the largest first."""
        wanted = max(size, self._max_split)
        blocks = [block for block in self._free_blocks(pool, self._max_split) if self._is_whole_segment(*block)]
        for address, length in [block for block in blocks if block[1] >= wanted][:1] or reversed(blocks):
            self._release_segment(pool, address)
            if (wanted := wanted - length) <= 0:
                return True
        return False

    def _collect_garbage(self) -> None:
        """While too much is reserved, gives back the large segments that have been free for longer than average."""
        threshold = int(self._options.garbage_collection_threshold * self.allowed)
        pools = [pool for pool in self._pools_numbered({DEFAULT_POOL}) if not pool.is_small]
        while self.reserved > threshold:
            idle = [
                (pool, *each) for pool in pools for each in self._free_blocks(pool, 0) if self._is_whole_segment(*each)
            ]
            if not idle:
                return
            total = sum(self._freed_at_lookup[address] for _, address, _ in idle)
            for pool, address, _ in idle:
                if self._freed_at_lookup[address] * len(idle) <= total:
                    self._release_segment(pool, address)
