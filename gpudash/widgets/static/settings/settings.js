// The Settings tab.

import { make, setText } from "../core/dom.js";
import { timeOfDay } from "../core/format.js";
import { SettingControl } from "./control.js";
import { settingActions } from "./actions.js";
import { torchImport } from "../core/torch_import.js";

/** @import {Context, Panel, Result} from "../core/types" */

const COMMON = "Common";

/**
 * @param {Result} setting
 * @param {string} query
 */
function matches({ key, label, help, group, code, aliases }, query) {
  const text = [key, label, help, group, code, aliases].join(" ").toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function settings(context) {
  const { store, link, view } = context;
  /** @type {Map<string, SettingControl>} */
  const controls = new Map();
  /** @type {Map<string, HTMLElement>} */
  const groups = new Map();
  const [importer, actions] = [torchImport(context), settingActions(context)];
  const input = () => view.redraw();
  const search = make("input", {
    type: "search",
    placeholder: "Search settings",
    "aria-label": "Search settings",
    input,
  });
  const [onlyChanged, showsCode] = [
    make("input", { type: "checkbox", input }),
    make("input", { type: "checkbox", input }),
  ];
  const filters = make(
    "div",
    { class: "gd-row" },
    search,
    make("label", { class: "gd-check" }, onlyChanged, "Changed only"),
    make("label", { class: "gd-check" }, showsCode, "Show code"),
  );
  const [message, empty] = [make("p", { class: "gd-notes" }), make("p", { class: "gd-empty" })];
  const grid = make("div", { class: "gd-settings" });

  /** @param {Result} setting */
  function addControl(setting) {
    const name = setting.is_common ? COMMON : String(setting.group);
    const group = groups.get(name) ?? make("section", {}, make("h3", {}, name), make("div"));
    if (!groups.has(name)) grid[name === COMMON ? "prepend" : "append"](group);
    const control = new SettingControl(context, setting);
    groups.set(name, group);
    controls.set(setting.key, control);
    group.lastElementChild?.append(control.element);
    return control;
  }

  const bar = make("div", { class: "gd-spread" }, filters, actions.buttons);
  return {
    element: make("div", { class: "gd-stacked" }, importer.element, bar, actions.element, message, empty, grid),
    draw() {
      const all = store.settings;
      const wanted = all.filter(
        (each) => matches(each, search.value) && (!onlyChanged.checked || each.is_changed || each.pending !== null),
      );
      for (const setting of all) (controls.get(setting.key) ?? addControl(setting)).draw(setting);
      const keys = new Set(wanted.map(({ key }) => key));
      for (const [key, { element }] of controls) element.hidden = !keys.has(key);
      for (const group of groups.values()) group.hidden = !group.querySelector(".gd-setting:not([hidden])");
      grid.classList.toggle("gd-with-code", showsCode.checked);
      const why = search.value
        ? `No ${onlyChanged.checked ? "changed " : ""}setting matches.`
        : "Every setting is at its default.";
      setText(empty, all.length && !wanted.length ? why : null);
      const { hasProcess, isAnswering } = link.connection;
      const process = hasProcess && store.parts.get("origin").process;
      const lacksTorch = Boolean(process) && all.every(({ value }) => value === null);
      importer.draw(lacksTorch);
      actions.draw(lacksTorch);
      const access = link.offers("set") ? "live" : "read-only";
      const whose = isAnswering
        ? `Torch's settings in ${process}, ${access}.`
        : `The settings at ${timeOfDay(store.now)}.`;
      const hidden =
        wanted.length < all.length ? ` The filter hides ${all.length - wanted.length} of ${all.length}.` : "";
      setText(
        message,
        lacksTorch ? null : `${whose}${hidden} ● differs from its default. ⟳ recompiles compiled models.`,
      );
    },
  };
}
