// Finds and describes what lies under the pointer, or comes next for the keyboard.

import { make } from "../../core/dom.js";
import { formatBytes, formatDuration } from "../../core/format.js";
import { eachBarIn } from "./paint.js";

/** @import {Range} from "../../core/types" */
/** @import {Stretch} from "./types" */

const LONGEST_NAME = 900;
const LANES_PER_NANOSECOND = 2 ** 14; // more than a trace can have

/**
 * @param {Stretch} stretch
 * @param {number} lane
 * @param {Range} range
 */
function rowsIn(stretch, lane, range) {
  /** @type {number[]} */
  const rows = [];
  eachBarIn(stretch, range, (row) => stretch.bars.lane[row] === lane && rows.push(row));
  return rows;
}

/**
 * @param {Stretch} stretch
 * @param {number} row
 * @param {string[]} kinds
 */
export function describeBar({ bars, names, shortNames }, row, kinds) {
  const [name, operator] = [names[bars.name[row]], names[bars.operator[row]]];
  const facts = [kinds[bars.kind[row]], formatDuration(bars.length[row] / 1e9)];
  if (bars.size[row] >= 0) facts.push(formatBytes(bars.size[row]));
  const short = shortNames[bars.name[row]];
  return [
    make("b", {}, short),
    make("p", {}, facts.join(", ") + (operator ? `, from ${operator}` : "")),
    ...(name === short
      ? []
      : [make("code", {}, name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name)]),
  ];
}

/**
 * @param {Stretch} stretch
 * @param {number} lane
 * @param {number} time
 * @param {number} slack how far off a pointer may be
 * @param {string[]} kinds
 */
export function describePlace(stretch, lane, time, slack, kinds) {
  const { start, length, count } = stretch.bars;
  const near = rowsIn(stretch, lane, [time - slack, time + slack]);
  const total = near.reduce((sum, row) => sum + count[row], 0);
  // The last, because a wait is painted over the operator that it is in.
  const under = near
    .filter((row) => count[row] === 1 && length[row] >= slack && start[row] <= time && time <= start[row] + length[row])
    .pop();
  if (under !== undefined || total === 1) return describeBar(stretch, under ?? near[0], kinds);
  return total ? [make("p", {}, `${total.toLocaleString("en")} short ones. Zoom in to tell them apart.`)] : [];
}

/**
 * The single bar that starts next after a place, or last before it. Those that start together go by their lanes.
 * @param {Stretch} stretch
 * @param {number} time
 * @param {number} fromLane
 * @param {1 | -1} direction
 */
export function neighbour({ bars: { start, count, lane } }, time, fromLane, direction) {
  let [found, distance] = [-1, Infinity];
  for (let row = 0; row < start.length; row++) {
    const ahead = direction * (start[row] - time + (lane[row] - fromLane) / LANES_PER_NANOSECOND);
    if (count[row] === 1 && ahead > 0 && ahead < distance) [found, distance] = [row, ahead];
  }
  return found;
}
