// What memory is used for, such as parameters or activations: its words, its colours, and a bar of it.

import { make } from "../core/dom.js";
import { formatBytes } from "../core/format.js";
import { swatch } from "../core/components.js";

/** By key, as in `USES` of `model/oom.py` and `USE_COLORS` of `figures/palette.py`. */
export const USES = {
  parameters: { label: "parameters", fill: "var(--gd-allocated)" },
  gradients: { label: "gradients", fill: "var(--gd-power)" },
  state: { label: "optimizer state", fill: "var(--gd-reserved)" },
  activations: { label: "activations", fill: "var(--gd-busy)" },
  kv_cache: { label: "KV cache", fill: "var(--gd-collective)" },
  other: { label: "other", fill: "var(--gd-driver)" },
};

/** @typedef {{label: string, fill: string, size: number}} Piece */

/**
 * @param {Piece[]} pieces
 * @param {number} whole the bytes that the bar's full width stands for
 */
export function sizeBar(pieces, whole) {
  const spans = pieces.map(({ label, fill, size }) => {
    const span = make("span", { title: `${label}: ${formatBytes(size)}` });
    Object.assign(span.style, { width: `${(100 * size) / (whole || 1)}%`, background: fill });
    return span;
  });
  return make("div", { class: "gd-parts", "aria-hidden": "true" }, ...spans);
}

/** @param {Piece[]} pieces */
export const legend = (pieces) =>
  make(
    "div",
    { class: "gd-row gd-legend" },
    ...pieces.map(({ label, fill, size }) => make("span", {}, swatch(fill), `${label} ${formatBytes(size)}`)),
  );
