// A cell for each rank, coloured by one figure. The arrow keys move through it.

import { choice, make, setText, whenChanged } from "../core/dom.js";
import { formatField } from "../core/format.js";

/** @import {ListedRank, ListedRun} from "./types" */

const COLORS = { bytes: "reserved", seconds: "allocated", percent: "busy", share: "busy" };
const MOST_NUMBERED = 64;
// The strongest colour takes a difference of a quarter, so that ranks that barely differ look the same.
const LEAST_SPAN = 0.25;
const [PALEST, STRONGEST] = [15, 85];

/**
 * @param {ListedRank} rank
 * @param {ListedRun} run
 */
function describe({ label, place, figures, oddities, is_silent }, { columns }) {
  const values = Object.entries(columns).map(([field, name]) => `${name} ${formatField(figures, field)}`);
  return [`${label}, ${place}`, is_silent ? "Not reporting" : values.join(", "), ...oddities].join(". ");
}

/**
 * @param {ListedRun} run
 * @param {string} field
 */
function scaleOf(run, field) {
  const values = run.ranks.flatMap(({ figures }) => figures[field] ?? []);
  return values.length ? [Math.min(...values), Math.max(...values)] : null;
}

/**
 * @param {number} value
 * @param {number[]} ends
 */
function strengthOf(value, [low, high]) {
  const share = (value - low) / (Math.max(high - low, LEAST_SPAN * high) || 1);
  return `${Math.round(PALEST + (STRONGEST - PALEST) * share)}%`;
}

/**
 * Its owner hears the clicks, on elements with a `data-key`.
 * @param {ListedRun} first the run as it is when the map is made, which gives the choice of figures
 * @param {() => void} redraw
 */
export function heatMap(first, redraw) {
  const figures = choice("Colour by", Object.values(first.columns), redraw);
  const [low, high, ramp] = [make("span"), make("span"), make("span", { class: "gd-ramp" })];
  const scale = make("span", { class: "gd-heat-scale" }, low, ramp, high);
  const pointed = make("p", { class: "gd-notes" });
  /** @type {HTMLButtonElement[]} */
  let cells = [];

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const at = cells.findIndex((cell) => cell === event.target);
    const moves = { ArrowLeft: at - 1, ArrowUp: at - 8, ArrowRight: at + 1, ArrowDown: at + 8, Home: 0, End: Infinity };
    const target = moves[/** @type {keyof moves} */ (event.key)];
    if (target === undefined) return;
    event.preventDefault();
    const next = cells[Math.max(0, Math.min(cells.length - 1, target))];
    [cells[at].tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  }

  /** @type {Element | null} */
  let pointedCell = null;
  const showPointed = () =>
    setText(pointed, pointedCell?.ariaLabel ?? "Point at a rank for its figures. A click opens it.");
  const point = (/** @type {Event} */ { target }) => {
    if (target instanceof HTMLButtonElement) ((pointedCell = target), showPointed());
  };
  const attributes = { class: "gd-heat", role: "group", "aria-label": "Heat map of ranks" };
  const map = make("div", { ...attributes, keydown, pointerover: point, focusin: point });
  const element = make("div", { class: "gd-stacked" }, make("div", { class: "gd-spread" }, figures.element, scale));
  element.append(map, pointed);

  /** @param {ListedRun} run */
  function build({ ranks, is_by_place }) {
    const isNumbered = ranks.length <= MOST_NUMBERED;
    map.classList.toggle("gd-numbered", isNumbered);
    /** @type {Map<string, HTMLElement>} */
    const groups = new Map();
    cells = ranks.map(({ key, rank, place }, index) => {
      const cell = make("button", { type: "button", "data-key": key, tabindex: index ? "-1" : "0" });
      cell.textContent = isNumbered ? `${rank ?? ""}` : "";
      const name = is_by_place ? place : "";
      if (!groups.has(name)) groups.set(name, make("div", {}, ...(name ? [make("span", { title: name }, name)] : [])));
      groups.get(name)?.append(cell);
      return cell;
    });
    pointedCell = null;
    map.replaceChildren(...groups.values());
  }

  const [ifRanksChange, ifAnythingChanges] = [whenChanged(), whenChanged()];
  return {
    element,
    /**
     * @param {ListedRun} run
     * @param {string | null} openedKey
     */
    draw: (run, openedKey) =>
      ifAnythingChanges([run, openedKey, figures.chosen], () => {
        ifRanksChange([run.ranks.map(({ key }) => key).join()], () => build(run));
        const field = Object.keys(run.columns).find((name) => run.columns[name] === figures.chosen) ?? "";
        const ends = scaleOf(run, field);
        element.style.setProperty(
          "--heat",
          `var(--gd-${COLORS[/** @type {keyof COLORS} */ (field.split("_").at(-1))]})`,
        );
        [low, high].forEach((label, end) => setText(label, ends && formatField({ [field]: ends[end] }, field)));
        ramp.hidden = !ends;
        if (ends) ramp.style.setProperty("--strength", strengthOf(ends[1], ends));
        run.ranks.forEach((rank, index) => {
          const [cell, value] = [cells[index], rank.figures[field] ?? null];
          if (ends && value !== null) cell.style.setProperty("--strength", strengthOf(value, ends));
          cell.classList.toggle("gd-unknown", value === null);
          cell.classList.toggle("gd-odd", rank.oddities.length > 0);
          [cell.ariaLabel, cell.ariaPressed] = [describe(rank, run), String(rank.key === openedKey)];
        });
        showPointed();
      }),
  };
}
