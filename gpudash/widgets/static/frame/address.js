// Keeps a served page's job, rank and tab in its address, as in `#job=4242&tab=memory`, so that a reload returns to them.

import { isServed } from "../core/host.js";

const fields = () => new URLSearchParams(isServed() ? location.hash.slice(1) : "");

/** @param {"job" | "run" | "rank" | "tab"} name */
export const recall = (name) => fields().get(name);

/**
 * @param {"job" | "run" | "rank" | "tab"} name
 * @param {string} value
 */
export function remember(name, value) {
  if (!isServed()) return;
  const changed = fields();
  changed.set(name, value);
  history.replaceState(history.state, "", `${location.pathname}${location.search}#${changed}`);
}
