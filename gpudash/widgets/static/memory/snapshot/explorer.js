// Explores one snapshot. It needs no kernel, so the offline page is this alone.

import { button, choice, errorLine, make, setText, whenChanged } from "../../core/dom.js";
import { deviceLabel, formatBytes, formatField, sentence } from "../../core/format.js";
import { blockMap } from "./blocks.js";
import { ExplorerSelection } from "./selection.js";
import { momentPicker } from "./moment.js";
import { figureCells } from "../../core/components.js";
import { stackView } from "./stack.js";
import { allocations, callSites, growth } from "./tables.js";
import { Timeline } from "./timeline.js";
import { whatIf } from "./what_if.js";

/** @import {Assets, Result} from "../../core/types" */
/** @import {SnapshotData} from "./snapshot_data.js" */
/** @import {Replayer} from "./types" */

/** @type {Record<string, (selection: ExplorerSelection, host: HTMLElement) => HTMLElement[]>} */
const VIEWS = { "Call sites": callSites, Allocations: allocations, Blocks: blockMap, "Growth and leaks": growth };
const WHAT_IF = "What if";

/** @param {ExplorerSelection} selection */
function summary({ history }) {
  const found = history.data.summary;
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
 * @param {(index: number) => void} [onDevice] told of a GPU that is chosen here
 * @param {Replayer} [replayer]
 */
export function explorer(assets, redraw, onDevice, replayer) {
  /** @type {ExplorerSelection | null} */
  let selection = null;
  /** @type {SnapshotData | null} */
  let snapshot = null;
  /** @type {number | null} */
  let deviceIndex = null;
  /** @param {number | null} index */
  function open(index) {
    const history = snapshot?.devices.get((deviceIndex = index) ?? -1);
    selection = snapshot && history ? new ExplorerSelection(snapshot, history, assets, redraw) : null;
    devices.value = String(history?.data.summary.device);
    selection?.searchFor(search.value.trim());
    redraw();
  }
  const change = () => {
    onDevice?.(Number(devices.value));
    open(Number(devices.value));
  };
  const devices = make("select", { "aria-label": "GPU in the snapshot", change });
  const input = () => selection?.searchFor(search.value.trim());
  const search = make("input", {
    type: "search",
    placeholder: "File or function",
    "aria-label": "Search stacks",
    input,
  });
  const [timeline, picker, views, replays] = [
    new Timeline(assets),
    momentPicker(),
    choice("Details", [...Object.keys(VIEWS), WHAT_IF], redraw),
    whatIf(assets, redraw, replayer),
  ];
  const unzoom = button("Whole history", () => selection?.zoomTo(null));
  const [figures, warnings] = [make("div", { class: "gd-figures" }), errorLine()];
  const [empty, filtered] = [make("p", { class: "gd-empty" }), make("p", { class: "gd-error", role: "note" })];
  const [details, stack] = [
    make("div", { class: "gd-details" }),
    make("aside", { class: "gd-stack", "aria-label": "Stack" }),
  ];
  const history = make("div", {}, timeline.element, picker.element);
  const top = make("div", { class: "gd-spread" }, figures, make("div", { class: "gd-row" }, unzoom, devices, search));
  const atMoment = make("div", { class: "gd-beside" }, details, stack);
  const body = make("div", { class: "gd-stacked" }, views.element, atMoment, replays.element);
  const element = make("div", { class: "gd-stacked" }, warnings, top, filtered, history, empty, body);
  const [ifSummary, ifTimeline, ifStack, ifDetails] = Array.from({ length: 4 }, whenChanged);
  const closeStack = () => {
    if (selection) selection.chosen = null;
    redraw();
  };

  return {
    element,
    /**
     * @param {SnapshotData} shown
     * @param {number | null} device CUDA's index of the GPU to show
     */
    show(shown, device = shown.data.mainDevice) {
      snapshot = shown;
      devices.replaceChildren(
        ...[...shown.devices.keys()].map((index) => make("option", { value: `${index}` }, `cuda:${index}`)),
      );
      open(device);
    },
    /** @param {Result} [device] the one that is chosen in the page's header, if it has one */
    draw(device) {
      if (device && device.index !== deviceIndex) open(device.index);
      top.hidden = !snapshot?.devices.size;
      body.hidden = figures.hidden = search.hidden = !selection;
      unzoom.hidden = !selection?.zoom;
      setText(
        filtered,
        selection?.search && `Only allocations whose stack has “${selection.search}” are counted below.`,
      );
      history.hidden = !selection?.history.hasHistory;
      setText(warnings, snapshot?.data.warnings.join(" "));
      const whyNoHistory = selection?.history.data.summary.missing?.peak_at;
      const noHistory = whyNoHistory && !snapshot?.data.warnings.length && sentence(`no timeline: ${whyNoHistory}`);
      const where = device && snapshot?.devices.size ? ` on ${deviceLabel(device)}` : "";
      setText(empty, selection ? noHistory || null : `This snapshot has no segments and no history${where}.`);
      if (!selection || !element.clientWidth) return;
      const now = selection;
      stack.hidden = !now.chosen;
      const theme = element.closest(".gpudash")?.getAttribute("data-theme");
      const looks = [now, now.moment, now.zoom, now.search, theme];
      ifSummary([now], () => figures.replaceChildren(...summary(now)));
      ifTimeline(
        [...looks, element.clientWidth],
        () => now.history.hasHistory && (timeline.draw(now), picker.draw(now)),
      );
      atMoment.hidden = views.chosen === WHAT_IF;
      replays.element.hidden = !atMoment.hidden;
      if (atMoment.hidden) return replays.draw(now.snapshot, now.history.data.summary.device, theme);
      ifStack([now.chosen], () => stack.replaceChildren(...stackView(now, closeStack)));
      const width = views.chosen === "Blocks" && details.clientWidth;
      ifDetails([...looks, views.chosen, width], () => details.replaceChildren(...VIEWS[views.chosen](now, details)));
    },
    close() {
      timeline.close();
      replays.close();
    },
  };
}
