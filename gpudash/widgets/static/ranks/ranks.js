// The ranks of a fleet or of many files: the runs, one of them in detail, and the tables under it. A click opens a rank.

import { longTable } from "../core/components.js";
import { errorLine, make, setChildren, setText, whenChanged } from "../core/dom.js";
import { dated } from "../core/format.js";
import { recall, remember } from "../frame/address.js";
import { runView } from "./run_view.js";

/** @import {Context} from "../core/types" */
/** @import {ListedRun, ListedTable, RankListing} from "./types" */

const MOST_NAMED = 4;

/** @param {ListedRun} run */
function oddOnes({ ranks }) {
  const labels = ranks.filter(({ oddities }) => oddities.length).map(({ label }) => label.replace(/^Rank/, "rank"));
  const more = labels.length > MOST_NAMED ? ` and ${labels.length - MOST_NAMED} more` : "";
  return labels.length ? `standing out: ${labels.slice(0, MOST_NAMED).join(", ")}${more}` : "";
}

/**
 * @param {ListedRun} run
 * @param {boolean} isChosen
 */
function runCard(run, isChosen) {
  const odd = [run.trouble, oddOnes(run)].filter(Boolean).join("; ");
  return make(
    "button",
    { type: "button", class: "gd-card", "data-run": run.name, "aria-pressed": String(isChosen) },
    make("b", {}, run.name),
    make("span", { class: "gd-origin" }, run.summary),
    ...(odd ? [make("span", { class: "gd-trouble" }, `▲ ${odd}`)] : []),
  );
}

/**
 * Draws a table anew, as long as the user has made the one that it replaces.
 * @param {ListedTable} table
 * @param {Element | undefined} old
 */
function tableOf({ title, headings, rows, note }, old) {
  return longTable(title, headings, rows, (row) => row, note, old?.querySelector("tbody")?.children.length);
}

/** @param {Context} context */
export function ranks({ store, link, view }) {
  let [chosenName, wantedKey] = [recall("run"), recall("rank")];
  /** @type {{name: string, panel: ReturnType<typeof runView>} | undefined} */
  let shown;
  let openings = 0;

  /** @param {string} key */
  async function open(key) {
    openings++;
    view.redraw();
    const { refusal } = await link.fetch({ do: "open_rank", key });
    openings--;
    setText(error, dated(refusal));
    remember("rank", refusal ? "" : key);
    // The rank's own figures are what was asked for, and on a laptop there is no room for both.
    if (!refusal && list.contains(document.activeElement)) title.focus();
    list.open = Boolean(refusal);
    view.redraw();
  }

  /** @param {MouseEvent} event */
  function click({ target, detail }) {
    const pressed = target instanceof Element && detail <= 1 ? target.closest("button") : null;
    if (pressed?.dataset.key) void open(pressed.dataset.key);
    if (pressed?.dataset.run === undefined) return;
    remember("run", (chosenName = pressed.dataset.run));
    view.redraw();
  }

  const [title, note, error] = [make("summary"), make("p", { class: "gd-notes" }), errorLine()];
  const status = make("p", { class: "gd-notes", role: "status" });
  const cards = make("div", { class: "gd-cards", role: "group", "aria-label": "Runs" });
  const [detail, tables] = [make("div"), make("div", { class: "gd-stacked" })];
  const body = make("div", { class: "gd-stacked", click }, cards, error, status, note, detail, tables);
  const list = make("details", { class: "gd-ranks", open: "", toggle: view.redraw }, title, body);
  const trouble = make("p", { class: "gd-trouble" });
  const element = make("div", {}, list, trouble);
  const ifTablesChange = whenChanged();

  /** @param {RankListing} listing */
  function drawBody(listing) {
    const run = listing.runs.find(({ name }) => name === chosenName) ?? listing.runs[0];
    setChildren(
      cards,
      listing.runs.map((each) => runCard(each, each === run)),
    );
    if (run?.name !== shown?.name) {
      shown = run && { name: run.name, panel: runView(run, view.redraw) };
      detail.replaceChildren(...(shown ? [shown.panel.element] : []));
    }
    shown?.panel.draw(run, store.parts.get("opened_rank").key);
    ifTablesChange([JSON.stringify(listing.tables)], () =>
      tables.replaceChildren(...listing.tables.map((table, index) => tableOf(table, tables.children[index]))),
    );
    setText(note, listing.note);
    setText(status, openings ? link.waiting("Opening…") : null);
    body.classList.toggle("gd-stale", listing.is_stale || !link.connection.hasKernel);
  }

  return {
    element,
    draw() {
      /** @type {RankListing | undefined} */
      const listing = store.parts.get("ranks");
      element.hidden = !listing || !(listing.runs.length || listing.tables.length || listing.note);
      if (!listing) return;
      if (wantedKey && listing.runs.length && link.connection.hasKernel) {
        void open(wantedKey);
        wantedKey = null;
      }
      const { key } = store.parts.get("opened_rank");
      const run = listing.runs.find(({ ranks }) => ranks.some((rank) => rank.key === key));
      setText(
        title,
        [
          run ? `Ranks (${run.ranks.length.toLocaleString("en")})` : "Ranks",
          run?.trouble && `the run ${run.trouble}`,
          run && oddOnes(run),
        ]
          .filter(Boolean)
          .join(", "),
      );
      const opened = run?.ranks.find((rank) => rank.key === key && !rank.is_silent && rank.oddities.length);
      setText(trouble, opened && !list.open ? `▲ ${opened.label} ${opened.oddities.join("; ")}` : null);
      if (list.open) drawBody(listing);
    },
  };
}
