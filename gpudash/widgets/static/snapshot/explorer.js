// Explores one snapshot. It needs no kernel, so the offline page is this alone.

import { button, choice, make, setText, whenChanged } from "../dom.js";
import { formatBytes, formatField, sentence } from "../format.js";
import { blockMap } from "./blocks.js";
import { Focus } from "./focus.js";
import { momentPicker } from "./moment.js";
import { figureCells } from "../parts.js";
import { stackView } from "./stack.js";
import { allocations, callSites, growth } from "./tables.js";
import { Timeline } from "./timeline.js";

/** @import {Assets} from "../types" */
/** @import {Scene} from "./scene.js" */

/** @type {Record<string, (focus: Focus, host: HTMLElement) => HTMLElement[]>} */
const VIEWS = { "Call sites": callSites, Allocations: allocations, Blocks: blockMap, "Growth and leaks": growth };

/** @param {Focus} focus */
function summary({ past }) {
  const found = past.data.summary;
  const ofHistory = [
    ["Peak requested", formatField(found, "peak_requested_bytes"), found.missing?.peak_requested_bytes],
    ["Entries", found.entries.toLocaleString("en")],
    ["OOMs", String(found.ooms)],
  ];
  const atEnd = ["reserved", "allocated"].map((level) => [
    `${sentence(level).slice(0, -1)} at the end`,
    formatBytes(found[`${level}_bytes`]),
  ]);
  return figureCells(/** @type {[string, string][]} */ ([...atEnd, ...ofHistory]));
}

/**
 * @param {Assets} assets
 * @param {() => void} redraw
 */
export function explorer(assets, redraw) {
  /** @type {Focus | null} */
  let focus = null;
  /** @type {Scene | null} */
  let scene = null;
  /** @param {number | null} index */
  function open(index) {
    const past = scene?.devices.get(index ?? -1) ?? scene?.devices.get(scene.data.mainDevice ?? -1);
    focus = scene && past ? new Focus(scene, past, assets, redraw) : null;
    devices.value = String(past?.data.summary.device);
    focus?.searchFor(search.value.trim());
    redraw();
  }
  const devices = make("select", { "aria-label": "GPU in the snapshot", change: () => open(Number(devices.value)) });
  const input = () => focus?.searchFor(search.value.trim());
  const search = make("input", {
    type: "search",
    placeholder: "File or function",
    "aria-label": "Search stacks",
    input,
  });
  const [timeline, picker, views] = [
    new Timeline(assets),
    momentPicker(),
    choice("Details", Object.keys(VIEWS), redraw),
  ];
  const unzoom = button("Whole history", () => focus?.zoomTo(null));
  const [figures, warnings] = [make("div", { class: "gd-figures" }), make("p", { class: "gd-error", role: "alert" })];
  const empty = make("p", { class: "gd-empty" });
  const [details, stack] = [
    make("div", { class: "gd-details" }),
    make("aside", { class: "gd-stack", "aria-label": "Stack" }),
  ];
  const history = make("div", {}, timeline.element, picker.element);
  const top = make("div", { class: "gd-spread" }, figures, make("div", { class: "gd-row" }, unzoom, devices, search));
  const body = make("div", { class: "gd-stacked" }, views.element, make("div", { class: "gd-beside" }, details, stack));
  const element = make("div", { class: "gd-stacked" }, warnings, top, history, empty, body);
  const [ifSummary, ifTimeline, ifStack, ifDetails] = Array.from({ length: 4 }, whenChanged);
  const closeStack = () => {
    if (focus) focus.chosen = null;
    redraw();
  };

  return {
    element,
    /**
     * @param {Scene} shown
     * @param {number | null} device the one to begin with, if the snapshot has it
     */
    show(shown, device = null) {
      scene = shown;
      devices.replaceChildren(
        ...[...shown.devices.keys()].map((index) => make("option", { value: `${index}` }, `cuda:${index}`)),
      );
      open(device);
    },
    draw() {
      top.hidden = body.hidden = !focus;
      history.hidden = !focus?.past.hasHistory;
      setText(warnings, scene?.data.warnings.join(" "));
      const whyNoHistory = focus?.past.data.summary.missing?.peak_at;
      const noHistory = whyNoHistory && !scene?.data.warnings.length && sentence(`no timeline: ${whyNoHistory}`);
      setText(empty, focus ? noHistory || null : "This snapshot has no segments and no history.");
      if (!focus || !element.clientWidth) return;
      const now = focus;
      unzoom.hidden = !now.zoom;
      stack.hidden = !now.chosen;
      const looks = [now, now.moment, now.zoom, now.search, element.closest(".gpudash")?.getAttribute("data-theme")];
      ifSummary([now], () => figures.replaceChildren(...summary(now)));
      ifTimeline([...looks, element.clientWidth], () => now.past.hasHistory && (timeline.draw(now), picker.draw(now)));
      ifStack([now.chosen], () => stack.replaceChildren(...stackView(now, closeStack)));
      const width = views.chosen === "Blocks" && details.clientWidth;
      ifDetails([...looks, views.chosen, width], () => details.replaceChildren(...VIEWS[views.chosen](now, details)));
    },
    close: () => timeline.close(),
  };
}
