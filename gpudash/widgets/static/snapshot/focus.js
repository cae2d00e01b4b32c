// What an explorer is looking at: a device, a range, a moment in it, a search, and a chosen stack.

import { aliveIn, curveOf } from "./past.js";
import { NO_STACK } from "./scene.js";

/** @import {Assets, Range} from "../types" */
/** @import {Past} from "./past.js" */
/** @import {Scene} from "./scene.js" */
/** @import {Moments} from "./types" */

export class Focus {
  /** In the timeline's unit. @type {Range | null} */
  zoom = null;
  search = "";
  /** @type {{title: string, stack: number} | null} */
  chosen = null;
  #assets;
  #redraw;

  /**
   * @param {Scene} scene
   * @param {Past} past
   * @param {Assets} assets
   * @param {() => void} redraw
   */
  constructor(scene, past, assets, redraw) {
    this.scene = scene;
    this.past = past;
    this.#assets = assets;
    this.#redraw = redraw;
    // Where there was an OOM, that is what one has come to see.
    this.moment = Number(Object.keys(past.data.oomReports).at(-1) ?? past.peakMoment);
    this.bands = scene.bandsOfStacks(past, "");
    /** The bytes that match the search, at each moment. */
    this.matching = past.requested;
  }

  /** @returns {Moments} */
  get moments() {
    if (!this.zoom) return this.past.whole;
    return [this.zoom[0] > 0 ? this.past.momentAt(this.zoom[0]) : 0, this.past.momentAt(this.zoom[1])];
  }

  /** @param {Range | null} zoom */
  zoomTo(zoom) {
    this.zoom = zoom;
    if (zoom) this.moment = this.past.highestIn(this.moments, this.matching);
    this.#redraw();
  }

  /** @param {number} moment */
  goTo(moment) {
    const [first, last] = this.moments;
    if (moment < first || moment > last) this.zoom = null;
    this.moment = moment;
    this.#redraw();
  }

  /** @param {string} search */
  searchFor(search) {
    this.search = search;
    this.bands = this.scene.bandsOfStacks(this.past, search);
    const { allocations, lastMoment } = this.past;
    const size = allocations.size.map((bytes, row) => (this.bands[allocations.stack[row]] < 0 ? 0 : bytes));
    this.matching = curveOf({ ...allocations, size }, lastMoment);
    this.#redraw();
  }

  /**
   * @param {string} title
   * @param {number} stack
   */
  choose(title, stack) {
    this.chosen = { title, stack };
    this.#redraw();
  }

  /**
   * The allocations that match the search.
   * @param {Moments} moments
   */
  alive(moments = [this.moment, this.moment]) {
    const { allocations } = this.past;
    return aliveIn(allocations, moments).filter((row) => this.bands[allocations.stack[row]] >= 0);
  }

  /** @param {number[]} rows */
  bySite(rows) {
    return this.past.totals(rows, (row) => this.scene.data.siteOfStack[this.past.allocations.stack[row]]);
  }

  /**
   * Why a list of these allocations says little.
   * @param {number[]} rows
   */
  whyBare(rows) {
    if (!rows.length)
      return this.search ? "Nothing that was alive then matches the search." : "Nothing was alive then.";
    return rows.every((row) => this.past.allocations.stack[row] === NO_STACK) ? this.scene.data.notes.noStacks : null;
  }

  /** @param {number} site */
  colorOfSite(site) {
    const { siteColors } = this.#assets;
    return siteColors[this.past.data.leaders.indexOf(site)] ?? siteColors[siteColors.length - 1];
  }

  /** @param {number} stack */
  colorOfStack(stack) {
    return this.colorOfSite(this.scene.data.siteOfStack[stack]);
  }
}
