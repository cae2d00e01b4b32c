// What acts on several settings at once: presets and reset, which show their changes first, undo and export.

import { button, copy, errorLine, make, setChildren, setText, whenChanged } from "../core/dom.js";
import { dated, sentence } from "../core/format.js";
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
  const [error, status] = [errorLine(), make("p", { class: "gd-notes", role: "status", hidden: "" })];
  /** Fills the sheet. It runs again whenever a setting changes. @type {(() => Promise<unknown>) | null} */
  let fill = null;
  let unanswered = 0;

  function close() {
    [fill, sheet.hidden] = [null, true];
  }

  /** @param {() => Promise<unknown>} filler */
  async function open(filler) {
    close();
    await (fill = filler)();
    if (fill === filler) /** @type {HTMLElement | null} */ (sheet.querySelector("button:last-child"))?.focus();
  }

  /**
   * @param {string} title
   * @param {HTMLElement} body
   * @param {HTMLElement[]} choices
   */
  function show(title, body, ...choices) {
    setChildren(sheet, [make("h3", {}, title), body, make("div", { class: "gd-row" }, ...choices)]);
    Object.assign(sheet, { ariaLabel: title, hidden: false });
  }

  /**
   * Gives nothing if it was refused, or if the sheet was closed meanwhile.
   * @param {object} command
   */
  async function ask(command) {
    const asker = fill;
    unanswered++;
    view.redraw();
    const { refusal, value } = await link.fetchJson(command);
    unanswered--;
    view.redraw();
    if (asker !== fill) return undefined;
    setText(error, dated(refusal));
    if (refusal) close();
    return value;
  }

  /** @param {object} command */
  async function change(command) {
    close();
    setText(error, dated(await link.request(command)));
    view.redraw();
  }

  /** The values of the preview that is shown. @type {object} */
  let planned = {};

  /**
   * @param {string} preset
   * @param {string} title
   */
  async function preview(preset, title) {
    /** @type {{items: Result[], note: string | null} | undefined} */
    const plan = await ask({ do: "plan_settings", preset });
    if (!plan) return;
    if (!plan.items.length) return show(title, make("p", {}, plan.note ?? ""), button("Close", close));
    planned = Object.fromEntries(plan.items.map(({ key, after }) => [key, after]));
    const apply = button("Apply", () => change({ do: "set_many", values: planned, confirmed: true }));
    show(title, make("ul", {}, ...plan.items.map(changeRow)), apply, button("Cancel", close));
  }

  /** @returns {Promise<string | undefined>} */
  async function exportCode() {
    const code = await ask({ do: "export_settings" });
    if (code !== undefined)
      show("These settings in plain torch", make("pre", {}, code), button("Copy", copyCode), button("Close", close));
    return code;
  }

  /** Settings are sampled, so what is shown can be a moment old. What is copied is read again. */
  async function copyCode() {
    const code = await exportCode();
    const copier = sheet.querySelector("button");
    if (code !== undefined && copier) setText(copier, (await copy(code)) ? "Copied" : "Select it, and copy");
  }

  const presets = make("span", { class: "gd-row", role: "group", "aria-label": "Presets" });
  const undo = button("Undo", () => change({ do: "undo_settings" }));
  const reset = button("Reset…", () => open(() => preview("defaults", "Reset to the defaults")));
  const exporter = button("Export…", () => open(exportCode));
  const [whenPresetsChange, whenSettingsChange] = [whenChanged(), whenChanged()];
  return {
    buttons: make("div", { class: "gd-row" }, presets, undo, reset, exporter),
    element: make("div", {}, status, sheet, error),
    /** @param {boolean} lacksTorch */
    draw(lacksTorch) {
      /** @type {{presets: string[], last_changes: Result[]}} */
      const { presets: names, last_changes: last } = store.parts.get("setting_actions") ?? {
        presets: [],
        last_changes: [],
      };
      if (!link.connection.isAnswering) close();
      whenSettingsChange([store.settingValues], () => fill?.());
      setText(status, unanswered ? link.connection.delay : null);
      whenPresetsChange([names.join()], () => {
        const label = (/** @type {string} */ name) => sentence(name).slice(0, -1);
        presets.replaceChildren(
          ...names.map((name) => button(`${label(name)}…`, () => open(() => preview(name, `${label(name)} preset`)))),
        );
      });
      const isWanted = !lacksTorch;
      for (const each of [...presets.querySelectorAll("button"), reset]) link.gate(each, "set_many", { isWanted });
      link.gate(exporter, "export_settings", { isWanted });
      const isWaiting = store.settings.some((setting) => setting.pending_until);
      link.gate(undo, "undo_settings", { isWanted, isBusy: !last.length && !isWaiting });
      undo.title = isWaiting
        ? "Withdraw the last pending change"
        : last.map(({ key, before }) => `${key} back to ${spoken(before)}`).join("\n");
    },
  };
}
