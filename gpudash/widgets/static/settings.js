// The Settings tab.

import { button, make, setText } from "./dom.js";
import { SettingControl } from "./setting.js";

/** @import {Context, Panel} from "./types" */

const NOT_IMPORTED =
  "The settings appear once torch is imported. gpudash waits for your import, which fixes the allocator backend.";

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function settings(context) {
  const { store, link } = context;
  /** @type {Map<string, SettingControl>} */
  const controls = new Map();
  /** @type {Map<string, HTMLElement>} */
  const groups = new Map();
  let hasAskedForTorch = false;
  const importTorch = () => {
    hasAskedForTorch = true;
    link.request({ do: "import_torch" });
  };
  const [message, importButton] = [make("span"), button("Import torch now", importTorch)];
  const grid = make("div", { class: "gd-settings" });

  /** @param {import("./types").Result} setting */
  function addControl(setting) {
    const group =
      groups.get(setting.group) ?? grid.appendChild(make("section", {}, make("h3", {}, `${setting.group}`)));
    const control = new SettingControl(context, setting);
    groups.set(setting.group, group);
    controls.set(setting.key, control);
    group.append(control.element);
    return control;
  }

  return {
    element: make("div", {}, make("div", { class: "gd-row gd-caption" }, message, importButton), grid),
    draw() {
      const all = [...store.parts].filter(([name]) => name.startsWith("setting/")).map(([, setting]) => setting);
      for (const setting of all) (controls.get(setting.key) ?? addControl(setting)).draw(setting);
      const process = store.parts.get("origin")?.process;
      const lacksTorch = Boolean(process) && all.every(({ value }) => value === null);
      // A served page's kernel runs no code of the user's, so there is no import to wait for.
      if (lacksTorch && document.body.dataset.voila && link.accepts("start_demo") && !hasAskedForTorch) importTorch();
      importButton.hidden = !lacksTorch || hasAskedForTorch || !link.accepts("import_torch");
      const waiting =
        hasAskedForTorch && link.accepts("import_torch")
          ? (store.parts.get("torch_import_error") ?? "Importing torch, once no cell is running…")
          : NOT_IMPORTED;
      const access = link.accepts("set") ? "live" : "read-only";
      const whose = process ? `Torch's settings in ${process}, ${access}.` : "The settings as last seen.";
      setText(message, lacksTorch ? waiting : `${whose} A dot marks one that differs from its default.`);
    },
  };
}
