// The block map at one moment, as `analysis/snapshot/layout.py` works it out.

import { aliveIn } from "./device_history.js";

/** @import {DeviceHistory} from "./device_history.js" */
/** @import {Figures, Group, Segment, Tile} from "./types" */

export const FREE = -1;
const DEFAULT_POOL = 0;

/**
 * Adjacent pieces of an expandable segment become one.
 * @param {DeviceHistory} history
 * @param {number} moment
 */
function segmentsAt({ data: { extents } }, moment) {
  /** @type {Segment[]} */
  const segments = [];
  for (const row of aliveIn(extents, [moment, moment]).sort((a, b) => extents.address[a] - extents.address[b])) {
    const [address, size, stream, page] = [extents.address, extents.size, extents.stream, extents.page].map(
      (c) => c[row],
    );
    const last = segments.at(-1);
    if (page && last?.page && last.address + last.size === address && last.stream === stream) last.size += size;
    else
      segments.push({
        address,
        size,
        stream,
        page,
        pool: extents.pool[row],
        isSmall: extents.is_small[row],
        tiles: [],
      });
  }
  return segments;
}

/**
 * @param {Segment} segment
 * @param {Tile[]} used
 * @returns {Tile[]}
 */
function gapsIn(segment, used) {
  const unit = segment.page || segment.size;
  return [...used, { address: segment.address + segment.size }].flatMap((next, index) => {
    const address = index ? used[index - 1].address + used[index - 1].size : segment.address;
    const [start, end] = [address - segment.address, next.address - segment.address];
    const whole = unit * Math.max(0, Math.floor(end / unit) - Math.ceil(start / unit));
    return end > start ? [{ address, size: end - start, row: FREE, isPending: false, whole }] : [];
  });
}

/**
 * @param {DeviceHistory} history
 * @param {Segment[]} segments
 * @param {number} moment
 */
function place({ allocations }, segments, moment) {
  const { address, size, slack, died, waits } = allocations;
  const rows = aliveIn(allocations, [moment, moment]).sort((a, b) => address[a] - address[b]);
  let at = -1;
  rows.forEach((row, index) => {
    while (segments[at + 1]?.address <= address[row]) at++;
    if (at < 0) return;
    const room =
      Math.min(segments[at].address + segments[at].size, address[rows[index + 1]] ?? Infinity) - address[row];
    const tile = { address: address[row], size: Math.min(size[row] + slack[row], room), row, whole: 0 };
    if (room > 0) segments[at].tiles.push({ ...tile, isPending: died[row] - waits[row] <= moment });
  });
}

/**
 * @param {Segment[]} segments
 * @returns {Figures}
 */
export function figuresOf(segments) {
  let [reserved, free, pending, largest, releasable, idlePrivate, stranded] = [0, 0, 0, 0, 0, 0, 0];
  for (const segment of segments) {
    reserved += segment.size;
    for (const { row, size, whole, isPending } of segment.tiles) {
      if (isPending) pending += size;
      if (row === FREE) [free, largest, stranded] = [free + size, Math.max(largest, size), stranded + size - whole];
    }
    const staying = segment.tiles.filter(({ row, isPending }) => row !== FREE && !isPending);
    const emptied = gapsIn(segment, staying).reduce((sum, { whole }) => sum + whole, 0);
    if (segment.pool === DEFAULT_POOL) releasable += emptied;
    else idlePrivate += emptied;
  }
  return {
    segments: segments.length,
    reserved_bytes: reserved,
    free_bytes: free,
    pending_free_bytes: pending,
    largest_free_block_bytes: largest,
    releasable_bytes: releasable,
    idle_private_bytes: idlePrivate,
    fragmentation_share: reserved ? stranded / reserved : 0,
  };
}

/**
 * @param {DeviceHistory} history
 * @param {number} moment
 * @returns {Group[]} by stream, pool and size class
 */
export function groupsAt(history, moment) {
  const segments = segmentsAt(history, moment);
  place(history, segments, moment);
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const segment of segments.sort((a, b) => a.stream - b.stream || a.pool - b.pool || a.isSmall - b.isSmall)) {
    const { stream, pool, isSmall, tiles } = segment;
    segment.tiles = tiles.concat(gapsIn(segment, tiles)).sort((a, b) => a.address - b.address);
    const key = `${stream} ${pool} ${isSmall}`;
    if (!groups.has(key)) groups.set(key, { stream, pool, isSmall, segments: [] });
    groups.get(key)?.segments.push(segment);
  }
  return [...groups.values()];
}
