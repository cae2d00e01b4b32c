// Fills the timeline of `figures/charts.py`. A click picks a moment, and a drag a range.

import { CONFIG, escape } from "../../core/chart.js";
import { make } from "../../core/dom.js";
import { formatBytes, unitFor } from "../../core/format.js";
import { plotlyTemplate } from "../../core/theme.js";

/** @import {Assets, Range} from "../../core/types" */
/** @import {ExplorerSelection} from "./selection.js" */

const PIXELS_PER_COLUMN = 3;
const CLICK_PIXELS = 2;
const MOST_SPANS = 60;

/**
 * At most one of a kind in each column.
 * @param {ExplorerSelection} selection
 * @param {boolean} isOom
 * @param {Range} range
 * @param {number} columns
 */
function eventsIn({ history: { data } }, isOom, [from, to], columns) {
  const shown = new Map();
  data.events.start.forEach((tick, row) => {
    const [start, end] = [tick / data.ticksPerUnit, data.events.end[row] / data.ticksPerUnit];
    const column = Math.floor((columns * Math.max(0, start - from)) / (to - from));
    if (Boolean(data.events.isOom[row]) !== isOom || end < from || start > to) return;
    if (shown.has(column)) shown.get(column).more++;
    else
      shown.set(column, { start: Math.max(from, start), end, text: data.eventTexts[data.events.text[row]], more: 0 });
  });
  return [...shown.values()];
}

/** The explorer's chart of memory over time, by call site. */
export class Timeline {
  element = make("div", { class: "gd-chart", role: "img", "data-chart": "timeline" });
  #assets;
  /** @type {ExplorerSelection | null} */
  #selection = null;
  /** @type {Range} */
  #range = [0, 1];
  /** @type {PointerEvent | null} */
  #press = null;

  /** @param {Assets} assets */
  constructor(assets) {
    this.#assets = assets;
    this.element.ariaLabel = "Allocations over time; the slider below picks a moment, and the tables have its values";
    this.element.addEventListener("pointerdown", (event) => (this.#press = event), { capture: true });
    addEventListener("pointerup", this.#release, { capture: true }); // plotly covers the page during a press
  }

  /** @param {PointerEvent} event */
  #release = (event) => {
    const [press, selection] = [this.#press, this.#selection];
    this.#press = null;
    if (!press || !selection || Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 3) return;
    const { margin } = this.#assets.charts.timeline.layout;
    const [box, [from, to]] = [this.element.getBoundingClientRect(), this.#range];
    const [pixel, width] = [event.clientX - box.left - margin.l, box.width - margin.l - margin.r];
    if (pixel < 0 || pixel > width) return;
    /** @param {number} offset */
    const momentAt = (offset) =>
      selection.history.momentAt(from + (to - from) * Math.min(1, Math.max(0, (pixel + offset) / width)));
    // The highest nearby, since a spike is narrower than anyone can aim.
    selection.goTo(selection.history.highestIn([momentAt(-CLICK_PIXELS), momentAt(CLICK_PIXELS)], selection.matching));
  };

  /** @param {ExplorerSelection} selection */
  draw(selection) {
    const { history } = selection;
    const width = this.element.clientWidth;
    const spec = structuredClone(this.#assets.charts.timeline);
    const range = (this.#range = selection.zoom ?? [0, history.end]);
    const columns = width / PIXELS_PER_COLUMN;
    const [band, total, reserved, peak, ...marks] = spec.data;
    const { traces, suffix } = this.#curves(selection, { band, total, reserved, peak }, columns);
    const shapes = [];
    for (const mark of marks) {
      const events = eventsIn(selection, mark.meta.marks === "oom", range, columns / 2);
      const text = events.map(({ text, more }) => escape(text) + (more ? `, and ${more} more` : ""));
      traces.push({ ...mark, x: events.map(({ start }) => start), y: events.map(() => 1), text });
      const shade = { type: "rect", yref: "paper", y0: 0, y1: 1, fillcolor: mark.marker.color, opacity: 0.12 };
      for (const { start, end } of events.length <= MOST_SPANS ? events : []) {
        if (end > start) shapes.push({ ...shade, x0: start, x1: end, line: { width: 0 }, layer: "below" });
      }
    }
    const template = plotlyTemplate(this.element);
    const [at, color] = [Math.max(range[0], history.placeOf(selection.moment)), template.layout.hoverlabel.font.color];
    shapes.push({
      type: "line",
      yref: "paper",
      y0: 0,
      y1: 1,
      x0: at,
      x1: at,
      line: { color, width: 1.5, dash: "dot" },
    });
    const layout = { ...spec.layout, width, template, shapes };
    layout.xaxis.range = [...range];
    layout.xaxis.title.text = history.data.ticksPerUnit === 1 ? "Entries (there are no times)" : "Seconds";
    layout.yaxis.ticksuffix = suffix;
    this.#assets.Plotly.react(this.element, traces, layout, CONFIG);
    if (!this.#selection) this.#listen();
    this.#selection = selection;
  }

  /**
   * @param {ExplorerSelection} selection
   * @param {Record<string, any>} specs
   * @param {number} columns
   */
  #curves(selection, { band, total, reserved, peak }, columns) {
    const { history, snapshot } = selection;
    const { leaders } = history.data;
    const moments = history.tellingMoments(selection.moments, columns, selection.matching);
    // The last level lasts to the edge.
    const x = [...moments.map((moment) => history.placeOf(moment)), Math.min(this.#range[1], history.end)];
    const levels = history.levels(moments, selection.bands, leaders.length + 1);
    const ceiling = moments.map((moment) => history.reserved[moment]);
    const highest = Math.max(...(selection.search ? moments.map((moment) => selection.matching[moment]) : ceiling));
    const [divisor, suffix] = unitFor(highest);
    /** @param {number[]} sizes */
    const line = (sizes) => {
      const lasting = [...sizes, sizes[sizes.length - 1]];
      return { x, y: lasting.map((size) => size / divisor), text: lasting.map(formatBytes) };
    };
    /** @type {object[]} */
    const traces = levels.flatMap((level, index) => {
      const name = escape(snapshot.data.sites[leaders[index]]?.[0] ?? "other call sites");
      const fillcolor = selection.colorOfSite(leaders[index] ?? -1);
      return level.some(Boolean) ? [{ ...band, ...line([...level]), name, fillcolor }] : [];
    });
    if (!selection.search || !traces.length) traces.push({ ...reserved, ...line(ceiling) });
    traces.push({ ...total, ...line(moments.map((moment) => selection.matching[moment])) });
    // The moment's line would hide a spike, and the peak is where it starts.
    const top = history.highestIn(selection.moments, selection.matching);
    const [at, size] = [Math.max(this.#range[0], history.placeOf(top)), selection.matching[top]];
    const textposition = 2 * at > this.#range[0] + this.#range[1] ? "top left" : "top right";
    if (size) traces.push({ ...peak, x: [at], y: [size / divisor], text: [` ${formatBytes(size)} `], textposition });
    return { traces, suffix };
  }

  #listen() {
    const plot = /** @type {any} */ (this.element);
    plot.on("plotly_doubleclick", () => this.#selection?.zoomTo(null));
    plot.on("plotly_relayout", (/** @type {object} */ change) => {
      const [start, end] = plot.layout.xaxis.range;
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range")) && end > start)
        this.#selection?.zoomTo([start, end]);
    });
  }

  close() {
    removeEventListener("pointerup", this.#release, { capture: true });
    if (this.#selection) this.#assets.Plotly.purge(this.element);
  }
}
