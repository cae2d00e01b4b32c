// Where the memory went: the breakdown, asked for only while it is being drawn, and the holders.

import { breakdownView } from "./breakdown.js";
import { make, setChildren, setText } from "../core/dom.js";
import { holders } from "./holders.js";

/** @import {Context, Panel, Result} from "../core/types" */

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function memoryUsage(context) {
  const { store, link, view } = context;
  let [subject, dueAt] = ["", 0];

  /** @param {Result} device */
  async function ask(device) {
    const asked = subject;
    dueAt = Infinity;
    const { refusal, value } = await link.fetchJson({ do: "breakdown", device: device.uuid, polled: true });
    dueAt = asked === subject ? performance.now() + 1000 * (value?.period_seconds ?? 5) : 0;
    setText(error, refusal);
    if (value && asked === subject) setChildren(parts, breakdownView(value.breakdown));
    view.redraw();
  }

  const [parts, names] = [make("div", { class: "gd-stacked" }), holders(context)];
  const [error, empty] = [
    make("p", { class: "gd-error", role: "alert", hidden: "" }),
    make("p", { class: "gd-empty" }),
  ];
  return {
    element: make("div", { class: "gd-stacked" }, error, empty, parts, names.element),
    draw(device) {
      if (!device) return;
      if (subject !== `${store.cursor?.[0]} ${device.key}`) {
        subject = `${store.cursor?.[0]} ${device.key}`;
        parts.replaceChildren();
        if (dueAt < Infinity) dueAt = 0;
      }
      const canAsk = link.accepts("breakdown");
      if (canAsk && !view.isPaused && performance.now() >= dueAt) void ask(device);
      const unread = view.isPaused ? "Resume to read it." : "Reading, or waiting for the cell to end…";
      const whyEmpty = canAsk ? unread : "Only a running process has a breakdown.";
      setText(empty, parts.children.length ? null : whyEmpty);
      names.draw();
    },
  };
}
