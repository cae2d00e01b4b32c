// Cells and marked regions: their labelled lines on a chart, and their table.

import { formatBytes, UNKNOWN } from "./format.js";
import { Table } from "./table.js";

/** @import {Store} from "./store.js" */
/** @import {Range, Result} from "./types" */

const PIXELS_PER_CHARACTER = 6.5;
const MOST_ROWS = 8;
const NO_LABEL = " "; // a point whose text was once empty never gets any from Plotly.react

/**
 * Oldest first. One that is running has no duration.
 * @param {Store} store
 * @param {Result} device
 * @returns {Result[]}
 */
export function spansOf(store, device) {
  const ended = store.marks.filter((mark) => "start_time" in mark && (mark.device_key ?? device.key) === device.key);
  const running = (store.parts.get("open_spans") ?? []).map((/** @type {Result} */ span) => ({
    ...span,
    time: store.now,
  }));
  return [...ended, ...running];
}

/**
 * A line for each, with as much of its label as fits.
 * @param {Result[]} spans
 * @param {Range} range
 * @param {number} width
 */
export function spanLines(spans, [from, to], width) {
  const shown = spans.filter((span) => span.time >= from && span.start_time <= to).slice(-width / 2);
  return shown.flatMap(({ start_time, time, text }) => {
    const [start, end] = [Math.max(from, start_time), Math.min(to, time)];
    const room = Math.floor((width * (end - start)) / (to - from) / PIXELS_PER_CHARACTER);
    const label = room < 4 ? NO_LABEL : text.length > room ? `${text.slice(0, room - 1)}…` : text;
    return [
      { time: start, label, text },
      { time: end, label: NO_LABEL, text },
      { time: null, label: NO_LABEL, text: "" },
    ];
  });
}

/** @param {Store} store */
export function spanTable(store) {
  const table = new Table("Cells and regions", ["", "Duration", "Change", "Peak"]);
  /** @param {Result} span */
  const rowOf = ({
    text,
    count,
    time,
    start_time,
    duration_seconds,
    change_bytes,
    peak_bytes,
    peak_is_lower_bound,
  }) => [
    text + (count > 1 ? ` (${count} times)` : ""),
    duration_seconds === undefined
      ? `running, ${(time - start_time).toFixed(0)} s`
      : `${duration_seconds.toFixed(3)} s`,
    typeof change_bytes === "number" ? (change_bytes > 0 ? "+" : "") + formatBytes(change_bytes) : UNKNOWN,
    typeof peak_bytes === "number" ? (peak_is_lower_bound ? "≥ " : "") + formatBytes(peak_bytes) : UNKNOWN,
  ];
  return {
    element: table.element,
    /**
     * The latest of those that began before the chart's end.
     * @param {Result} device
     * @param {Range} range
     */
    draw(device, range) {
      const spans = spansOf(store, device).filter((span) => span.start_time <= range[1]);
      table.element.hidden = !spans.length;
      const latest = (/** @type {string} */ kind) =>
        spans
          .filter((span) => span.kind === kind)
          .slice(-MOST_ROWS)
          .reverse();
      const shown = [...latest("cell"), ...latest("region")];
      const notes = [
        shown.some((span) => span.peak_is_lower_bound) && "≥ marks a peak that was only sampled.",
        spans.length > shown.length && `These are the latest ${shown.length}. Zoom in on the chart for earlier ones.`,
      ];
      table.draw(shown.map(rowOf), notes.filter(Boolean).join(" "));
    },
  };
}
