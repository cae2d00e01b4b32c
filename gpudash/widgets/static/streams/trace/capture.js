// The buttons that ask for a kernel capture. `sampling/kernel_capture.py` carries it out.

import { button, make, setText } from "../../core/dom.js";
import { dated } from "../../core/format.js";

/** @import {Context, Result} from "../../core/types" */

/** @param {Context} context */
export function captureControls({ store, link, view }) {
  /** @type {string | null} */
  let refusal = null;
  let isAsking = false;

  /** @param {object} command */
  async function request(command) {
    [refusal, isAsking] = [null, true];
    view.redraw();
    refusal = dated(await link.request(command));
    isAsking = false;
    view.redraw();
  }

  const steps = make("input", { type: "number", min: "1", value: "3", "aria-label": "Optimizer steps" });
  const ofSteps = button("Capture steps", () => request({ do: "capture", steps: Number(steps.value) }));
  const ofCell = button("Capture next cell", () => request({ do: "capture", steps: null }));
  const cancel = button("Cancel", () => request({ do: "cancel_capture" }));
  const [status, cost] = [make("span", { role: "status" }), make("p", { class: "gd-notes" })];
  const row = make(
    "div",
    { class: "gd-row gd-capture" },
    make("h3", {}, "Kernels"),
    ofCell,
    ofSteps,
    steps,
    cancel,
    status,
  );
  return {
    element: make("div", {}, row, cost),
    draw() {
      /** @type {Result | undefined} */
      const capture = store.parts.get("kernel_capture");
      const [isOffered, isIdle] = [link.offers("capture") && Boolean(capture), capture?.state === "idle"];
      ofSteps.hidden = steps.hidden = !isOffered || !isIdle;
      steps.max = String(capture?.most_steps ?? "");
      ofCell.hidden = ofSteps.hidden || !capture?.has_cells;
      ofSteps.disabled = ofCell.disabled = cancel.disabled = isAsking || !link.accepts("capture");
      cancel.hidden = !isOffered || isIdle;
      setText(
        status,
        isAsking ? link.waiting("Asking…") : (refusal ?? (link.accepts("capture") ? capture?.text : null)),
      );
      status.classList.toggle("gd-error", Boolean(refusal || capture?.has_failed));
      setText(cost, isOffered ? capture?.cost : null);
    },
  };
}
