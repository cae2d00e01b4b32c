// The explorer's lists: call sites, single allocations, and what grew.

import { make } from "../dom.js";
import { formatBytes, formatField, UNKNOWN } from "../format.js";
import { flame } from "./flame.js";
import { longTable, siteButton } from "../parts.js";

/** @import {Result} from "../types" */
/** @import {Focus} from "./focus.js" */

const count = (/** @type {number} */ number) => number.toLocaleString("en");
const signed = (/** @type {number} */ size) => (size > 0 ? "+" : "") + formatBytes(size);

/**
 * @param {Focus} focus
 * @param {number} row
 * @param {string} what
 */
function siteCell(focus, row, what) {
  const { stack, size, address } = focus.past.allocations;
  const title = `${what}: ${formatBytes(size[row])} at 0x${address[row].toString(16)}`;
  return siteButton(focus.colorOfStack(stack[row]), focus.scene.labelOf(stack[row]), () =>
    focus.choose(title, stack[row]),
  );
}

/**
 * @param {Focus} focus
 * @param {number[]} rows
 */
function uses({ past, scene }, rows) {
  const totals = [...past.totals(rows, (row) => past.allocations.use[row])].sort(([a], [b]) => a - b);
  const items = totals.map(([use, { bytes }]) =>
    make("span", {}, `${scene.data.uses[use]} `, make("b", {}, formatBytes(bytes))),
  );
  return make("p", { class: "gd-legend gd-uses" }, make("span", {}, scene.data.notes.inferred), ...items);
}

/** @param {Focus} focus */
export function callSites(focus) {
  const rows = focus.alive();
  const sites = [...focus.bySite(rows).values()].sort((a, b) => b.bytes - a.bytes);
  const [whole, whyBare] = [sites.reduce((sum, { bytes }) => sum + bytes, 0), focus.whyBare(rows)];
  const table = longTable(
    "Alive at this moment",
    ["Call site", "Requested", "Share", "Allocations"],
    sites,
    (site) => [
      siteCell(focus, site.largest, "Its largest allocation"),
      formatBytes(site.bytes),
      formatField({ share: site.bytes / whole }, "share"),
      count(site.count),
    ],
    whyBare,
  );
  return whyBare ? [table] : [uses(focus, rows), flame(focus, rows), table];
}

/** @param {Focus} focus */
export function allocations(focus) {
  const { past, scene } = focus;
  const { size, born, died, use, stream } = past.allocations;
  const rows = (focus.zoom ? focus.alive(focus.moments) : focus.alive()).sort((a, b) => size[b] - size[a]);
  const when = (/** @type {number} */ moment) => past.describe(past.placeOf(moment));
  const table = longTable(
    focus.zoom ? "Alive at any time in the range" : "Alive at this moment",
    ["Call site", "Requested", "Made", "Freed", "Stream", "Inferred use"],
    rows,
    (row) => [
      siteCell(focus, row, "Allocation"),
      formatBytes(size[row]),
      born[row] ? when(born[row]) : past.hasHistory ? "earlier" : UNKNOWN,
      died[row] > past.lastMoment ? "still alive" : when(died[row]),
      `0x${stream[row].toString(16)}`,
      scene.data.uses[use[row]],
    ],
    focus.whyBare(rows),
  );
  return [table];
}

/**
 * @param {string} title
 * @param {(Result & {cell?: Node})[]} rows
 * @param {string | null} note
 */
const growthTable = (title, rows, note) =>
  longTable(
    title,
    ["Call site", "Change", "Before", "After", "Allocations"],
    rows,
    (row) => [
      row.cell ?? row.site,
      signed(row.change_bytes),
      formatBytes(row.before_bytes),
      formatBytes(row.after_bytes),
      (row.change_in_allocations > 0 ? "+" : "") + count(row.change_in_allocations),
    ],
    note,
  );

/** @param {Focus} focus */
function growthInRange(focus) {
  const [before, after] = focus.moments.map((moment) => focus.bySite(focus.alive([moment, moment])));
  const rows = [...new Map([...before, ...after])].flatMap(([site, { largest }]) => {
    const [old, now] = [before, after].map((totals) => totals.get(site) ?? { bytes: 0, count: 0 });
    const change = { change_bytes: now.bytes - old.bytes, change_in_allocations: now.count - old.count };
    if (!change.change_bytes && !change.change_in_allocations) return [];
    return [
      {
        cell: siteCell(focus, largest, "Its largest allocation"),
        before_bytes: old.bytes,
        after_bytes: now.bytes,
        ...change,
      },
    ];
  });
  rows.sort((a, b) => b.change_bytes - a.change_bytes);
  const title = `From the start of the ${focus.zoom ? "range" : "history"} to its end`;
  return growthTable(title, rows, rows.length ? null : "Nothing grew or shrank.");
}

/** @param {Focus} focus */
export function growth(focus) {
  const { past, scene } = focus;
  const { leaks, growth } = past.data;
  const atEnd = [...focus.bySite(focus.alive([past.lastMoment, past.lastMoment]))];
  const largest = new Map(atEnd.map(([site, total]) => [scene.data.sites[site].join(), total.largest]));
  /** @param {Result[]} items */
  const linked = (items) =>
    items.flatMap((item) => {
      const row = largest.get([item.site, item.filename].join());
      if (row !== undefined) return [{ ...item, cell: siteCell(focus, row, "Its largest allocation") }];
      return item.site.toLowerCase().includes(focus.search.toLowerCase()) ? [item] : [];
    });
  const suspects = longTable(
    "Leak suspects",
    ["Call site", "Growth", "Per step", "Steps"],
    linked(leaks.items),
    (/** @type {Result} */ row) => [
      row.cell ?? row.site,
      signed(row.growth_bytes),
      signed(row.per_step_bytes),
      count(row.steps),
    ],
    linked(leaks.items).length < leaks.items.length ? `${leaks.note} The search hides some.` : leaks.note,
  );
  const since = growth ? [growthTable(`Since ${scene.data.earlier}`, linked(growth.items), growth.note)] : [];
  return [suspects, ...since, ...(past.hasHistory ? [growthInRange(focus)] : [])];
}
