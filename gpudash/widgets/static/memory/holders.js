// Names the holders of a GPU's memory on request, and releases what Python and cuBLAS keep unasked.

import { button, errorLine, make, reveal, setText } from "../core/dom.js";
import { dated, formatBytes, timeOfDay } from "../core/format.js";
import { longTable } from "../core/components.js";

/** @import {Context, Result} from "../core/types" */

const RELEASES = [
  { label: "Release tracebacks", what: "tracebacks", title: "Forgets the last exception, so no debugger can open it." },
  {
    label: "Release outputs",
    what: "outputs",
    title: "Forgets Out, _ and _7. What the notebook shows stays.",
    needsCells: true,
  },
  {
    label: "Release cuBLAS workspaces",
    what: "cublas_workspaces",
    title: "Only between cells, and with no CUDA graph alive.",
    needsCells: true,
  },
];
const UNASKED = "The search runs only when you ask. It pauses the program for about a second.";

/** @param {Result} holder */
function cellsOf({ name, size_bytes, bytes_by_use, shared_with, release, note }) {
  const uses = Object.entries(bytes_by_use).map(([use, size], _, all) =>
    all.length > 1 ? `${use} ${formatBytes(size)}` : use,
  );
  const shared = shared_with.length ? `Also held by ${shared_with.join(", ")}.` : "";
  const details = [uses.join(", "), shared, note].filter(Boolean).map((text) => make("div", {}, text));
  return [
    make("code", {}, name),
    formatBytes(size_bytes),
    make("div", {}, ...details),
    make("code", {}, release ?? ""),
  ];
}

/** @param {Context} context */
export function holders({ link, view }) {
  /** What is being done. @type {string | null} */
  let activity = null;
  /** @type {string | null} */
  let outcome = null;

  /**
   * @param {string} doing
   * @param {object} command
   */
  async function ask(doing, command) {
    [activity, outcome] = [doing, null];
    view.redraw();
    const { refusal, value } = await link.fetchJson(command);
    setText(error, dated(refusal));
    activity = null;
    view.redraw();
    return value;
  }

  /** The GPU that this list is of. @type {Result | undefined} */
  let device;

  async function search() {
    const found = await ask("Searching…", { do: "holders", device: device?.uuid });
    if (!found) return;
    const note = [found.note, `As of ${timeOfDay()}.`].filter(Boolean).join(" ");
    list.replaceChildren(
      longTable("Holders", ["Name", "Size", "What it holds", "To free it"], found.items, cellsOf, note),
    );
    reveal(element);
  }

  /** @param {string} what */
  async function release(what) {
    const freed = await ask("Releasing…", { do: "release", what });
    if (freed === undefined) return;
    await search();
    outcome = dated(`Freed ${formatBytes(freed)}${freed ? ", which stays cached for this process" : ""}.`);
  }

  const find = button("Find holders", search);
  const releases = RELEASES.map(({ label, what, title }) =>
    Object.assign(
      button(label, () => release(what)),
      { title },
    ),
  );
  const [status, error] = [make("span", { role: "status", hidden: "" }), errorLine()];
  const unasked = make("p", { class: "gd-notes" }, UNASKED);
  const list = make("div", { class: "gd-holders" }, unasked);
  const bar = make(
    "div",
    { class: "gd-spread" },
    make("div", { class: "gd-row" }, find, status),
    make("div", { class: "gd-row" }, ...releases),
  );
  const element = make("div", { class: "gd-stacked" }, bar, error, list);
  return {
    element,
    /** @param {Result} shown */
    draw(shown) {
      device = shown;
      link.gate(find, "holders", { isBusy: activity });
      unasked.hidden = find.hidden;
      releases.forEach((each, index) =>
        link.gate(each, "release", { isWanted: link.hasCells || !RELEASES[index].needsCells, isBusy: activity }),
      );
      setText(status, activity ? link.waiting(activity) : outcome);
      if (view.takeMemoryRequest("holders")) {
        reveal(element);
        void search();
      }
    },
  };
}
