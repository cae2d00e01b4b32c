"""Works out the block map at one moment. `layout.js` in the page does the same."""

from dataclasses import dataclass, replace

import numpy as np

from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.snapshot.replay import Allocations, Extents
from gpudash.analysis.snapshot.tables import ABSENT, Columns

DEFAULT_POOL = 0


@dataclass(frozen=True)
class Tiles(Columns):
    """The blocks of a layout as columns, in order of address."""

    segment: Ints
    address: Ints
    size: Ints
    allocation: Ints
    """`ABSENT` for a free block."""


@dataclass(frozen=True)
class Layout:
    """The segments and blocks at one moment, with the free bytes of each segment."""

    segments: Extents
    tiles: Tiles
    free: Ints
    """By segment, as are the rest."""
    pending_free: Ints
    largest_free: Ints
    releasable: Ints
    idle_private: Ints
    """What would be releasable if its pool's graph or `MemPool` has been deleted, which a snapshot does not say."""
    stranded: Ints
    """Free, but not whole segments or pages."""


def pool_name(pool_id: tuple[int, int]) -> str:
    """Names a pool from its pair of ids.

    Torch numbers a graph's own pool in the first place, and one that the user made in the second.
    """
    graph, made = pool_id
    if graph:
        return f"CUDA graph pool {graph}"
    return f"private pool {made}" if made else "default pool"


def _joined(pieces: Extents) -> Extents:
    """Joins the adjacent pieces of each expandable segment into one."""
    pieces = pieces[np.argsort(pieces.address, kind="stable")]
    starts = np.ones(len(pieces), bool)
    touches = pieces.address[1:] == (pieces.address + pieces.size)[:-1]
    starts[1:] = ~(touches & (pieces.page[1:] > 0) & (pieces.page[:-1] > 0) & (np.diff(pieces.stream) == 0))
    if not len(pieces):
        return pieces
    first = np.flatnonzero(starts)
    # The first piece is the likeliest to be in the snapshot still, and so to know its pool and size class.
    return replace(pieces[first], size=np.add.reduceat(pieces.size, first))


def _gaps(segments: Extents, used: Tiles) -> Tiles:
    """Finds the free stretches between the used blocks.

    Within a segment, each end of a block is followed by a start; the segment's own edges stand in for both.
    """
    every = np.arange(len(segments))
    start = np.sort(np.concatenate([segments.address, used.address + used.size]))
    end = np.sort(np.concatenate([segments.address + segments.size, used.address]))
    segment = np.sort(np.concatenate([every, used.segment]))
    return Tiles(segment, start, end - start, np.full(len(start), ABSENT))[end > start]


def _whole(segments: Extents, gaps: Tiles) -> Ints:
    """Gives, for each segment, the bytes of these gaps that could go back to the driver: whole pages, or the whole
    segment.
    """
    unit = np.where(segments.page > 0, segments.page, segments.size)[gaps.segment]
    offset = gaps.address - segments.address[gaps.segment]
    units = ((offset + gaps.size) // unit + offset // -unit).clip(0)
    return np.bincount(gaps.segment, units * unit, len(segments)).astype(np.int64)


def _placed(segments: Extents, allocations: Allocations, chosen: Mask) -> Tiles:
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(allocations.address[rows], kind="stable")]
    address = allocations.address[rows]
    segment = np.searchsorted(segments.address, address, "right") - 1
    room = np.append(segments.address + segments.size, 0)[segment] - address
    room[:-1] = np.minimum(room[:-1], np.diff(address))
    # One can lie outside every segment if the recording skipped the segments' entries.
    return Tiles(segment, address, np.minimum(allocations.block_size[rows], room), rows)[room > 0]


def layout_at(allocations: Allocations, extents: Extents, moment: int) -> Layout:
    segments, alive = _joined(extents[extents.alive_at(moment)]), allocations.alive_at(moment)
    used = _placed(segments, allocations, alive)
    gaps = _gaps(segments, used)
    free = np.bincount(gaps.segment, gaps.size, len(segments)).astype(np.int64)
    largest = np.zeros(len(segments), np.int64)
    np.maximum.at(largest, gaps.segment, gaps.size)
    # Emptying the cache first waits for the streams that pending blocks wait for.
    is_pending = allocations.released[used.allocation] <= moment
    emptied = _whole(segments, _gaps(segments, used[~is_pending]))
    tiles = used.followed_by(gaps)
    return Layout(
        segments=segments,
        tiles=tiles[np.argsort(tiles.address, kind="stable")],
        free=free,
        pending_free=np.bincount(used.segment, used.size * is_pending, len(segments)).astype(np.int64),
        largest_free=largest,
        releasable=emptied * (segments.pool == DEFAULT_POOL),
        idle_private=emptied * (segments.pool != DEFAULT_POOL),
        stranded=free - _whole(segments, gaps),
    )
