// The chosen stack, innermost first, with torch's and C++ frames folded.

import { button, make } from "../../core/dom.js";

/** @import {ExplorerSelection} from "./selection.js" */
/** @import {Frame} from "./types" */

/** As in `analysis/snapshot/sites.py`. */
const [USER, LIBRARY, NATIVE] = [0, 1, 4];

/** @param {Frame} frame */
function line([name, file, number, owner, label]) {
  if (owner === NATIVE) return make("li", {}, name);
  const where = make("small", {}, `${file}:${number}`);
  return make("li", {}, owner === USER ? make("b", {}, label) : label, where);
}

/**
 * @param {ExplorerSelection} selection
 * @param {() => void} close
 */
export function stackView({ snapshot, chosen }, close) {
  if (!chosen) return [];
  /** @type {Frame[][]} */
  const runs = [];
  for (const frame of snapshot.framesOf(chosen.stack)) {
    const run = runs.at(-1);
    if (run && frame[3] > LIBRARY && run[0][3] > LIBRARY) run.push(frame);
    else runs.push([frame]);
  }
  const items = runs.map((run) => {
    if (run[0][3] <= LIBRARY) return line(run[0]);
    const summary = make("summary", {}, `${run.length} frame${run.length > 1 ? "s" : ""} of torch, Python or C++`);
    return make(
      "li",
      {},
      make("details", runs.length === 1 ? { open: "" } : {}, summary, make("ol", {}, ...run.map(line))),
    );
  });
  const none = make("p", { class: "gd-notes" }, snapshot.labelOf(chosen.stack));
  const heading = make("div", { class: "gd-row" }, make("h3", {}, chosen.title), button("Close", close));
  return [heading, items.length ? make("ol", {}, ...items) : none];
}
