// The page's copy of a history.

/** @import {Cell, Mark, Result, Row, Update} from "./types" */

const MARKS_PER_KIND = 1000;

/**
 * The index of the first row at or after `time`.
 * @param {Row[]} rows
 * @param {number} time
 */
export function indexAt(rows, time) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rows[middle].time < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @param {Cell[]} cells
 * @param {number} width 0 for samples
 * @returns {Row[]}
 */
function rowsOf(cells, width) {
  const rows = [];
  for (let at = 0; at < cells.length; at += width ? 4 : 2) {
    const [low, high, mean] = width ? cells.slice(at + 1, at + 4) : Array(3).fill(cells[at + 1]);
    rows.push({ time: Number(cells[at]), low, high, mean, width });
  }
  return rows;
}

/**
 * Whether the finer rows inside a bucket already reach its extremes.
 * @param {Row} bucket
 * @param {Row[]} finer
 */
function addsNothing(bucket, finer) {
  const inside = finer.slice(0, indexAt(finer, bucket.time + bucket.width));
  return inside.some((row) => row.low === bucket.low) && inside.some((row) => row.high === bucket.high);
}

/** The page's copy of a source's history: its series, marks and parts. */
export class Store {
  /** @type {Map<string, any>} */
  parts = new Map();
  /** @type {Mark[]} */
  marks = [];
  now = 0;
  /** The timeline, and the revision up to which nothing is missing. @type {[string, number] | null} */
  cursor = null;
  /** Rows by series and bucket width. @type {Map<string, Map<number, Row[]>>} */
  #series = new Map();
  #latestRevision = 0;
  #keptSeconds;

  /** @param {Record<string, number>} keptSeconds */
  constructor(keptSeconds) {
    this.#keptSeconds = keptSeconds;
  }

  /** It stays the same when a recording is moved through, which starts a new timeline. */
  get sourceId() {
    return this.cursor?.[0].split(".")[0] ?? null;
  }

  /** @returns {Result[]} */
  get settings() {
    return [...this.parts].filter(([name]) => name.startsWith("setting/")).map(([, setting]) => setting);
  }

  /** It differs whenever the value of any setting does. */
  get settingValues() {
    return JSON.stringify(this.settings.map(({ value }) => value));
  }

  /** Whether an update was lost. */
  get hasGap() {
    return this.cursor === null || this.cursor[1] < this.#latestRevision;
  }

  /**
   * Updates may overlap, or leave a gap for a later one to fill.
   * @param {Update} update
   */
  apply(update) {
    if (this.cursor?.[0] !== update.timeline) {
      [this.parts, this.#series, this.marks] = [new Map(), new Map(), []];
      [this.cursor, this.#latestRevision] = [[update.timeline, 0], 0];
    }
    if (update.upto < this.#latestRevision) return;
    const overlaps = update.after < this.#latestRevision;
    if (update.after <= (this.cursor?.[1] ?? 0)) this.cursor = [update.timeline, update.upto];
    this.#latestRevision = update.upto;
    this.now = update.now;
    for (const [name, value] of Object.entries(update.parts)) this.parts.set(name, value);
    for (const [name, cells] of Object.entries(update.samples)) this.#extend(name, 0, cells, overlaps);
    for (const [name, tiers] of Object.entries(update.buckets)) {
      for (const [width, cells] of Object.entries(tiers)) this.#extend(name, Number(width), cells, overlaps);
    }
    if (update.marks.length) this.#addMarks(update.marks);
  }

  /**
   * @param {string} name
   * @param {number} width
   * @param {Cell[]} cells
   * @param {boolean} overlaps
   */
  #extend(name, width, cells, overlaps) {
    const tiers = this.#series.get(name) ?? new Map();
    const [kept, fresh] = [tiers.get(width) ?? [], rowsOf(cells, width)];
    if (!fresh.length) return;
    const first = indexAt(kept, fresh[fresh.length - 1].time - this.#keptSeconds[width]);
    const older = kept.slice(first, overlaps ? indexAt(kept, fresh[0].time) : kept.length);
    this.#series.set(name, tiers.set(width, older.concat(fresh)));
  }

  /** @param {Mark[]} fresh */
  #addMarks(fresh) {
    const unique = new Map([...this.marks, ...fresh].map((mark) => [JSON.stringify(mark), mark]));
    /** @type {Map<string, number>} */
    const counts = new Map();
    const newestFirst = [...unique.values()].sort((a, b) => b.time - a.time);
    const fits = (/** @type {Mark} */ { kind }) => Number(counts.set(kind, (counts.get(kind) ?? 0) + 1).get(kind));
    this.marks = newestFirst.filter((mark) => fits(mark) <= MARKS_PER_KIND).reverse();
  }

  /**
   * The finest rows that there are for each stretch of time, as `model.timeline.curve_of` gives them.
   * @param {string} name
   */
  rows(name) {
    const tiers = this.#series.get(name) ?? new Map();
    /** @type {Row[]} */
    let rows = [];
    for (const width of [...tiers.keys()].sort((a, b) => a - b)) {
      const older = rows.length ? tiers.get(width).slice(0, indexAt(tiers.get(width), rows[0].time)) : tiers.get(width);
      if (older.length !== 1 || !addsNothing(older[0], rows)) rows = older.concat(rows);
    }
    return rows;
  }

  get seriesNames() {
    return [...this.#series.keys()];
  }

  /** The time of the oldest row. */
  get start() {
    return Math.min(this.now, ...this.seriesNames.map((name) => this.rows(name)[0].time));
  }
}
