// The tabs. Only the open panel is drawn.

import { make, setText, uniqueId, whenChanged } from "../core/dom.js";
import { recall, remember } from "./address.js";
import { memory } from "../memory/memory.js";
import { overview } from "../overview/overview.js";
import { settings } from "../settings/settings.js";
import { steps } from "../steps/steps.js";
import { streams } from "../streams/streams.js";
import { system } from "../system/system.js";

/** @import {Context, Panel, Result} from "../core/types" */

/** @type {Record<string, {label: string, build: (context: Context) => Panel, needsDevice: boolean}>} */
const PANELS = {
  overview: { label: "Overview", build: overview, needsDevice: true },
  memory: { label: "Memory", build: memory, needsDevice: true },
  steps: { label: "Steps", build: steps, needsDevice: true },
  streams: { label: "Streams", build: streams, needsDevice: true },
  settings: { label: "Settings", build: settings, needsDevice: false },
  system: { label: "System", build: system, needsDevice: false },
};

/** @param {string} panel */
export const isTab = (panel) => panel in PANELS;

/**
 * What is no tab, such as a snapshot opened by itself, has charts too.
 * @param {string} panel
 */
export const needsDevice = (panel) => PANELS[panel]?.needsDevice ?? true;

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function tabs(context) {
  const { options, store, link, view } = context;
  view.tab ??= recall("tab");
  const openIndex = () => Math.max(0, options.panels.indexOf(view.tab ?? ""));
  const entries = options.panels.map((name, index) => {
    const { label, build } = PANELS[name];
    const [panel, tabId, panelId] = [build(context), uniqueId(), uniqueId()];
    const attributes = { type: "button", role: "tab", id: tabId, "aria-controls": panelId };
    const tab = make("button", { ...attributes, click: () => choose(index) }, label);
    const page = make("div", { role: "tabpanel", id: panelId, "aria-labelledby": tabId }, panel.element);
    return { panel, tab, page, needsDevice: needsDevice(name) };
  });

  /** @param {number} index */
  function choose(index) {
    const open = (index + entries.length) % entries.length;
    view.tab = options.panels[open];
    entries[open].tab.focus();
    view.redraw();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const open = openIndex();
    const target = { ArrowLeft: open - 1, ArrowRight: open + 1, Home: 0, End: -1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    choose(target);
  }

  const list = make("div", { role: "tablist", keydown }, ...entries.map(({ tab }) => tab));
  list.hidden = entries.length === 1;
  const [empty, ifTabChanges] = [make("p", { class: "gd-empty" }), whenChanged()];
  return {
    element: make("div", {}, list, empty, ...entries.map(({ page }) => page)),
    /** @param {Result | undefined} device */
    draw(device) {
      const open = openIndex();
      ifTabChanges([view.tab], () => view.tab && remember("tab", view.tab));
      const lacksDevice = entries[open].needsDevice && !device;
      const isLooking = link.connection.isAnswering || link.connection.state === "connecting";
      const unexplained = isLooking ? "Looking for GPUs…" : "There is no GPU to show.";
      const why = store.parts.get("notices")?.length ? "No GPU to show; the reason is above." : unexplained;
      setText(empty, lacksDevice ? why : null);
      entries.forEach(({ tab, page }, index) => {
        tab.ariaSelected = String(index === open);
        tab.tabIndex = index === open ? 0 : -1;
        page.hidden = index !== open || lacksDevice;
      });
      entries[open].panel.draw(device);
    },
    close: () => entries.forEach(({ panel }) => panel.close?.()),
  };
}
