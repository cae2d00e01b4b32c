// What acts on several settings at once: presets and reset, which show their changes first, undo and export.

import { button, copy, make, setText, whenChanged } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { spoken } from "./control.js";

/** @import {Context, Result} from "../core/types" */

/** @param {Result} change */
const changeRow = ({ key, before, after, risk }) =>
  make(
    "li",
    {},
    make("code", {}, String(key)),
    ` ${spoken(before)} → ${spoken(after)} `,
    make("span", { class: "gd-error" }, risk ?? ""),
  );

/** @param {Context} context */
export function settingActions({ store, link, view }) {
  const sheet = make("div", { class: "gd-sheet gd-stacked", role: "group", hidden: "" });
  const error = make("p", { class: "gd-error", role: "alert", hidden: "" });
  const close = () => void (sheet.hidden = true);

  /**
   * @param {string} title
   * @param {HTMLElement} body
   * @param {HTMLElement[]} choices
   */
  function open(title, body, ...choices) {
    sheet.replaceChildren(make("h3", {}, title), body, make("div", { class: "gd-row" }, ...choices));
    Object.assign(sheet, { ariaLabel: title, hidden: false });
    choices.at(-1)?.focus();
  }

  /** @param {object} command */
  async function ask(command) {
    const timer = setTimeout(() => open("Waiting for the cell to end…", make("div")), 1000);
    const { refusal, value } = await link.fetchJson(command);
    clearTimeout(timer);
    close();
    setText(error, refusal);
    return value;
  }

  /** @param {object} command */
  async function change(command) {
    close();
    setText(error, await link.request(command));
    view.redraw();
  }

  /**
   * @param {string} preset
   * @param {string} title
   */
  async function preview(preset, title) {
    /** @type {{items: Result[], note: string | null} | undefined} */
    const plan = await ask({ do: "plan_settings", preset });
    if (!plan) return;
    if (!plan.items.length) return open(title, make("p", {}, plan.note ?? ""), button("Close", close));
    const values = Object.fromEntries(plan.items.map(({ key, after }) => [key, after]));
    const apply = button("Apply", () => change({ do: "set_many", values, confirmed: true }));
    open(title, make("ul", {}, ...plan.items.map(changeRow)), apply, button("Cancel", close));
  }

  async function exportCode() {
    const code = await ask({ do: "export_settings" });
    if (code === undefined) return;
    const copier = button("Copy", async () => setText(copier, (await copy(code)) ? "Copied" : "Select it, and copy"));
    open("These settings in plain torch", make("pre", {}, code), copier, button("Close", close));
  }

  const presets = make("span", { class: "gd-row", role: "group", "aria-label": "Presets" });
  const undo = button("Undo", () => change({ do: "undo_settings" }));
  const reset = button("Reset…", () => preview("defaults", "Reset to the defaults"));
  const exporter = button("Export…", exportCode);
  const [whenPresetsChange, whenSourceChanges] = [whenChanged(), whenChanged()];
  return {
    buttons: make("div", { class: "gd-row" }, presets, undo, reset, exporter),
    element: make("div", {}, sheet, error),
    /** @param {boolean} lacksTorch */
    draw(lacksTorch) {
      /** @type {{presets: string[], last_changes: Result[]}} */
      const { presets: names, last_changes: last } = store.parts.get("setting_actions") ?? {
        presets: [],
        last_changes: [],
      };
      whenSourceChanges([store.cursor?.[0]], () => (close(), setText(error, null)));
      whenPresetsChange([names.join()], () => {
        const label = (/** @type {string} */ name) => sentence(name).slice(0, -1);
        presets.replaceChildren(
          ...names.map((name) => button(`${label(name)}…`, () => preview(name, `${label(name)} preset`))),
        );
      });
      for (const each of [presets, undo, reset]) each.hidden = lacksTorch || !link.accepts("set_many");
      exporter.hidden = lacksTorch || !link.accepts("export_settings");
      const isWaiting = [...store.parts.values()].some((part) => part?.pending_until);
      undo.disabled = !last.length && !isWaiting;
      undo.title = isWaiting
        ? "Withdraw the last pending change"
        : last.map(({ key, before }) => `${key} back to ${spoken(before)}`).join("\n");
    },
  };
}
