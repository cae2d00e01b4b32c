// Where the time goes: the phases as one bar, and the program's lines under it.

import { swatch } from "../core/components.js";
import { make, setChildren, setText } from "../core/dom.js";
import { formatDuration, formatField } from "../core/format.js";
import { Table } from "../core/table.js";

/** @import {Context, Result} from "../core/types" */

const LEAST_NAMED_SHARE = 0.005;

/** @param {Result} spent */
function figuresOf(spent) {
  const idle = spent.gpu_idle_share === null ? "" : `, GPU idle ${formatField(spent, "gpu_idle_share")}`;
  return `${formatField(spent, "share")} ± ${(100 * spent.margin).toFixed(0)}${idle}`;
}

/** @param {Context} context */
export function phases({ assets }) {
  const bar = make("div", { class: "gd-parts gd-phases", role: "img" });
  const [legend, caption] = [make("div", { class: "gd-phase-legend" }), make("p", { class: "gd-notes" })];
  const lines = new Table("Lines", ["Line", "Phase", "Time", "GPU idle"]);
  const regions = new Table("Marked regions", ["Region", "Time", "GPU idle"]);
  /** @param {string} name */
  const colorOf = (name) => assets.phaseColors[name] ?? assets.phaseColors.other;

  /** @param {[string, Result]} phase */
  function segment([name, spent]) {
    const [whole, idle] = [make("span", { title: `${name}: ${figuresOf(spent)}` }), make("span", { class: "gd-idle" })];
    Object.assign(whole.style, { flexGrow: spent.share, background: colorOf(name) });
    idle.style.width = `${((100 * (spent.gpu_idle_share ?? 0)) / spent.share).toFixed(1)}%`;
    whole.append(idle);
    return whole;
  }

  const heading = make("h3", {}, "Where the time goes");
  const element = make("div", { class: "gd-stacked" }, make("section", {}, heading, bar, legend, caption));
  element.append(lines.element, regions.element);
  return {
    element,
    /** @param {Result | undefined} breakdown */
    draw(breakdown) {
      element.hidden = !breakdown?.sample_count;
      if (!breakdown) return;
      /** @type {[string, Result][]} */
      const all = Object.entries(breakdown.phases);
      const shown = all.filter(([, each]) => !each.is_region && each.share >= LEAST_NAMED_SHARE);
      setChildren(bar, shown.map(segment));
      bar.ariaLabel = shown.map(([name, each]) => `${name} ${figuresOf(each)}`).join("; ");
      setChildren(
        legend,
        shown.map(([name, each]) =>
          make("span", {}, swatch(colorOf(name)), make("b", {}, name), ` ${figuresOf(each)}`),
        ),
      );
      const extent = `${breakdown.sample_count} samples over ${formatDuration(breakdown.seconds)} of steps`;
      setText(caption, `From ${extent}. Stripes mark where the GPU was idle. Every share is of the whole time.`);
      lines.draw(
        breakdown.lines
          .filter((/** @type {Result} */ line) => line.share >= LEAST_NAMED_SHARE)
          .map((/** @type {Result} */ line) => [
            [line.label, line.library_function].filter(Boolean).join(" > "),
            ...["phase", "share", "gpu_idle_share"].map((field) => [line, field]),
          ]),
      );
      lines.element.hidden = !breakdown.lines.length;
      const marked = all.filter(([, each]) => each.is_region);
      regions.element.hidden = !marked.length;
      regions.draw(marked.map(([name, each]) => [name, [each, "share"], [each, "gpu_idle_share"]]));
    },
  };
}
