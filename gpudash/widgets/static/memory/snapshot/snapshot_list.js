// Chooses among the kept snapshots: the one to show, and the one to compare it with.

import { button, make, setChildren } from "../../core/dom.js";

/** @import {Context, Result} from "../../core/types" */
/** @import {PackedSnapshot} from "./types" */

/**
 * @param {HTMLSelectElement} select
 * @param {Result[]} items
 * @param {string | null} chosen
 */
function fill(select, items, chosen) {
  const label = (/** @type {Result} */ { name, has_history }) => `${name}${has_history ? ", with history" : ""}`;
  const options = items.map((item) => make("option", { value: item.name }, label(item)));
  setChildren(select, options);
  if (select.value !== chosen) select.value = chosen ?? "";
}

/**
 * @param {Context} context
 * @param {(name: string, against: string | null) => void} show
 * @param {(name: string) => void} remove
 */
export function snapshotList({ store, link }, show, remove) {
  const shown = make("select", { "aria-label": "Snapshot", change: () => show(shown.value, null) });
  const other = make("select", { change: () => show(shown.value, other.value) });
  const compare = make("label", { class: "gd-row" }, "Compare with", other);
  const remover = button("Remove", ({ detail }) => detail > 1 || remove(shown.value)); // a double click removes one
  const count = make("span", { class: "gd-notes" });
  const element = make("div", { class: "gd-row" }, shown, remover, compare, count);
  return {
    element,
    /**
     * @param {PackedSnapshot | undefined} data
     * @param {boolean} isBusy
     */
    draw(data, isBusy) {
      /** @type {{items: Result[], most: number}} */
      const { items, most } = store.parts.get("snapshots") ?? { items: [] };
      element.hidden = !items.length;
      for (const each of [shown, other, remover]) each.disabled = !link.connection.hasKernel;
      remover.disabled ||= isBusy || !data;
      if (isBusy) return; // a choice that is loading stays chosen
      const others = items.filter(({ name }) => name !== data?.name);
      fill(shown, items, data?.name ?? null);
      fill(other, others, data?.other ?? null);
      compare.hidden = !data || !others.length;
      count.textContent = `${items.length} of at most ${most} kept`;
    },
  };
}
