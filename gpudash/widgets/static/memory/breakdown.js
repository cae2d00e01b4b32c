// A GPU's memory as one bar and a table, in the parts of `analysis/breakdown.py`.

import { make } from "../core/dom.js";
import { formatField } from "../core/format.js";
import { hatched, swatch } from "../core/components.js";

/** @import {Result} from "../core/types" */

/** @type {Record<string, string>} */
const FILLS = {
  tensors: "var(--gd-allocated)",
  rounding: hatched("allocated"),
  "cached, releasable": "var(--gd-reserved)",
  "cached, pinned": hatched("reserved"),
  cached: "var(--gd-reserved)",
  "private pools": "var(--gd-power)",
  "outside the allocator": hatched("driver"),
  free: "var(--gd-line)",
};
// The name stays in the API and in recordings. To a CUDA user, though, "pinned" means page-locked host memory.
const labelOf = (/** @type {Result} */ { name }) => (name === "cached, pinned" ? "cached, fragmented" : String(name));
const fillOf = (/** @type {Result} */ { name }) => (Object.hasOwn(FILLS, name) ? FILLS[name] : "var(--gd-driver)");

/** @param {Result} breakdown */
export function breakdownView(breakdown) {
  /** @type {Result[]} */
  const parts = breakdown.parts;
  const pieces = parts.map((part) => {
    const piece = make("span", { title: `${labelOf(part)}: ${formatField(part, "size_bytes")}` });
    Object.assign(piece.style, { flex: `${Number(part.size_bytes) / 2 ** 20} 0 0`, background: fillOf(part) });
    return piece;
  });
  const rows = parts.map((part) => {
    const basis = part.basis === "derived" ? [make("span", { class: "gd-tag" }, "derived")] : [];
    const name = make("td", {}, swatch(fillOf(part)), labelOf(part), ...basis);
    return make(
      "tr",
      {},
      name,
      make("td", {}, formatField(part, "size_bytes")),
      make("td", { class: "gd-prose" }, String(part.note)),
    );
  });
  const [used, total] = ["used_bytes", "total_bytes"].map((field) => formatField(breakdown, field));
  const driver = breakdown.total_bytes === null ? "" : `The driver reports ${used} used of ${total}. `;
  return [
    make("div", { class: "gd-parts", role: "img", "aria-label": "The parts in the table, to scale" }, ...pieces),
    make("table", { "aria-label": "Breakdown", class: "gd-breakdown" }, make("tbody", {}, ...rows)),
    make("p", { class: "gd-notes" }, driver + (breakdown.note ?? "")),
  ];
}
