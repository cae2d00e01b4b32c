// What the user should know about the connection and the source.

import { button, make, setChildren, setText } from "../core/dom.js";
import { isServed } from "../core/host.js";

/** @import {Context} from "../core/types" */

const NOTICE_PARTS = ["source_notice", "crash_notice", "recorder_notice", "unviewed_notice"];

/** @param {Context} context */
export function notices({ store, link }) {
  const [text, others] = [make("span"), make("div")];
  const reload = isServed() ? [button("Reload", () => location.reload())] : [];
  const trouble = make("p", { class: "gd-spread", "data-level": "warning", role: "alert" }, text, ...reload);
  const element = make("div", { class: "gd-notices" }, trouble, others);
  return {
    element,
    draw() {
      setText(text, link.connection.trouble);
      trouble.hidden = text.hidden;
      const all = [
        link.failure && { level: "warning", text: link.failure },
        ...NOTICE_PARTS.map((name) => store.parts.get(name)),
        ...(store.parts.get("notices") ?? []),
      ].filter(Boolean);
      const paragraphs = all.map(({ level, text }) => make("p", { "data-level": String(level) }, String(text)));
      setChildren(others, paragraphs);
      element.hidden = trouble.hidden && !all.length;
    },
  };
}
