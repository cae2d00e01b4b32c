// The banner that tells of the last OOM, with its report.

import { breakdownView } from "../memory/breakdown.js";
import { button, make, setText, whenChanged } from "../core/dom.js";
import { formatBytes } from "../core/format.js";

/** @import {Context, Result} from "../core/types" */

/** @param {Result} pin */
function pinText({ address, size_bytes, segment_bytes, free_bytes, site, holder }) {
  const whose = [holder && `held by ${holder}`, site && `made at ${site}`].filter(Boolean).join("; ");
  const block = `The ${formatBytes(size_bytes)} block at 0x${address.toString(16)}${whose && ` (${whose})`}`;
  return `${block} keeps a segment of ${formatBytes(segment_bytes)} reserved, with ${formatBytes(free_bytes)} free.`;
}

/** @param {Context} context */
export function oomBanner({ options, store, link, view }) {
  /** The time of the OOM that was dismissed. */
  let dismissed = NaN;
  /** @type {[HTMLButtonElement, Result][]} */
  let switches = [];

  /** @param {Result} advice */
  function adviceItem(advice) {
    if (!advice.setting) return make("li", {}, String(advice.text));
    const apply = button("", async () => {
      setText(error, await link.request({ do: "set", key: advice.setting, value: advice.value, confirmed: true }));
    });
    switches.push([apply, advice]);
    return make("li", {}, `${advice.text} `, apply);
  }

  /** @param {Result} report */
  function fill(report) {
    switches = [];
    const largest = report.largest_free_block_bytes;
    const explanation = report.explanation + (!largest ? "" : ` The largest free block was ${formatBytes(largest)}.`);
    body.replaceChildren(
      ...(report.line ? [make("p", {}, "At ", make("code", {}, String(report.line)))] : []),
      make("p", {}, make("b", {}, `Cause: ${report.cause.replace("_", " ")}. `), explanation),
      ...report.pins.map((/** @type {Result} */ pin) => make("p", {}, pinText(pin))),
      make("ul", {}, ...report.advice.map(adviceItem)),
    );
    then.replaceChildren(make("summary", {}, "The GPU's memory at that moment"), ...breakdownView(report.breakdown));
  }

  const [title, body, then] = [make("b", { role: "alert" }), make("div", { class: "gd-stacked" }), make("details")];
  const error = make("p", { class: "gd-error", hidden: "" });
  const findHolders = button("Find holders", async () => {
    if (store.parts.get("oom").pins.length) await link.fetch({ do: "oom" }); // which names them in the report
    view.chosenDeviceKey = view.devices.find(({ index }) => index === store.parts.get("oom")?.device)?.key ?? null;
    view.requestOfMemoryTab("holders");
  });
  const explore = button("Explore its snapshot", () => view.requestOfMemoryTab("oom_snapshot"));
  const dismiss = button("Dismiss", () => ((dismissed = store.parts.get("oom").time), view.redraw()));
  const bar = make(
    "div",
    { class: "gd-spread" },
    title,
    make("div", { class: "gd-row" }, findHolders, explore, dismiss),
  );
  const element = make(
    "section",
    { class: "gd-oom gd-stacked", "aria-label": "Out of memory" },
    bar,
    body,
    error,
    then,
  );
  const ifReport = whenChanged();
  return {
    element,
    draw() {
      const report = store.parts.get("oom");
      element.hidden = !report || report.time === dismissed;
      if (element.hidden) return;
      const [when, times] = [
        new Date(1000 * report.time),
        report.count > 1 ? `, ${report.count.toLocaleString("en")} times` : "",
      ];
      const what = `Out of memory on cuda:${report.device}, asking for ${formatBytes(report.requested_bytes)}${times}`;
      setText(title, `${what} (${when.toLocaleTimeString([], { hourCycle: "h23" })})`);
      ifReport([report.time, JSON.stringify(report.pins)], () => fill(report));
      const hasMemoryTab = options.panels.includes("memory");
      findHolders.hidden = !hasMemoryTab || !link.accepts("holders");
      explore.hidden = !hasMemoryTab || !link.accepts("oom_snapshot");
      for (const [apply, { setting, value }] of switches) {
        apply.disabled = store.parts.get(`setting/${setting}`)?.value === value;
        setText(apply, link.accepts("set") ? `${setting} ${apply.disabled ? "is" : "="} ${value}` : null);
      }
    },
  };
}
