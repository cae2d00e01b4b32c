// Says whose allocator a served page shows, and starts and stops the demo workload.

import { button, errorLine, make, setText } from "../core/dom.js";
import { dated, deviceLabel } from "../core/format.js";

/** @import {Context, Result} from "../core/types" */

const LABELS = new Map([
  ["starting", "Starting… (cancel)"],
  ["running", "Stop demo"],
  ["stopping", "Stopping…"],
]);

/** @param {Context} context */
export function demo({ store, link, view }) {
  /** @type {string | null} */
  let refusal = null;
  const state = () => store.parts.get("demo")?.state ?? "stopped";
  const toggle = button("", async () => {
    const command = state() === "stopped" ? { do: "start_demo", device: view.device?.uuid } : { do: "stop_demo" };
    refusal = dated(await link.request(command));
    view.redraw();
  });
  const [text, error] = [make("p"), errorLine()];
  const element = make("div", { class: "gd-demo" }, make("div", {}, text, error), toggle);
  return {
    element,
    /** @param {Result | undefined} device */
    draw(device) {
      const origin = store.parts.get("origin");
      const isHome = store.parts.get("jobs")?.opened === null;
      element.hidden =
        origin?.state !== "live" || !link.connection.hasProcess || !device || !(link.offers("start_demo") || isHome);
      if (!origin || !device) return;
      const whose = `The allocator, streams and settings are those of this page's own kernel (${origin.process})`;
      setText(text, `Load, power and processes are the whole machine's. ${whose}, not of your other jobs.`);
      setText(toggle, LABELS.get(state()) ?? `Start demo on ${deviceLabel(device)}`);
      link.gate(toggle, "start_demo", { isWanted: device.index !== null || state() !== "stopped" });
      setText(error, refusal ?? store.parts.get("demo")?.error);
    },
  };
}
