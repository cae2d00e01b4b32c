// The Settings and System tabs need torch, which gpudash imports only when asked.

import { button, make, setText } from "./dom.js";

/** @import {Context} from "./types" */

const NOT_IMPORTED =
  "This fills in once torch is imported. gpudash waits for your import, which fixes the allocator backend.";

/** @param {Context} context */
export function torchImport({ store, link }) {
  let hasAsked = false;
  const importTorch = () => {
    hasAsked = true;
    link.request({ do: "import_torch" });
  };
  const [message, importButton] = [make("span"), button("Import torch now", importTorch)];
  const element = make("div", { class: "gd-row gd-caption" }, message, importButton);
  return {
    element,
    /** @param {boolean} lacksTorch */
    draw(lacksTorch) {
      // A served page's kernel runs no code of the user's, so there is no import to wait for.
      if (lacksTorch && document.body.dataset.voila && link.accepts("start_demo") && !hasAsked) importTorch();
      element.hidden = !lacksTorch || Boolean(store.parts.get("software")?.torch); // a notice says if it is too old
      importButton.hidden = hasAsked || !link.accepts("import_torch");
      const progress = store.parts.get("torch_import_error") ?? "Importing torch, once no cell is running…";
      setText(message, hasAsked && link.accepts("import_torch") ? progress : NOT_IMPORTED);
    },
  };
}
