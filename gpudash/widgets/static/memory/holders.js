// Names the holders of a GPU's memory on request, and releases what Python and cuBLAS keep unasked.

import { button, make, setText } from "../core/dom.js";
import { formatBytes } from "../core/format.js";
import { longTable } from "../core/components.js";

/** @import {Context, Result} from "../core/types" */

const RELEASES = [
  ["Release tracebacks", "tracebacks", "Forgets the last exception. %debug then has nothing to open."],
  ["Release outputs", "outputs", "Forgets Out, _ and _7. What the notebook shows stays."],
  ["Release cuBLAS workspaces", "cublas_workspaces", "Only between cells, and with no CUDA graph alive."],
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
export function holders({ store, link, view }) {
  /** The process and GPU that the list is of. */
  let subject = "";
  let isBusy = false;
  const subjectNow = () => `${store.cursor?.[0]} ${view.device?.key}`;

  /**
   * @param {string} doing
   * @param {object} command
   */
  async function ask(doing, command) {
    isBusy = true;
    setText(status, doing);
    view.redraw();
    const { refusal, value } = await link.fetchJson(command);
    setText(status, null);
    setText(error, refusal);
    isBusy = false;
    view.redraw();
    return value;
  }

  async function search() {
    const asked = (subject = subjectNow());
    const found = await ask("Searching, or waiting for the cell to end…", { do: "holders", device: view.device?.uuid });
    if (!found || asked !== subject) return;
    const note = [found.note, `As of ${new Date().toLocaleTimeString([], { hourCycle: "h23" })}.`]
      .filter(Boolean)
      .join(" ");
    list.replaceChildren(
      longTable("Holders", ["Name", "Size", "What it holds", "To free it"], found.items, cellsOf, note),
    );
  }

  /** @param {string} what */
  async function release(what) {
    const freed = await ask("Releasing…", { do: "release", what });
    if (freed === undefined) return;
    await search();
    setText(status, `Freed ${formatBytes(freed)}${freed ? ", which stays cached for this process" : ""}.`);
  }

  const find = button("Find holders", search);
  const releases = RELEASES.map(([label, what, title]) =>
    Object.assign(
      button(label, () => release(what)),
      { title },
    ),
  );
  const [status, error] = [
    make("span", { role: "status", hidden: "" }),
    make("p", { class: "gd-error", role: "alert", hidden: "" }),
  ];
  const list = make("div", { class: "gd-holders" });
  const bar = make(
    "div",
    { class: "gd-spread" },
    make("div", { class: "gd-row" }, find, status),
    make("div", { class: "gd-row" }, ...releases),
  );
  return {
    element: make("div", { class: "gd-stacked" }, bar, error, list),
    draw() {
      if (subject !== subjectNow()) {
        subject = subjectNow();
        list.replaceChildren(make("p", { class: "gd-notes" }, link.accepts("holders") ? UNASKED : ""));
      }
      find.hidden = !link.accepts("holders");
      for (const each of releases) each.hidden = !link.accepts("release");
      for (const each of [find, ...releases]) each.disabled = isBusy;
      if (view.takeMemoryRequest("holders")) void search();
    },
  };
}
