// One run: what there is to say about it, its heat map, and a table of its ranks with the odd ones first.

import { button, make, setChildren, setText, whenChanged } from "../core/dom.js";
import { formatField } from "../core/format.js";
import { heatMap } from "./heat_map.js";

/** @import {ListedRank, ListedRun} from "./types" */

const FIRST_ROWS = 8;

/**
 * @param {ListedRank} rank
 * @param {ListedRun} run
 * @param {string | null} openedKey
 */
function rowOf({ key, label, place, figures, oddities }, { columns }, openedKey) {
  const open = make("button", { type: "button", class: "gd-link", "data-key": key }, label);
  const where = place === label ? [] : [make("span", { class: "gd-origin" }, place)];
  const flag = oddities.length ? [make("span", { class: "gd-trouble" }, `▲ ${oddities.join("; ")}`)] : [];
  return make(
    "tr",
    { "aria-current": String(key === openedKey) },
    make("td", {}, open, " ", ...where, ...flag),
    ...Object.keys(columns).map((field) => make("td", {}, formatField(figures, field))),
  );
}

/**
 * @param {ListedRun} first
 * @param {() => void} redraw
 */
export function runView(first, redraw) {
  let rowCount = FIRST_ROWS;
  const [findings, map, body] = [make("div", { class: "gd-run-findings" }), heatMap(first, redraw), make("tbody")];
  const headings = ["Rank", ...Object.values(first.columns)].map((text) => make("th", { scope: "col" }, text));
  const table = make("table", { "aria-label": "Ranks" }, make("thead", {}, make("tr", {}, ...headings)), body);
  const more = button("", () => ((rowCount *= 4), redraw()));
  const ifChanged = whenChanged();
  return {
    element: make(
      "div",
      { class: "gd-stacked" },
      findings,
      map.element,
      make("div", { class: "gd-table" }, table, more),
    ),
    /**
     * @param {ListedRun} run
     * @param {string | null} openedKey
     */
    draw(run, openedKey) {
      map.draw(run, openedKey);
      ifChanged([run, openedKey, rowCount], () => {
        findings.hidden = !run.findings.length;
        setChildren(
          findings,
          run.findings.map((text) => make("p", {}, text)),
        );
        const oddFirst = [...run.ranks].sort((a, b) => b.oddities.length - a.oddities.length);
        setChildren(
          body,
          oddFirst.slice(0, rowCount).map((rank) => rowOf(rank, run, openedKey)),
        );
        const left = run.ranks.length - rowCount;
        setText(more, left > 0 ? `Show more (${left.toLocaleString("en")} left)` : null);
      });
    },
  };
}
