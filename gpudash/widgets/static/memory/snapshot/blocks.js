// The block map: each segment with its blocks, by stream and pool.

import { make } from "../../core/dom.js";
import { formatBytes, formatField } from "../../core/format.js";
import { figuresOf, FREE, groupsAt } from "./layout.js";
import { figureCells, hatched, swatch } from "../../core/components.js";
import { NO_STACK } from "./snapshot_data.js";
import { drawStrip } from "./strip.js";

/** @import {ExplorerSelection} from "./selection.js" */
/** @import {Figures, Group, Segment, Tile} from "./types" */

const ROWS = { large: 10, small: 2 };
/** @type {[string, keyof Figures, string?][]} */
const FIGURES = [
  ["Reserved", "reserved_bytes"],
  ["Free", "free_bytes", "Cached: reserved, and in no use"],
  ["Largest free block", "largest_free_block_bytes", "It serves only its own stream and pool"],
  [
    "Fragmentation",
    "fragmentation_share",
    "The share of reserved memory that is free, but in segments that live blocks keep",
  ],
  [
    "empty_cache() gives back",
    "releasable_bytes",
    "A private pool is given back only once its graph or MemPool is deleted",
  ],
];
const HINT = "Point at a block to see it, and click it for its stack.";

/**
 * @param {ExplorerSelection} selection
 * @param {[Segment, Tile]} found
 */
function describe({ history, snapshot }, [segment, tile]) {
  const where = `at 0x${tile.address.toString(16)}, in ${segment.page ? "an expandable" : "a"} segment of ${formatBytes(segment.size)}`;
  if (tile.row === FREE) return `${formatBytes(tile.size)} free ${where}`;
  const stack = history.allocations.stack[tile.row];
  const site = stack === NO_STACK ? "" : `: ${snapshot.labelOf(stack)}`;
  return `${formatBytes(tile.size)} ${tile.isPending ? "freed, waiting for another stream," : "in use"} ${where}${site}`;
}

/**
 * @param {ExplorerSelection} selection
 * @param {Group} group
 * @param {string | undefined} streamName
 */
function heading({ snapshot }, { stream, pool, isSmall, segments }, streamName) {
  const figures = figuresOf(segments);
  const shown = (/** @type {string} */ field) => formatField(figures, field);
  const name = stream ? `stream 0x${stream.toString(16)}${streamName ? ` (“${streamName}”)` : ""}` : "default stream";
  const details = [
    `${shown("reserved_bytes")} in ${segments.length} segment${segments.length > 1 ? "s" : ""}`,
    `${shown("free_bytes")} free`,
    ...(figures.pending_free_bytes ? [`${shown("pending_free_bytes")} waiting`] : []),
    `largest ${shown("largest_free_block_bytes")}`,
    `${shown("releasable_bytes")} releasable`,
  ];
  const title = `${name} · ${snapshot.data.pools[pool]} · ${isSmall ? "small" : "large"} blocks`;
  return make("div", { class: "gd-group" }, make("b", {}, title), make("span", {}, details.join(", ")));
}

/** @param {boolean} hasStacks */
function legend(hasStacks) {
  const keys = [
    hasStacks
      ? make("span", {}, "In use: coloured by call site")
      : make("span", {}, swatch("var(--gd-allocated)"), "in use"),
    make("span", {}, swatch(hatched("allocated")), "freed, waiting for a stream"),
    make("span", {}, swatch(hatched("reserved")), "free, in a segment that is in use"),
    make("span", {}, swatch("var(--gd-line)"), "free, whole"),
    make("span", {}, "| starts a segment"),
  ];
  return make("p", { class: "gd-legend" }, ...keys);
}

/**
 * @param {ExplorerSelection} selection
 * @param {HTMLElement} host gives the width and the theme
 * @param {Map<number, string>} streamNames
 */
export function blockMap(selection, host, streamNames = new Map()) {
  const { history, snapshot } = selection;
  const groups = groupsAt(history, selection.moment);
  if (!groups.length) return [make("p", { class: "gd-empty" }, "The allocator holds no segment here.")];
  const [style, width, { stack }] = [getComputedStyle(host), host.clientWidth, history.allocations];
  const hasStacks = stack.some((each) => each !== NO_STACK);
  const [allocated, muted] = ["allocated", "muted"].map((name) => style.getPropertyValue(`--gd-${name}`));
  /** @param {Tile} tile */
  const colorOf = ({ row }) => {
    if (selection.bands[stack[row]] < 0) return `color-mix(in srgb, ${muted} 45%, transparent)`;
    return hasStacks ? selection.colorOfStack(stack[row]) : allocated;
  };
  const sizeOf = (/** @type {Group} */ { segments }) => segments.reduce((sum, { size }) => sum + size, 0);
  const largest = [0, 1].map((isSmall) => Math.max(...groups.filter((group) => group.isSmall === isSmall).map(sizeOf)));
  const pointed = make("p", { class: "gd-pointed" }, HINT);

  const strips = groups.flatMap((group) => {
    const canvas = make("canvas", {
      role: "img",
      "aria-label": "This group's blocks; the Allocations view lists them",
    });
    // Groups of a size class share a scale, but none is drawn narrower than a row.
    const rowBytes = Math.min(sizeOf(group), largest[group.isSmall] / (group.isSmall ? ROWS.small : ROWS.large));
    const find = drawStrip(canvas, group.segments, { width, rowBytes, style, colorOf });
    canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
      const found = find(offsetX, offsetY);
      pointed.textContent = found ? describe(selection, found) : HINT;
    });
    canvas.addEventListener("click", ({ offsetX, offsetY }) => {
      const found = find(offsetX, offsetY);
      if (found && found[1].row !== FREE) selection.choose(describe(selection, found), stack[found[1].row]);
    });
    return [heading(selection, group, streamNames.get(group.stream)), canvas];
  });

  const whole = figuresOf(groups.flatMap(({ segments }) => segments));
  const cells = figureCells(FIGURES.map(([name, field, title]) => [name, formatField(whole, field), title]));
  if (whole.pending_free_bytes) {
    const title =
      "Freed, but another stream may still be using it. empty_cache() waits for that, and gives it back too";
    cells.splice(2, 0, ...figureCells([["Freed, waiting for a stream", formatBytes(whole.pending_free_bytes), title]]));
  }
  if (whole.idle_private_bytes) {
    cells.push(...figureCells([["And from deleted graphs", `up to ${formatBytes(whole.idle_private_bytes)}`]]));
  }
  const note = make(
    "p",
    { class: "gd-notes" },
    selection.moment < history.lastMoment ? snapshot.data.notes.derived : "",
  );
  return [make("div", { class: "gd-figures" }, ...cells), legend(hasStacks), ...strips, pointed, note];
}

/**
 * For a map with no timeline above it.
 * @param {ExplorerSelection} selection
 */
export function siteLegend(selection) {
  const { leaders } = selection.history.data;
  const keys = leaders.map((site) =>
    make("span", {}, swatch(selection.colorOfSite(site)), selection.snapshot.data.sites[site][0]),
  );
  return make("p", { class: "gd-legend" }, ...(selection.whyBare(selection.alive()) ? [] : keys));
}
