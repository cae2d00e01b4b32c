// Reduces rows to what a chart of a given width can show.

import { indexAt } from "./store.js";

/** @import {Cell, Range, Row} from "./types" */

/**
 * The rows in a range, and one more on each side so that lines reach the edges.
 * @param {Row[]} rows
 * @param {Range} range
 */
const within = (rows, [start, end]) => rows.slice(Math.max(0, indexAt(rows, start) - 1), indexAt(rows, end) + 1);

/**
 * A line through the lowest and the highest value of each column, so that no spike is lost.
 * Columns are fixed in time, or the line would shimmer as it scrolls.
 * @param {Row[]} rows
 * @param {Range} range
 * @param {number} columnCount
 * @returns {[number, Cell][]} time and value
 */
export function thinLine(rows, range, columnCount) {
  const step = (range[1] - range[0]) / columnCount;
  /** @type {[number, Cell][]} */
  const points = [];
  let column = /** @type {{index: number, low: [number, number], high: [number, number]} | null} */ (null);
  const closeColumn = () => {
    if (column) {
      const { low, high } = column;
      points.push(...(low[1] === high[1] ? [low] : low[0] <= high[0] ? [low, high] : [high, low]));
    }
    column = null;
  };
  for (const { time, low, high } of within(rows, range)) {
    const index = Math.floor(time / step);
    if (low === null || high === null) {
      closeColumn();
      if (points.at(-1)?.[1] !== null) points.push([time, null]);
    } else if (column?.index === index) {
      if (low < column.low[1]) column.low = [time, low];
      if (high > column.high[1]) column.high = [time, high];
    } else {
      closeColumn();
      column = { index, low: [time, low], high: [time, high] };
    }
  }
  closeColumn();
  return points;
}

/**
 * The same line, dropping to zero on both sides of each gap.
 * @param {[number, Cell][]} points
 * @returns {[number, Cell][]}
 */
export function grounded(points) {
  return points.flatMap((point, index) => {
    if (point[1] !== null) return [point];
    const beside = [points[index - 1], points[index + 1]].filter(Boolean);
    return beside.map(([time]) => /** @type {[number, Cell]} */ ([time, 0]));
  });
}

/**
 * Equal columns that cover a range, as their edges.
 * @param {Range} range
 * @param {number} columnCount
 */
export function columnEdges([start, end], columnCount) {
  const step = (end - start) / columnCount;
  const first = Math.floor(start / step);
  return Array.from({ length: columnCount + 2 }, (_, index) => (first + index) * step);
}

/**
 * The time-weighted mean in each column. A sample covers the time since the row before it.
 * @param {Row[]} rows
 * @param {number[]} edges
 * @returns {Cell[]}
 */
export function thinLane(rows, edges) {
  const [step, last] = [edges[1] - edges[0], edges.length - 1];
  const [sums, weights] = [new Float64Array(last), new Float64Array(last)];
  within(rows, [edges[0], edges[last]]).forEach((row, index, shown) => {
    if (row.mean === null) return;
    const [from, to] = row.width ? [row.time, row.time + row.width] : [shown[index - 1]?.time ?? row.time, row.time];
    for (let at = Math.max(0, Math.floor((from - edges[0]) / step)); at < last && edges[at] < to; at++) {
      const overlap = Math.max(0, Math.min(to, edges[at + 1]) - Math.max(from, edges[at]));
      sums[at] += overlap * row.mean;
      weights[at] += overlap;
    }
  });
  return Array.from(sums, (sum, at) => (weights[at] > 0 ? sum / weights[at] : null));
}
