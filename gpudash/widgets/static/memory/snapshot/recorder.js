// The switch that records allocations with their stacks, and what that costs.

import { errorLine, make, setText, uniqueId } from "../../core/dom.js";
import { dated } from "../../core/format.js";

/** @import {Context} from "../../core/types" */

const NOT_KEPT =
  "It is still recording, because stopping would erase the history. Another press tries the snapshot again, and then stops even if that fails.";

/**
 * @param {Context} context
 * @param {() => Promise<boolean>} keep takes a snapshot, since torch erases the history when recording stops
 */
export function recorder({ store, link, view }, keep) {
  let isAsking = false;
  /** @type {string | null} */
  let refusal = null;
  async function change() {
    const on = toggle.checked;
    isAsking = true;
    view.redraw();
    // A snapshot that keeps failing must not keep the program slow, so a second press stops it regardless.
    const mustKeep = !on && store.parts.get("allocation_history")?.state === "gpudash";
    if (mustKeep && !(await keep()) && refusal !== NOT_KEPT) refusal = NOT_KEPT;
    else refusal = dated(await link.request({ do: "record_allocations", on, max_entries: Number(bound.value) }));
    isAsking = false;
    view.redraw();
  }
  const toggle = make("input", { type: "checkbox", role: "switch", id: uniqueId(), change });
  const bound = make("select", { "aria-label": "Entries to keep", change: view.redraw });
  const [cost, error] = [make("p", { class: "gd-notes" }), errorLine()];
  const controls = make("div", { class: "gd-row" }, toggle, make("label", { for: toggle.id }, "Record history"), bound);
  return {
    controls,
    notes: make("div", {}, cost, error),
    draw() {
      const status = store.parts.get("allocation_history");
      /** @type {[number, string][]} */
      const costs = store.parts.get("allocation_history_costs") ?? [];
      controls.hidden = !status || !link.offers("record_allocations");
      if (refusal === NOT_KEPT && (controls.hidden || status.state === "off")) refusal = null;
      setText(error, refusal);
      if (controls.hidden) return setText(cost, null);
      if (!bound.length) {
        bound.append(
          ...costs.map(([entries]) =>
            make("option", { value: `${entries}` }, `${entries.toLocaleString("en")} entries`),
          ),
        );
        bound.selectedIndex = 1;
      }
      const isOn = status.state !== "off";
      if (!isAsking) toggle.checked = isOn;
      link.gate(toggle, "record_allocations", { isBusy: isAsking || (isOn && !status.is_switched_on) });
      bound.hidden = isOn;
      const whose = status.state === "gpudash" && !status.is_switched_on ? "record_allocations() is running. " : "";
      const waiting = status.state === "waiting" ? "It begins when the process starts CUDA. " : "";
      setText(cost, whose + waiting + (isOn ? status.cost : costs[bound.selectedIndex]?.[1]));
    },
  };
}
