// The shape of a step: allocated memory against the position in the step.

import { CONFIG, escape } from "../core/chart.js";
import { make, whenChanged } from "../core/dom.js";
import { formatBytes, unitFor } from "../core/format.js";
import { plotlyTemplate } from "../core/theme.js";

/** @import {Context, Result} from "../core/types" */

const CAPTION =
  "Samples of many steps, folded into one. Each dot has the colour of its phase. The band runs from the lowest to the highest; a brief peak can be missed.";

/** @param {Context} context */
export function stepShape({ assets }) {
  const label = "Allocated memory against the position in a step";
  const chart = make("div", { class: "gd-chart", role: "img", "data-chart": "step_shape", "aria-label": label });
  const caption = make("p", { class: "gd-notes" }, CAPTION);
  const element = make("section", {}, make("h3", {}, "The shape of a step"), chart, caption);
  const ifChanged = whenChanged();

  /** @param {Result[]} points */
  function plot(points) {
    const { data, layout } = structuredClone(assets.charts.step_shape);
    const [divisor, suffix] = unitFor(Math.max(...points.map(({ highest_bytes }) => highest_bytes)));
    layout.yaxis.ticksuffix = suffix;
    for (const trace of data) {
      trace.x = points.map(({ position }) => position);
      trace.y = points.map((point) => point[trace.meta.field] / divisor);
    }
    const median = data.at(-1);
    median.marker.color = points.map(({ phase }) => assets.phaseColors[phase] ?? assets.phaseColors.other);
    median.text = points.map(({ phase, median_bytes }) => `${escape(phase)}: ${formatBytes(median_bytes)}`);
    assets.Plotly.react(chart, data, { ...layout, width: chart.clientWidth, template: plotlyTemplate(chart) }, CONFIG);
  }

  return {
    element,
    /** @param {Result | undefined} breakdown */
    draw(breakdown) {
      element.hidden = !breakdown?.shape.length;
      const theme = element.closest(".gpudash")?.getAttribute("data-theme");
      if (breakdown && chart.clientWidth) ifChanged([breakdown, chart.clientWidth, theme], () => plot(breakdown.shape));
    },
    close: () => assets.Plotly?.purge(chart),
  };
}
