// Where the memory went: the breakdown, asked for only while it is being drawn, and the holders.

import { breakdownView } from "./breakdown.js";
import { errorLine, make, setChildren, setText } from "../core/dom.js";
import { dated, timeOfDay } from "../core/format.js";
import { holders } from "./holders.js";

/** @import {Context, Panel, Result} from "../core/types" */

const FRESH_SECONDS = 5;

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function memoryUsage(context) {
  const { link, view } = context;
  let [dueAt, readAt] = [0, 0];

  /** @param {Result} device */
  async function ask(device) {
    dueAt = Infinity;
    const { refusal, value } = await link.fetchJson({ do: "breakdown", device: device.uuid, polled: true });
    dueAt = performance.now() + 1000 * (value?.period_seconds ?? 5);
    setText(error, dated(refusal));
    if (value) {
      readAt = Date.now() / 1000;
      setChildren(parts, breakdownView(value.breakdown));
    }
    view.redraw();
  }

  const [parts, names] = [make("div", { class: "gd-stacked" }), holders(context)];
  const [error, empty, age] = [errorLine(), make("p", { class: "gd-empty" }), make("p", { class: "gd-notes" })];
  return {
    element: make("div", { class: "gd-stacked" }, error, empty, age, parts, names.element),
    draw(device) {
      if (!device) return;
      const isPolling = link.accepts("breakdown") && !view.isPaused;
      if (isPolling && performance.now() >= dueAt) void ask(device);
      const unread = view.isPaused ? "Resume to read it." : link.waiting("Reading…");
      const whyEmpty = link.offers("breakdown") ? unread : "Only a running process has a breakdown.";
      setText(empty, readAt ? null : whyEmpty);
      const isOld = !isPolling || Date.now() / 1000 - readAt > FRESH_SECONDS;
      setText(age, readAt && isOld ? `As of ${timeOfDay(readAt)}.` : null);
      names.draw(device);
    },
  };
}
