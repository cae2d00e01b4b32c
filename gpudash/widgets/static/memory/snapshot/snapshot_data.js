// A snapshot as `analysis/snapshot/page_data.py` sends it.

import { unpackColumns } from "../../core/packing.js";
import { DeviceHistory } from "./device_history.js";

/** @import {Lists, PackedSnapshot} from "./types" */

export const NO_STACK = 0;

/**
 * @param {Lists} lists
 * @param {number} index
 */
const listAt = ({ items, ends }, index) => [...items.subarray(index ? ends[index - 1] : 0, ends[index])];

/** One snapshot: its stacks and call sites, and each device's history. */
export class SnapshotData {
  /** @param {DataView | Uint8Array} packed */
  static async from(packed) {
    return new SnapshotData(await unpackColumns(packed));
  }

  /** @param {PackedSnapshot} data */
  constructor(data) {
    this.data = data;
    this.devices = new Map(data.devices.map((device) => [Number(device.summary.device), new DeviceHistory(device)]));
  }

  /**
   * Innermost first.
   * @param {number} stack
   */
  framesOf(stack) {
    return listAt(this.data.stacks.frames, stack).map((frame) => this.data.frames[frame]);
  }

  /**
   * Its steps in a flame graph, outermost first.
   * @param {number} stack
   */
  pathOf(stack) {
    return listAt(this.data.stacks.path, stack);
  }

  /** @param {number} stack */
  labelOf(stack) {
    return this.data.sites[this.data.siteOfStack[stack]][0];
  }

  /**
   * By stack: its band on the timeline, or -1 if no frame has the text in it.
   * @param {DeviceHistory} history
   * @param {string} search
   */
  bandsOfStacks({ data: { leaders } }, search) {
    const text = search.toLowerCase();
    const hits = this.data.frames.map(([name, file, line, , label]) =>
      `${file}:${line} ${name}\n${label}`.toLowerCase().includes(text),
    );
    return this.data.siteOfStack.map((site, stack) => {
      if (text && !listAt(this.data.stacks.frames, stack).some((frame) => hits[frame])) return -1;
      return leaders.includes(site) ? leaders.indexOf(site) : leaders.length;
    });
  }
}
