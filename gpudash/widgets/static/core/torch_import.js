// The Settings and System tabs need torch, which gpudash imports only when asked.

import { button, make, setText } from "./dom.js";
import { isServed } from "./host.js";

/** @import {Context} from "./types" */

const WAITS_FOR_YOU =
  "This fills in once torch is imported. gpudash waits for your import, which fixes the allocator backend.";

/** @param {Context["link"]} link */
function whyEmpty(link) {
  if (!link.connection.hasProcess) return "The process had not imported torch.";
  return link.hasCells && link.offers("import_torch") ? WAITS_FOR_YOU : "This process has not imported torch.";
}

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
      if (lacksTorch && isServed() && link.accepts("start_demo") && !hasAsked) importTorch();
      element.hidden = !lacksTorch || Boolean(store.parts.get("software")?.torch); // a notice says if it is too old
      link.gate(importButton, "import_torch", { isWanted: !hasAsked });
      const importing = link.hasCells ? "Importing torch, once no cell is running…" : "Importing torch…";
      const progress = store.parts.get("torch_import_error") ?? importing;
      setText(message, hasAsked && link.offers("import_torch") ? progress : whyEmpty(link));
    },
  };
}
