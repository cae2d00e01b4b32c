// The block map: each segment with its blocks, by stream and pool.

import { make } from "../dom.js";
import { formatBytes, formatField } from "../format.js";
import { figuresOf, FREE, groupsAt } from "./layout.js";
import { figureCells, hatched, swatch } from "../parts.js";
import { NO_STACK } from "./scene.js";
import { drawStrip } from "./strip.js";

/** @import {Focus} from "./focus.js" */
/** @import {Figures, Group, Segment, Tile} from "./types" */

const ROWS = { large: 10, small: 2 };
/** @type {[string, keyof Figures, string?][]} */
const FIGURES = [
  ["Reserved", "reserved_bytes"],
  ["Free", "free_bytes", "Cached: reserved, and in no use"],
  ["Largest free block", "largest_free_block_bytes", "It serves only its own stream and pool"],
  ["Fragmentation", "fragmentation_share", "The share of reserved memory that is free, but pinned by live blocks"],
  [
    "empty_cache() gives back",
    "releasable_bytes",
    "A private pool is given back only once its graph or MemPool is deleted",
  ],
];
const HINT = "Point at a block to see it, and click it for its stack.";

/**
 * @param {Focus} focus
 * @param {[Segment, Tile]} found
 */
function describe({ past, scene }, [segment, tile]) {
  const where = `at 0x${tile.address.toString(16)}, in ${segment.page ? "an expandable" : "a"} segment of ${formatBytes(segment.size)}`;
  if (tile.row === FREE) return `${formatBytes(tile.size)} free ${where}`;
  const stack = past.allocations.stack[tile.row];
  const site = stack === NO_STACK ? "" : `: ${scene.labelOf(stack)}`;
  return `${formatBytes(tile.size)} ${tile.isPending ? "freed, waiting for another stream," : "in use"} ${where}${site}`;
}

/**
 * @param {Focus} focus
 * @param {Group} group
 * @param {string | undefined} streamName
 */
function heading({ scene }, { stream, pool, isSmall, segments }, streamName) {
  const figures = figuresOf(segments);
  const shown = (/** @type {string} */ field) => formatField(figures, field);
  const name = stream ? `stream 0x${stream.toString(16)}${streamName ? ` (“${streamName}”)` : ""}` : "default stream";
  const details = [
    `${shown("reserved_bytes")} in ${segments.length} segment${segments.length > 1 ? "s" : ""}`,
    `${shown("free_bytes")} free`,
    `largest ${shown("largest_free_block_bytes")}`,
    `${shown("releasable_bytes")} releasable`,
  ];
  const title = `${name} · ${scene.data.pools[pool]} · ${isSmall ? "small" : "large"} blocks`;
  return make("div", { class: "gd-group" }, make("b", {}, title), make("span", {}, details.join(", ")));
}

/** @param {boolean} hasStacks */
function legend(hasStacks) {
  const keys = [
    hasStacks
      ? make("span", {}, "In use: coloured by call site")
      : make("span", {}, swatch("var(--gd-allocated)"), "in use"),
    make("span", {}, swatch(hatched("allocated")), "freed, waiting for a stream"),
    make("span", {}, swatch(hatched("reserved")), "free, pinned by its neighbours"),
    make("span", {}, swatch("var(--gd-line)"), "free, whole"),
    make("span", {}, "| starts a segment"),
  ];
  return make("p", { class: "gd-legend" }, ...keys);
}

/**
 * @param {Focus} focus
 * @param {HTMLElement} host gives the width and the theme
 * @param {Map<number, string>} streamNames
 */
export function blockMap(focus, host, streamNames = new Map()) {
  const { past, scene } = focus;
  const groups = groupsAt(past, focus.moment);
  if (!groups.length) return [make("p", { class: "gd-empty" }, "The allocator holds no segment here.")];
  const [style, width, { stack }] = [getComputedStyle(host), host.clientWidth, past.allocations];
  const hasStacks = stack.some((each) => each !== NO_STACK);
  const [allocated, muted] = ["allocated", "muted"].map((name) => style.getPropertyValue(`--gd-${name}`));
  /** @param {Tile} tile */
  const colorOf = ({ row }) => {
    if (focus.bands[stack[row]] < 0) return `color-mix(in srgb, ${muted} 45%, transparent)`;
    return hasStacks ? focus.colorOfStack(stack[row]) : allocated;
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
      pointed.textContent = found ? describe(focus, found) : HINT;
    });
    canvas.addEventListener("click", ({ offsetX, offsetY }) => {
      const found = find(offsetX, offsetY);
      if (found && found[1].row !== FREE) focus.choose(describe(focus, found), stack[found[1].row]);
    });
    return [heading(focus, group, streamNames.get(group.stream)), canvas];
  });

  const whole = figuresOf(groups.flatMap(({ segments }) => segments));
  const cells = figureCells(FIGURES.map(([name, field, title]) => [name, formatField(whole, field), title]));
  if (whole.idle_private_bytes) {
    cells.push(...figureCells([["And from deleted graphs", `up to ${formatBytes(whole.idle_private_bytes)}`]]));
  }
  const note = make("p", { class: "gd-notes" }, focus.moment < past.lastMoment ? scene.data.notes.derived : "");
  return [make("div", { class: "gd-figures" }, ...cells), legend(hasStacks), ...strips, pointed, note];
}

/**
 * For a map with no timeline above it.
 * @param {Focus} focus
 */
export function siteLegend(focus) {
  const { leaders } = focus.past.data;
  const keys = leaders.map((site) =>
    make("span", {}, swatch(focus.colorOfSite(site)), focus.scene.data.sites[site][0]),
  );
  return make("p", { class: "gd-legend" }, ...(focus.whyBare(focus.alive()) ? [] : keys));
}
