// The published processes, with the ranks of a run side by side. A click opens one.

import { make, setChildren, setText } from "../core/dom.js";
import { formatField } from "../core/format.js";
import { Table } from "../core/table.js";

/** @import {Context, Result} from "../core/types" */

const FIGURES = {
  GPUs: "gpus",
  "Busy, 10 s": "utilization_percent",
  Allocated: "allocated_bytes",
  Reserved: "reserved_bytes",
};
const HEADINGS = ["Command", "Rank", "PID", ...Object.keys(FIGURES), ""];
const NONE_YET = "No job is published. Start one with `gpudash run train.py`, or call gpudash.publish() in it.";

/** @param {Result} job */
const nameOf = (job) => (job.rank === null ? `pid ${job.pid}` : `rank ${job.rank}`);

/**
 * @param {Result} job
 * @param {HTMLElement} button
 */
function cellsOf(job, button) {
  const states = [job.ended && "ended", job.read_only && "read-only"].filter(Boolean);
  const oddities = job.oddities.length ? [make("span", { class: "gd-trouble" }, `▲ ${job.oddities.join("; ")}`)] : [];
  return [
    make("td", {}, job.command, ...states.map((state) => make("span", { class: "gd-tag" }, `${state}`)), ...oddities),
    ...["rank", "pid", ...Object.values(FIGURES)].map((field) =>
      make("td", { title: job.missing?.[field] ?? "" }, formatField(job, field)),
    ),
    make("td", {}, button),
  ];
}

/**
 * For each run whose ranks disagree, a row per setting and a column per rank.
 * @param {Result[]} jobs
 */
function settingTables(jobs) {
  const differing = jobs.filter((job) => Object.keys(job.differing_settings).length);
  return [...new Set(differing.map(({ group }) => group))].map((group) => {
    const ranks = differing.filter((job) => job.group === group);
    const keys = new Set(ranks.flatMap((job) => Object.keys(job.differing_settings)));
    const table = new Table("Settings that differ between ranks", ["", ...ranks.map(nameOf)]);
    table.draw([...keys].map((key) => [key, ...ranks.map((job) => formatField(job.differing_settings, key))]));
    return table.element;
  });
}

/** @param {Context} context */
export function jobs({ store, link, view }) {
  /** @param {number | null} pid */
  async function open(pid) {
    setText(error, await link.request({ do: "open", pid }));
    view.reset();
  }
  const body = make("tbody", {
    click: (/** @type {MouseEvent} */ { target }) => {
      const pid = target instanceof HTMLButtonElement && target.dataset.pid;
      if (pid) open(Number(pid));
    },
  });
  const head = make("thead", {}, make("tr", {}, ...HEADINGS.map((heading) => make("th", { scope: "col" }, heading))));
  const table = make("table", { "aria-label": "Jobs" }, head, body);
  const home = make(
    "button",
    { type: "button", class: "gd-button", click: () => open(null) },
    "Back to this page's kernel",
  );
  const [title, note, differences] = [
    make("summary"),
    make("p", { class: "gd-notes" }),
    make("div", { class: "gd-differences" }),
  ];
  const error = make("p", { class: "gd-error", role: "alert", hidden: "" });
  const element = make("details", { class: "gd-jobs", open: "" }, title, note, table, differences, error, home);

  return {
    element,
    draw() {
      /** @type {{items: Result[], note: string | null, opened: number | null, has_home: boolean} | undefined} */
      const listing = store.parts.get("jobs");
      element.hidden = !listing || (!listing.has_home && listing.items.length < 2);
      if (!listing || element.hidden) return;
      const odd = listing.items.filter((job) => job.oddities.length).map(nameOf);
      setText(title, `Jobs (${listing.items.length})${odd.length ? `, standing out: ${odd.join(", ")}` : ""}`);
      setText(note, listing.note ?? (listing.items.length ? null : NONE_YET));
      table.hidden = !listing.items.length;
      home.hidden = !listing.has_home || listing.opened === null;
      listing.items.forEach((job, index) => {
        const isOpen = job.pid === listing.opened;
        const attributes = {
          type: "button",
          class: "gd-button",
          "data-pid": `${job.pid}`,
          "aria-pressed": `${isOpen}`,
        };
        const button = make(
          "button",
          { ...attributes, "aria-label": `Open pid ${job.pid}` },
          isOpen ? "Shown" : "Open",
        );
        const row = body.children[index] ?? body.appendChild(make("tr"));
        setChildren(row, cellsOf(job, button)); // cell by cell, so that a click in progress keeps its button
        row.ariaCurrent = String(isOpen);
      });
      while (body.children.length > listing.items.length) body.lastElementChild?.remove();
      setChildren(differences, settingTables(listing.items));
    },
  };
}
