// The banner that tells of the last OOM, with its report.

import { breakdownView } from "../memory/breakdown.js";
import { button, errorLine, make, setText, whenChanged } from "../core/dom.js";
import { dated, deviceLabel, formatBytes, timeOfDay } from "../core/format.js";

/** @import {Context, Result} from "../core/types" */

/** @param {Result} pin */
function pinText({ address, size_bytes, segment_bytes, free_bytes, site, holder }) {
  const whose = [holder && `held by ${holder}`, site && `made at ${site}`].filter(Boolean).join("; ");
  const block = `The ${formatBytes(size_bytes)} block at 0x${address.toString(16)}${whose && ` (${whose})`}`;
  return `${block} keeps a segment of ${formatBytes(segment_bytes)} reserved, with ${formatBytes(free_bytes)} free.`;
}

/** @param {Context} context */
export function oomBanner({ options, store, link, view }) {
  /** @type {[HTMLButtonElement, Result][]} */
  let switches = [];

  /** @param {Result} advice */
  function adviceItem(advice) {
    if (!advice.setting) return make("li", {}, String(advice.text));
    const apply = button("", async () => {
      const command = { do: "set", key: advice.setting, value: advice.value, confirmed: true };
      setText(error, dated(await link.request(command)));
    });
    switches.push([apply, advice]);
    return make("li", {}, `${advice.text} `, apply);
  }

  /** @param {Result} report */
  function fill(report) {
    switches = [];
    setText(error, null);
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
  const error = errorLine();
  /** @param {"holders" | "oom_snapshot"} request */
  function showInMemoryTab(request) {
    view.chooseDevice(store.parts.get("oom").device);
    view.requestOfMemoryTab(request);
  }
  const findHolders = button("Find holders", async () => {
    if (store.parts.get("oom").pins.length) await link.fetch({ do: "oom" }); // which names them in the report
    if (element.isConnected) showInMemoryTab("holders");
  });
  const explore = button("Explore its snapshot", () => showInMemoryTab("oom_snapshot"));
  const dismiss = button("Dismiss", () => (view.dismissedOoms.add(store.parts.get("oom").time), view.redraw()));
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
      element.hidden = !report || view.dismissedOoms.has(report.time);
      if (element.hidden) return;
      const times = report.count > 1 ? `, ${report.count.toLocaleString("en")} times` : "";
      const device = view.devices.find(({ index }) => index === report.device) ?? { index: report.device };
      const what = `Out of memory on ${deviceLabel(device)}, asking for ${formatBytes(report.requested_bytes)}${times}`;
      setText(title, `${what} (${timeOfDay(report.time)})`);
      ifReport([report.time, JSON.stringify(report.pins)], () => fill(report));
      const hasMemoryTab = options.panels.includes("memory");
      link.gate(findHolders, "holders", { isWanted: hasMemoryTab });
      link.gate(explore, "oom_snapshot", { isWanted: hasMemoryTab });
      for (const [apply, { setting, value }] of switches) {
        const isSet = store.parts.get(`setting/${setting}`)?.value === value;
        setText(apply, `${setting} ${isSet ? "is" : "="} ${value}`);
        link.gate(apply, "set", { isBusy: isSet });
      }
    },
  };
}
