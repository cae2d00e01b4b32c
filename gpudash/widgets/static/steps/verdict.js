// The step time and the verdict, as the Overview and the Steps tab show them.

import { button, errorLine, make, setText } from "../core/dom.js";
import { dated, formatDuration, timeOfDay } from "../core/format.js";

/** @import {Context} from "../core/types" */

const CAPTURED_STEPS = 3;
const NOTABLE_PAUSES = 1.1;
const STALE_SECONDS = 5;

/** @param {Context} context */
export function stepVerdict({ options, link, view }) {
  const [pace, count, verdict, advice] = [make("b"), make("span"), make("span"), make("span")];
  const error = errorLine();
  const capture = button(`Capture the next ${CAPTURED_STEPS} steps`, async () => {
    const refusal = await link.request({ do: "capture", steps: CAPTURED_STEPS });
    setText(error, dated(refusal));
    if (!refusal) [view.tab, view.wantsKernels] = ["streams", true];
    view.redraw();
  });
  capture.title = "Records which kernels run, and opens them in the Streams tab";
  const text = make("p", {}, pace, " ", count, " ", verdict, " ", advice);
  const element = make(
    "div",
    { class: "gd-step-verdict", role: "group", "aria-label": "Step time" },
    text,
    capture,
    error,
  );
  return {
    element,
    draw() {
      const [status, breakdown] = [view.part("steps"), view.part("time_breakdown")];
      element.hidden = !status;
      if (!status) return;
      const hasStopped = view.now - status.end_time > STALE_SECONDS + 3 * status.step_seconds;
      const total = status.count.toLocaleString("en");
      const hasPauses = status.with_pauses_seconds > NOTABLE_PAUSES * status.step_seconds;
      const overall = hasPauses ? `, or ${formatDuration(status.with_pauses_seconds)} with the pauses` : "";
      setText(pace, `${formatDuration(status.step_seconds)} a step${overall}.`);
      setText(count, hasStopped ? `The last of ${total} ended at ${timeOfDay(status.end_time)}.` : null);
      setText(verdict, breakdown?.verdict);
      setText(advice, breakdown?.advice);
      element.classList.toggle("gd-warning", Boolean(view.part("idle_finding")));
      link.gate(capture, "capture", {
        isWanted: !hasStopped && breakdown?.limit && options.panels.includes("streams"),
      });
    },
  };
}
