// The tabs. Only the open panel is drawn.

import { make, setText, uniqueId } from "../core/dom.js";
import { memory } from "../memory/memory.js";
import { overview } from "../overview/overview.js";
import { settings } from "../settings/settings.js";
import { streams } from "../streams/streams.js";
import { system } from "../system/system.js";

/** @import {Context, Panel, Result} from "../core/types" */

/** @type {Record<string, {label: string, build: (context: Context) => Panel, needsDevice: boolean}>} */
const PANELS = {
  overview: { label: "Overview", build: overview, needsDevice: true },
  memory: { label: "Memory", build: memory, needsDevice: true },
  streams: { label: "Streams", build: streams, needsDevice: true },
  settings: { label: "Settings", build: settings, needsDevice: false },
  system: { label: "System", build: system, needsDevice: false },
};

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
  let open = 0;
  const entries = context.options.panels.map((name, index) => {
    const { label, build } = PANELS[name];
    const [panel, tabId, panelId] = [build(context), uniqueId(), uniqueId()];
    const attributes = { type: "button", role: "tab", id: tabId, "aria-controls": panelId };
    const tab = make("button", { ...attributes, click: () => choose(index) }, label);
    const page = make("div", { role: "tabpanel", id: panelId, "aria-labelledby": tabId }, panel.element);
    return { panel, tab, page, needsDevice: needsDevice(name) };
  });

  /** @param {number} index */
  function choose(index) {
    open = (index + entries.length) % entries.length;
    entries[open].tab.focus();
    context.view.redraw();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const target = { ArrowLeft: open - 1, ArrowRight: open + 1, Home: 0, End: -1 }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    choose(target);
  }

  const list = make("div", { role: "tablist", keydown }, ...entries.map(({ tab }) => tab));
  list.hidden = entries.length === 1;
  const empty = make("p", { class: "gd-empty" });
  return {
    element: make("div", {}, list, empty, ...entries.map(({ page }) => page)),
    /** @param {Result | undefined} device */
    draw(device) {
      if (context.view.memoryRequest) open = context.options.panels.indexOf("memory");
      const lacksDevice = entries[open].needsDevice && !device;
      const isExplained = context.store.parts.get("notices")?.length;
      setText(empty, lacksDevice ? (isExplained ? "No GPU to show; the reason is above." : "Looking for GPUs…") : null);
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
