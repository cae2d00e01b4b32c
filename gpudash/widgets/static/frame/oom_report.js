// The parts of an OOM's report, as the banner shows them.

import { USES, legend, sizeBar } from "../memory/uses.js";
import { breakdownView } from "../memory/breakdown.js";
import { formatBytes } from "../core/format.js";
import { make } from "../core/dom.js";

/** @import {Result} from "../core/types" */

const STRIPES = "repeating-linear-gradient(135deg, var(--gd-trouble) 0 1.5px, transparent 1.5px 4px)";
const SWITCHES = { grad_mode: "grad mode", autocast: "autocast", checkpointing: "checkpointing" };

/**
 * Gives text with what stands between backticks as code.
 * @param {string} text
 */
export const withCode = (text) =>
  String(text)
    .split(/`([^`]+)`/)
    .map((piece, index) => (index % 2 ? make("code", {}, piece) : piece));

/**
 * Gives one bar of what filled the GPU and what did not fit, or nothing if the report does not say.
 * @param {Result} report
 */
export function whatFilledIt({ bytes_by_use, needed_bytes, available_bytes }) {
  if (!bytes_by_use) return [];
  const uses = Object.entries(USES).map(([key, use]) => ({ ...use, size: bytes_by_use[key] ?? 0 }));
  const more = needed_bytes - uses.reduce((sum, { size }) => sum + size, 0);
  const pieces = [...uses, { label: "still needed, at least", fill: STRIPES, size: more }].filter(
    ({ size }) => size > 0,
  );
  const whole = Math.max(needed_bytes, available_bytes);
  const [bar, limit] = [sizeBar(pieces, whole), make("i", { class: "gd-limit" })];
  limit.style.left = `${(100 * available_bytes) / whole}%`;
  bar.append(limit);
  const key = legend(pieces);
  key.append(
    make("span", {}, make("i", { class: "gd-limit" }), `all that it can have, ${formatBytes(available_bytes)}`),
  );
  return [make("div", { role: "group", "aria-label": "What filled the GPU" }, bar, key)];
}

/** @param {Result} pin */
function pinText({ address, size_bytes, segment_bytes, free_bytes, site, holder }) {
  const whose = [holder && `held by ${holder}`, site && `made at ${site}`].filter(Boolean).join("; ");
  const block = `The ${formatBytes(size_bytes)} block at 0x${address.toString(16)}${whose && ` (${whose})`}`;
  return `${block} keeps a segment of ${formatBytes(segment_bytes)} reserved, with ${formatBytes(free_bytes)} free.`;
}

/** @param {Result} report */
export function whereAndWhy({ line, place, cause, explanation, note }) {
  return [
    make("p", {}, place ?? ""),
    make("p", {}, ...(line ? ["Your line: ", make("code", {}, String(line))] : [])),
    make("p", {}, make("b", {}, `Cause: ${cause.replace("_", " ")}. `), ...withCode(explanation)),
    make("p", { class: "gd-notes" }, note ?? ""),
  ].filter((paragraph) => paragraph.textContent);
}

/** @param {Result} state */
function inForceText(state) {
  const known = Object.entries(SWITCHES).filter(([key]) => typeof state[key] === "boolean");
  return [
    ...known.map(([key, label]) => `${label} ${state[key] ? "on" : "off"}`),
    state.attention && `${state.attention} attention`,
    state.optimizer,
    state.graph_capture && "a CUDA graph capture",
    state.handling_exception && "an earlier exception being handled",
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {Result} report */
export function evidence({ holders, in_force, pins, largest_free_block_bytes: largest, breakdown }) {
  const names = (holders ?? []).map((/** @type {Result} */ each) => `${each.name} (${formatBytes(each.size_bytes)})`);
  const inForce = inForceText(in_force ?? {});
  const paragraphs = [
    names.length && `Largest holders: ${names.join(", ")}.`,
    inForce && `In force: ${inForce}.`,
    ...pins.map(pinText),
    largest && `The largest free block was ${formatBytes(largest)}.`,
  ];
  return [...paragraphs.filter(Boolean).map((text) => make("p", {}, text)), ...breakdownView(breakdown)];
}
