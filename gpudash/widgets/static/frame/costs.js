// Labels for what is slowing a process on gpudash's account.

import { make } from "../core/dom.js";

/** @import {Assets} from "../core/types" */

/**
 * @param {string[]} costs
 * @param {Assets} assets
 */
export function costTags(costs, { unviewedSeconds }) {
  const title = `This slows the process. If a page started it, it ends ${unviewedSeconds / 60} minutes after the last page closes.`;
  return costs.map((cost) => make("span", { class: "gd-tag gd-cost", title }, String(cost)));
}
