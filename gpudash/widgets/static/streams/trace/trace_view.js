// One trace: its verdict, its timeline and its tables. A row's name shows its place there.

import { choice, make, reveal } from "../../core/dom.js";
import { formatDuration, formatField, sentence } from "../../core/format.js";
import { figureCells, longTable } from "../../core/components.js";
import { kernelLanes } from "./kernel_lanes.js";
import { Viewport } from "./viewport.js";

/** @import {Assets, Result} from "../../core/types" */
/** @import {FetchStretch} from "./viewport.js" */
/** @import {TraceData} from "./types" */

/** Each with its list, what to say when that is empty, and its columns. */
const TABLES = /** @type {const} */ ({
  "Top kernels": [
    "kernels",
    "No kernel ran.",
    {
      Kernel: "name",
      Operator: "operator",
      Runs: "runs",
      Total: "total_seconds",
      Mean: "mean_seconds",
      Share: "kernel_time_share",
    },
  ],
  "Idle gaps": [
    "gaps",
    "The GPU was never idle.",
    { "The host was in": "host_activity", "Ended by": "ended_by", GPU: "device", Idle: "idle_seconds" },
  ],
  "Host waits": [
    "syncs",
    "The trace has no wait of the host for a GPU.",
    { Call: "call", Operator: "operator", Calls: "calls", Total: "total_seconds", Longest: "longest_seconds" },
  ],
  "Pageable copies": [
    "copies",
    "No copy is marked as pageable.",
    { Copy: "name", Operator: "operator", Copies: "copies", Size: "size_bytes", Total: "total_seconds" },
  ],
  "By stream": [
    "streams",
    "No stream had work.",
    {
      Stream: "stream",
      GPU: "device",
      Kernels: "kernels",
      Copies: "copies",
      Memsets: "memsets",
      Busy: "busy_seconds",
      Share: "busy_share",
    },
  ],
});
const FIGURES = {
  "Span of its work": "span_seconds",
  Busy: "busy_share",
  "Waiting for the host": "host_wait_share",
  Copying: "copy_seconds",
  "Copying under compute": "copy_overlap_share",
  Communication: "communication_seconds",
  "Communication under compute": "communication_overlap_share",
};

/**
 * @param {Result} row
 * @param {string} field
 */
const shown = (row, field) => (field.endsWith("_seconds") ? formatDuration(row[field]) : formatField(row, field));

/** @param {Result} gpu */
function summary(gpu) {
  /** @type {[string, string, string?][]} */
  const figures = Object.entries(FIGURES).map(([label, field]) => {
    const reason = gpu.missing?.[field];
    return [label, shown(gpu, field), reason && sentence(reason)];
  });
  const title = make("p", {}, make("b", {}, gpu.verdict), ` cuda:${gpu.device}${gpu.name ? `, ${gpu.name}` : ""}`);
  return make(
    "div",
    { class: "gd-stacked gd-verdict" },
    title,
    make("div", { class: "gd-figures" }, ...figureCells(figures)),
  );
}

/**
 * @param {keyof typeof TABLES} title
 * @param {Viewport} viewport
 * @param {HTMLElement} timeline
 */
function table(title, viewport, timeline) {
  const [list, ifEmpty, columns] = TABLES[title];
  const [rows, [first, ...rest]] = [viewport.trace[list], Object.values(columns)];
  /** @param {Result} row */
  const cellsOf = (row) => {
    const click = () => (viewport.reveal([1e9 * row.at, 1e9 * row.end_at]), reveal(timeline));
    const attributes = { type: "button", class: "gd-link", title: row.full_name ?? "Show it in the timeline", click };
    const head = "at" in row ? make("button", attributes, shown(row, first)) : shown(row, first);
    return [head, ...rest.map((field) => shown(row, field))];
  };
  const total = viewport.trace.totals[list];
  const cut = total > rows.length ? `The list has the first ${rows.length} of ${total.toLocaleString("en")}.` : null;
  return longTable(title, Object.keys(columns), rows, cellsOf, total ? cut : ifEmpty);
}

/**
 * @param {Assets} assets
 * @param {TraceData} trace
 * @param {() => void} redraw
 * @param {FetchStretch} [fetchStretch]
 */
export function traceView(assets, trace, redraw, fetchStretch) {
  const viewport = new Viewport(trace, redraw, fetchStretch);
  const lanes = kernelLanes(assets, viewport);
  const results = make("div", { class: "gd-results" });
  const fill = () =>
    results.replaceChildren(table(/** @type {keyof typeof TABLES} */ (tables.chosen), viewport, lanes.element));
  const tables = choice("Tables", Object.keys(TABLES), fill);
  fill();
  const notes = trace.notes.map((text) => make("p", { class: "gd-empty" }, text));
  const parts = [...notes, ...trace.gpus.map(summary), ...(trace.lanes.length ? [lanes.element] : [])];
  return {
    element: make("div", { class: "gd-stacked" }, ...parts, ...(trace.gpus.length ? [tables.element, results] : [])),
    draw: lanes.draw,
  };
}
