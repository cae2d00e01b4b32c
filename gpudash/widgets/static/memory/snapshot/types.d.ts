import type { Result } from "../../core/types";

type Column = Float64Array;

/** The first and the last, both included. */
export type Moments = [number, number];

export interface Lifetimes {
  born: Column;
  died: Column;
  address: Column;
  size: Column;
  stream: Column;
}

/** In order of birth. */
export interface Allocations extends Lifetimes {
  /** For how many moments before it died it was waiting for another stream. */
  waits: Column;
  /** How much larger its block is. */
  slack: Column;
  stack: Column;
  use: Column;
}

interface Rows {
  items: Result[];
  note: string | null;
}

export interface DeviceData {
  summary: Result;
  ticks: Column;
  ticksPerUnit: number;
  allocations: Omit<Allocations, "died"> & { lasts: Column };
  extents: Lifetimes & { pool: Column; is_small: Column; page: Column };
  events: Record<"isOom" | "moment" | "start" | "end" | "text" | "stack", Column>;
  eventTexts: string[];
  /** Paragraphs, by moment, for the last few. */
  oomReports: Record<number, string[]>;
  /** The call sites that have a band and a colour of their own. */
  leaders: number[];
  leaks: Rows;
  growth: Rows | null;
}

export type Frame = [name: string, filename: string, line: number, owner: number, label: string];

export interface Lists {
  items: Column;
  ends: Column;
}

/** From `analysis/snapshot/page_data.py`. */
export interface PackedSnapshot {
  name: string;
  /** The snapshot that `growth` compares it with. */
  other: string | null;
  otherIsLater: boolean;
  warnings: string[];
  devices: DeviceData[];
  mainDevice: number | null;
  pools: string[];
  uses: string[];
  notes: Record<"noStacks" | "derived" | "inferred", string>;
  frames: Frame[];
  stacks: { frames: Lists; path: Lists };
  steps: string[];
  siteOfStack: Column;
  sites: [label: string, filename: string | null][];
  /** By device, in an offline page. */
  whatIf: Record<number, WhatIfData> | null;
}

export interface WhatIfTable {
  rows: { cells: Record<string, string>; verdict: string; traces: object[] }[];
  basis: string;
  /** Of the recorded run. */
  traces: object[];
  layout: object;
}

/** From `widgets/what_if_page.py`. */
export interface WhatIfData {
  advice: string;
  isRefusal?: boolean;
  environment?: string | null;
  table?: WhatIfTable;
}

/** How a live page has a snapshot's history replayed. */
export interface Replayer {
  replay(name: string, device: number, totalBytes: number | null): Promise<WhatIfData>;
  isAvailable(): boolean;
  waiting(): string;
}

/** A block. */
export interface Tile {
  address: number;
  size: number;
  /** Its allocation, or `FREE`. */
  row: number;
  isPending: boolean;
  /** Of a free one, the bytes in whole pages or in a whole segment. */
  whole: number;
}

export interface Segment {
  address: number;
  size: number;
  stream: number;
  pool: number;
  isSmall: number;
  /** 0 unless it is expandable. */
  page: number;
  tiles: Tile[];
}

export interface Group {
  stream: number;
  pool: number;
  isSmall: number;
  segments: Segment[];
}

/** Those of `model.snapshot.Pool`. */
export type Figures = Record<
  | "segments"
  | "reserved_bytes"
  | "free_bytes"
  | "pending_free_bytes"
  | "largest_free_block_bytes"
  | "releasable_bytes"
  | "idle_private_bytes"
  | "fragmentation_share",
  number
>;
