// Under the timeline: its legend, and the controls that pick a moment.

import { button, make, whenChanged } from "../../core/dom.js";
import { formatBytes } from "../../core/format.js";
import { swatch } from "../../core/components.js";

/** @import {ExplorerSelection} from "./selection.js" */

/** @param {ExplorerSelection} selection */
function legend(selection) {
  const sites = selection.history.data.leaders.map((site) => [
    selection.colorOfSite(site),
    selection.snapshot.data.sites[site][0],
  ]);
  const keys = [
    ...sites,
    [selection.colorOfSite(-1), "other call sites"],
    ["var(--gd-reserved)", "reserved (the line)"],
  ];
  return keys.map(([color, label]) => make("span", {}, swatch(color), label));
}

/**
 * Goes to the next one, round and round.
 * @param {ExplorerSelection} selection
 */
function goToOom(selection) {
  const { events, eventTexts } = selection.history.data;
  const rows = [...events.isOom.keys()].filter((row) => events.isOom[row]);
  const row = rows.find((each) => events.moment[each] > selection.moment) ?? rows[0];
  selection.goTo(events.moment[row]);
  selection.choose(eventTexts[events.text[row]], events.stack[row]);
}

export function momentPicker() {
  /** @type {ExplorerSelection} */
  let selection;
  const slider = make("input", {
    type: "range",
    "aria-label": "Moment",
    input: () => selection.goTo(Number(slider.value)),
  });
  const [keys, label] = [make("p", { class: "gd-legend" }), make("p", { role: "status" })];
  const oom = button("Next OOM", () => goToOom(selection));
  const peak = button("Peak", () => selection.goTo(selection.history.peakMoment));
  const match = button("Peak of the matches", () =>
    selection.goTo(selection.history.highestIn(selection.history.whole, selection.matching)),
  );
  const end = button("End", () => selection.goTo(selection.history.lastMoment));
  const hint = make("span", { class: "gd-notes" }, "Click to pick a moment, drag to pick a range.");
  const report = make("div", { class: "gd-oom" });
  const ifLegend = whenChanged();
  const controls = make("div", { class: "gd-row gd-moment" }, peak, match, end, oom, slider);
  return {
    element: make(
      "div",
      { class: "gd-stacked" },
      keys,
      controls,
      make("div", { class: "gd-spread" }, label, hint),
      report,
    ),
    /** @param {ExplorerSelection} shown */
    draw(shown) {
      selection = shown;
      const { history, moment, moments } = selection;
      ifLegend([selection], () => keys.replaceChildren(...legend(selection)));
      match.hidden = !selection.search;
      oom.hidden = !history.data.summary.ooms;
      [slider.min, slider.max] = moments.map(String);
      slider.value = String(moment);
      const paragraphs = history.data.oomReports[moment] ?? [];
      report.replaceChildren(...paragraphs.map((text) => make("p", {}, text)));
      report.hidden = !paragraphs.length;
      const names = new Map([
        [history.highestIn(moments), ", the range's peak"],
        [history.lastMoment, ", the end"],
        [history.peakMoment, ", the peak"],
      ]);
      const levels = `${formatBytes(history.requested[moment])} requested, ${formatBytes(history.reserved[moment])} reserved`;
      slider.ariaValueText =
        label.textContent = `At ${history.describe(history.placeOf(moment))}${names.get(moment) ?? ""}: ${levels}`;
    },
  };
}
