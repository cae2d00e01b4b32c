// While short steps run, the samples of allocated memory fall anywhere in a step, and a line through them is noise.
// So it is drawn as a band there, and the line follows the floor of the steps. `figures/band.py` does the same.

import { indexAt } from "./store.js";

/** @import {Cell, Range, Row} from "./types" */

const LONGEST_GAP_SECONDS = 6;
const COLUMN_SECONDS = 3;

/**
 * The stretches of time in which the steps have a floor.
 * @param {Row[]} floors
 */
function stretchesOf(floors) {
  /** @type {Range[]} */
  const stretches = [];
  floors.forEach(({ time, low }, index) => {
    const [before, last] = [floors[index - 1], stretches.at(-1)];
    if (low === null || !before || before.low === null || time - before.time > LONGEST_GAP_SECONDS) return;
    if (last?.[1] === before.time) last[1] = time;
    else stretches.push([before.time, time]);
  });
  return stretches;
}

/**
 * @param {Row[]} rows
 * @param {Range} range
 */
const inside = (rows, [start, end]) => rows.slice(indexAt(rows, start), indexAt(rows, end + 1e-4));

/**
 * The rows, with the floors in their place wherever there are any.
 * @param {Row[]} rows
 * @param {Row[]} floors
 */
export function withFloors(rows, floors) {
  const pieces = [];
  let next = 0;
  for (const stretch of stretchesOf(floors)) {
    const known = inside(floors, stretch).filter(({ low }) => low !== null);
    pieces.push(rows.slice(next, indexAt(rows, stretch[0])), known);
    next = indexAt(rows, stretch[1] + 1e-4);
  }
  return [...pieces, rows.slice(next)].flat();
}

/**
 * The outlines around all the rows that `withFloors` leaves out, so that no spike is lost. A gap ends each.
 * @param {Row[]} rows
 * @param {Row[]} floors
 * @param {Range} range
 * @param {number} columnCount
 * @returns {[number, Cell][]}
 */
export function bandOutlines(rows, floors, range, columnCount) {
  const width = Math.max(COLUMN_SECONDS, (range[1] - range[0]) / columnCount);
  return stretchesOf(floors).flatMap(([first, last]) => {
    const [tops, bottoms] = /** @type {[number, Cell][][]} */ ([[], []]);
    const until = Math.min(last, range[1]);
    for (let column = Math.floor(Math.max(first, range[0]) / width); column * width < until; column++) {
      const [start, end] = [Math.max(first, column * width), Math.min(last, (column + 1) * width)];
      // A column that is cut short has too few samples, so it borrows from its neighbour.
      const around = /** @type {Range} */ ([Math.max(first, end - width), Math.min(last, start + width)]);
      const known = [...inside(rows, around), ...inside(floors, around)].flatMap(({ low, high }) =>
        low === null || high === null ? [] : [low, high],
      );
      if (!known.length) continue;
      const [low, high] = [Math.min(...known), Math.max(...known)];
      tops.push([start, high], [end, high]);
      bottoms.push([start, low], [end, low]);
    }
    return tops.length ? [...tops, ...bottoms.reverse(), /** @type {[number, Cell]} */ ([last, null])] : [];
  });
}
