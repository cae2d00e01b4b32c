// The types that the page's modules share.

/** The part of anywidget's model that we use. */
export interface Model {
  get(name: string): any;
  on(event: string, listener: (content: any, buffers: DataView[]) => void): void;
  send(content: object): void;
  /** Jupyter's, which other hosts may lack. */
  widget_manager?: { get_model(id: string): Promise<any> };
}

/** Holds the messages that come before the page's code has loaded. */
export interface Inbox {
  early: [any, DataView[]][];
  deliver(content: any, buffers: DataView[]): void;
}

/** From `widgets/wire.py`. */
export interface Assets {
  /** Absent until `plotlyLoaded`. */
  Plotly: any;
  plotlyLoaded: Promise<void>;
  unpack(packed: DataView): Promise<any>;
  charts: Record<string, { data: any[]; layout: any }>;
  colors: Record<string, string>;
  siteColors: string[];
  /** Each kind of bar's label, and the meaning whose colour it has. */
  traceKinds: [string, string][];
  /** By bucket width, where 0 stands for the samples themselves. */
  keptSeconds: Record<string, number>;
  slowTickSeconds: number;
}

export interface Options {
  panels: string[];
}

/** What became of a command. */
export interface Outcome {
  refusal: string | null;
  answer?: DataView;
}

export type Cell = number | null;

/** `model.updates.Update`. */
export interface Update {
  timeline: string;
  after: number;
  upto: number;
  now: number;
  parts: Record<string, any>;
  samples: Record<string, Cell[]>;
  buckets: Record<string, Record<string, Cell[]>>;
  marks: Mark[];
}

export interface Mark {
  time: number;
  kind: string;
  text: string;
  device_key: string | null;
}

/** A sample, or a bucket that starts at `time`. */
export interface Row {
  time: number;
  low: Cell;
  high: Cell;
  mean: Cell;
  width: number;
}

/** Any `model.result.Result`. */
export interface Result {
  missing?: Record<string, string>;
  [field: string]: any;
}

export type Range = [number, number];

/** What a panel is built with. */
export interface Context {
  assets: Assets;
  options: Options;
  store: import("./store.js").Store;
  link: import("./link.js").Link;
  view: import("./view.js").View;
}

export interface Panel {
  element: HTMLElement;
  /** `device` is the chosen GPU, if there is any. */
  draw(device: Result | undefined): void;
  close?(): void;
}
