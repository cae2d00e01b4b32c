// Under the timeline: its legend, and the controls that pick a moment.

import { button, make, whenChanged } from "../dom.js";
import { formatBytes } from "../format.js";
import { swatch } from "../parts.js";

/** @import {Focus} from "./focus.js" */

/** @param {Focus} focus */
function legend(focus) {
  const sites = focus.past.data.leaders.map((site) => [focus.colorOfSite(site), focus.scene.data.sites[site][0]]);
  const keys = [...sites, [focus.colorOfSite(-1), "other call sites"], ["var(--gd-reserved)", "reserved (the line)"]];
  return keys.map(([color, label]) => make("span", {}, swatch(color), label));
}

/**
 * Goes to the next one, round and round.
 * @param {Focus} focus
 */
function goToOom(focus) {
  const { events, eventTexts } = focus.past.data;
  const rows = [...events.isOom.keys()].filter((row) => events.isOom[row]);
  const row = rows.find((each) => events.moment[each] > focus.moment) ?? rows[0];
  focus.goTo(events.moment[row]);
  focus.choose(eventTexts[events.text[row]], events.stack[row]);
}

export function momentPicker() {
  /** @type {Focus} */
  let focus;
  const slider = make("input", {
    type: "range",
    "aria-label": "Moment",
    input: () => focus.goTo(Number(slider.value)),
  });
  const [keys, label] = [make("p", { class: "gd-legend" }), make("p", { role: "status" })];
  const oom = button("Next OOM", () => goToOom(focus));
  const peak = button("Peak", () => focus.goTo(focus.past.peakMoment));
  const match = button("Peak of the matches", () => focus.goTo(focus.past.highestIn(focus.past.whole, focus.matching)));
  const end = button("End", () => focus.goTo(focus.past.lastMoment));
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
    /** @param {Focus} shown */
    draw(shown) {
      focus = shown;
      const { past, moment, moments } = focus;
      ifLegend([focus], () => keys.replaceChildren(...legend(focus)));
      match.hidden = !focus.search;
      oom.hidden = !past.data.summary.ooms;
      [slider.min, slider.max] = moments.map(String);
      slider.value = String(moment);
      const paragraphs = past.data.oomReports[moment] ?? [];
      report.replaceChildren(...paragraphs.map((text) => make("p", {}, text)));
      report.hidden = !paragraphs.length;
      const names = new Map([
        [past.highestIn(moments), ", the range's peak"],
        [past.lastMoment, ", the end"],
        [past.peakMoment, ", the peak"],
      ]);
      const levels = `${formatBytes(past.requested[moment])} requested, ${formatBytes(past.reserved[moment])} reserved`;
      slider.ariaValueText =
        label.textContent = `At ${past.describe(past.placeOf(moment))}${names.get(moment) ?? ""}: ${levels}`;
    },
  };
}
