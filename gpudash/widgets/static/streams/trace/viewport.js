// Which stretch of a trace is in view, and the finest bars that the page has for it.

/** @import {Range} from "../../core/types" */
/** @import {Stretch, TraceData} from "./types" */

const NARROWEST_NANOSECONDS = 1000;

/** @typedef {(range: Range) => Promise<Stretch | undefined>} FetchStretch */

/** The range of a trace that is in view. It fetches finer bars as the user zooms in. */
export class Viewport {
  /** What a table or a key has pointed at. @type {Range | null} */
  marked = null;
  /** @type {Stretch | null} */
  #detail = null;
  /** The range for which detail was last asked. @type {Range | null} */
  #asked = null;
  isFetching = false;
  #fetchStretch;

  /**
   * @param {TraceData} trace
   * @param {() => void} redraw
   * @param {FetchStretch} [fetchStretch]
   */
  constructor(trace, redraw, fetchStretch) {
    this.trace = trace;
    this.redraw = redraw;
    this.#fetchStretch = fetchStretch;
    this.end = Math.max(trace.duration, NARROWEST_NANOSECONDS);
    /** @type {Range} */
    this.range = [0, this.end];
  }

  get span() {
    return this.range[1] - this.range[0];
  }

  /** @param {Range} range */
  zoomTo([from, to]) {
    const span = Math.min(this.end, Math.max(NARROWEST_NANOSECONDS, to - from));
    const start = Math.min(this.end - span, Math.max(0, (from + to - span) / 2));
    this.range = [start, start + span];
    this.redraw();
  }

  /**
   * @param {number} factor of the span
   * @param {number} [fixed] the time that stays where it is
   */
  scale(factor, fixed = this.range[0] + this.span / 2) {
    const bounded = Math.max(factor, NARROWEST_NANOSECONDS / this.span);
    this.zoomTo([fixed + (this.range[0] - fixed) * bounded, fixed + (this.range[1] - fixed) * bounded]);
  }

  /** @param {number} share of the span */
  pan(share) {
    this.zoomTo([this.range[0] + share * this.span, this.range[1] + share * this.span]);
  }

  /** @param {Range} range */
  reveal([from, to]) {
    this.marked = [from, to];
    this.zoomTo([2 * from - to, 2 * to - from]);
  }

  /**
   * The best there is now. If that is too coarse, a finer one is asked for, one request at a time.
   * @param {number} columns
   */
  stretch(columns) {
    const [detail, [from, to]] = [this.#detail, this.range];
    const best = detail && detail.start <= from && to <= detail.end ? detail : this.trace.window;
    if (best.resolution > this.span / columns && !this.isFetching && this.#asked !== this.range) void this.#refine();
    return best;
  }

  async #refine() {
    if (!this.#fetchStretch) return;
    const [[from, to], margin] = [(this.#asked = this.range), this.span / 2];
    this.isFetching = true;
    try {
      this.#detail =
        (await this.#fetchStretch([Math.max(0, Math.floor(from - margin)), Math.ceil(to + margin)])) ?? this.#detail;
    } finally {
      this.isFetching = false;
      this.redraw();
    }
  }
}
