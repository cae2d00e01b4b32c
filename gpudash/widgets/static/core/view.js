// What one view of a dashboard is looking at. None of it needs the kernel, so it all works during a busy cell.

/** @import {Range, Result} from "./types" */
/** @import {Store} from "./store.js" */

const SHORTEST_RANGE_SECONDS = 10;

/** What the user has chosen in one view of a dashboard: the GPU, the time range, and whether it is paused. */
export class View {
  /** In seconds, `Infinity` for all there is, or `null` until the user chooses. @type {number | null} */
  chosenWindow = null;
  /** @type {Range | null} */
  zoom = null;
  /** @type {string | null} */
  chosenDeviceKey = null;
  /** The open tab, and the open view of the Memory tab. They stay when another source is opened. @type {string | null} */
  tab = null;
  /** @type {string | null} */
  memoryView = null;
  /** The times of the OOMs whose banner was dismissed. @type {Set<number>} */
  dismissedOoms = new Set();
  /** What the OOM banner has asked of the Memory tab. @type {"holders" | "oom_snapshot" | null} */
  memoryRequest = null;
  /** Whether the Streams tab should scroll to its kernels, which a verdict's button has asked for. */
  wantsKernels = false;
  /** @type {{now: number, parts: Map<string, any>} | null} */
  #frozen = null;
  #store;

  /**
   * @param {Store} store
   * @param {() => void} redraw
   */
  constructor(store, redraw) {
    this.#store = store;
    this.redraw = redraw;
  }

  get isPaused() {
    return this.#frozen !== null;
  }

  /** For another source. */
  reset() {
    this.zoom = this.chosenDeviceKey = this.memoryRequest = this.#frozen = null;
  }

  /** @param {number} index CUDA's */
  chooseDevice(index) {
    this.chosenDeviceKey = this.devices.find((device) => device.index === index)?.key ?? this.chosenDeviceKey;
  }

  /** @param {View["memoryRequest"]} memoryRequest */
  requestOfMemoryTab(memoryRequest) {
    [this.tab, this.memoryRequest] = ["memory", memoryRequest];
    this.redraw();
  }

  /** @param {View["memoryRequest"]} memoryRequest */
  takeMemoryRequest(memoryRequest) {
    const isAsked = this.memoryRequest === memoryRequest;
    if (isAsked) this.memoryRequest = null;
    return isAsked;
  }

  togglePause() {
    this.#frozen = this.#frozen ? null : { now: this.#store.now, parts: new Map(this.#store.parts) };
  }

  /**
   * A part as of the moment shown.
   * @param {string} name
   */
  part(name) {
    return (this.#frozen ?? this.#store).parts.get(name);
  }

  /** The moment shown, in Unix seconds. */
  get now() {
    return (this.#frozen ?? this.#store).now;
  }

  /** A file opens whole, and anything that moves shows its last minute, or of scraped figures their last 15. */
  get window() {
    const origin = this.#store.parts.get("origin");
    if (this.#store.parts.has("sampling_note")) return this.chosenWindow ?? 900;
    return this.chosenWindow ?? (origin?.state === "replay" && !origin.process ? Infinity : 60);
  }

  /** @returns {Range} */
  get range() {
    const end = this.now;
    const length = Number.isFinite(this.window) ? this.window : end - this.#store.start;
    return this.zoom ?? [end - Math.max(length, SHORTEST_RANGE_SECONDS), end];
  }

  /** @returns {Result[]} */
  get devices() {
    return this.part("devices") ?? [];
  }

  /** Until the user chooses, the first GPU that the process has allocated on. */
  get device() {
    const chosen = this.devices.find(({ key }) => key === this.chosenDeviceKey);
    return chosen ?? this.devices.find(({ key }) => this.part(`memory/${key}`)?.peak_reserved_bytes) ?? this.devices[0];
  }
}
