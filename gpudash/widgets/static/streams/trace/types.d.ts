// Mirrors `analysis/trace/page_data.py`. Times are nanoseconds from the trace's start, and -1 stands for none.

import type { Result } from "../../core/types";

type Column = "lane" | "start" | "length" | "kind" | "name" | "operator" | "size" | "count" | "idle";

/** The bars between two times. Those shorter than `resolution` are merged. */
export interface Stretch {
  start: number;
  end: number;
  resolution: number;
  names: string[];
  shortNames: string[];
  bars: Record<Column, Float64Array>;
}

export interface TraceData {
  name: string;
  notes: string[];
  duration: number;
  lanes: string[];
  gpus: Result[];
  streams: Result[];
  kernels: Result[];
  gaps: Result[];
  syncs: Result[];
  copies: Result[];
  /** How many rows each list had before it was cut. */
  totals: Record<string, number>;
  window: Stretch;
}
