// The System tab. Its facts are read when it opens, when the process or its settings change, and on request.

import { button, copy, make, setText, whenChanged } from "../core/dom.js";
import { sentence, UNKNOWN } from "../core/format.js";
import { torchImport } from "../core/torch_import.js";

/** @import {Context, Panel, Result} from "../core/types" */

const STARTING =
  "Facts about the GPUs need CUDA started. That takes no GPU memory, but this process can then neither fork CUDA workers nor change CUDA_VISIBLE_DEVICES.";

/** @param {Result} fact */
const factRow = ({ key, label, shown, missing, warning }) =>
  make(
    "tr",
    { "data-fact": key, class: warning ? "gd-error" : "", title: warning ?? missing?.value ?? key },
    make("th", { scope: "row" }, String(label)),
    ...shown.map((/** @type {string} */ text) => make("td", {}, text === "-" ? UNKNOWN : text)),
  );

/** @param {Result} section */
const isWide = ({ columns }) => columns.length > 2;

/** @param {Result} section */
function sectionOf(section) {
  const { title, columns, facts, note } = section;
  /** @type {Result[]} */
  const rows = facts;
  const headings = ["", ...columns].map((name) => make("th", { scope: "col" }, name));
  const head = columns.length ? [make("thead", {}, make("tr", {}, ...headings))] : [];
  const table = make("table", { "aria-label": title }, ...head, make("tbody", {}, ...rows.map(factRow)));
  table.hidden = rows.every(({ value }) => value === null);
  const reasons = new Set(
    rows.flatMap(({ missing }) => (missing?.value ? [`${UNKNOWN} ${sentence(missing.value)}`] : [])),
  );
  const notes = [...reasons, note].filter(Boolean).map((text) => make("p", { class: "gd-notes" }, text));
  const kind = isWide(section) ? "gd-wide" : "";
  return make("section", { class: kind }, make("h3", {}, String(title)), make("div", {}, table), ...notes);
}

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function system(context) {
  const { store, link, view } = context;
  /** @type {{system: Result, markdown: string} | undefined} */
  let answer;
  let [isAsking, isStale] = [false, false];

  async function read() {
    [isAsking, isStale] = [true, false];
    const { refusal, value } = await link.fetchJson({ do: "system" });
    if (value?.markdown !== answer?.markdown) setText(copier, "Copy as Markdown");
    [answer, isAsking] = [value, false];
    setText(error, refusal);
    /** @type {Result[]} */
    const sections = answer?.system.sections ?? [];
    const found = sections.flatMap(({ facts }) => facts).filter(({ warning }) => warning);
    warnings.replaceChildren(...found.map(({ warning }) => make("p", { class: "gd-error" }, `⚠ ${warning}`)));
    // Wide ones go first, or a section above one would have a row of columns to itself.
    grid.replaceChildren(...[...sections.filter(isWide), ...sections.filter((each) => !isWide(each))].map(sectionOf));
    view.redraw();
  }

  async function startCuda() {
    starter.disabled = true;
    const { refusal } = await link.fetch({ do: "start_cuda" });
    starter.disabled = false;
    if (refusal) setText(error, refusal);
    else await read();
  }

  const importer = torchImport(context);
  const starter = button("Start CUDA", startCuda);
  const copier = button("Copy as Markdown", async () => {
    if (answer) setText(copier, (await copy(answer.markdown)) ? "Copied" : "The browser refused. Use gpudash status.");
  });
  const start = make("div", { class: "gd-row" }, starter, make("span", { class: "gd-notes" }, STARTING));
  const buttons = make("div", { class: "gd-row" }, button("Refresh", read), copier);
  const [empty, error] = [
    make("p", { class: "gd-empty" }),
    make("p", { class: "gd-error", role: "alert", hidden: "" }),
  ];
  const [warnings, grid] = [make("div", { role: "status" }), make("div", { class: "gd-facts" })];
  const whenProcessChanges = whenChanged();
  const content = make("div", { class: "gd-stacked" }, importer.element, buttons, start, warnings, grid);
  return {
    element: make("div", { class: "gd-stacked" }, error, empty, content),
    draw() {
      const isOffered = link.accepts("system");
      const settings = [...store.parts].filter(([name]) => name.startsWith("setting/")).map(([, { value }]) => value);
      whenProcessChanges([store.cursor?.[0], isOffered, settings.join()], () => (isStale = true));
      if (isStale && isOffered && !isAsking) void read();
      const waiting = answer || !isAsking ? null : "Reading, or waiting for the cell to end…";
      setText(empty, isOffered ? waiting : "Only a running process can be asked about its system.");
      content.hidden = !isOffered || !answer;
      importer.draw(answer?.system.has_torch === false);
      start.hidden = !answer?.system.can_start_cuda || !link.accepts("start_cuda");
    },
  };
}
