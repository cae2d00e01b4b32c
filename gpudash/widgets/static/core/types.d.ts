// The types that the page's modules share.

/** The part of anywidget's model that we use. */
export interface Model {
  get(name: string): any;
  on(event: string, listener: (content: any, buffers: DataView[]) => void): void;
  send(content: object): void;
  /** Jupyter's, which other hosts may lack. */
  widget_manager?: {
    get_model(id: string): Promise<any> | undefined;
    kernel?: { status: string; connectionStatus: string } | null;
  };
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
  phaseColors: Record<string, string>;
  /** What to say while no step has been timed. */
  noSteps: string;
  /** Each kind of bar's label, and the meaning whose colour it has. */
  traceKinds: [string, string][];
  /** By bucket width, where 0 stands for the samples themselves. */
  keptSeconds: Record<string, number>;
  slowTickSeconds: number;
  unviewedSeconds: number;
}

export interface Options {
  panels: string[];
}

/** All that the state of the connection is decided from. */
export interface Evidence {
  parts: Map<string, any>;
  /** What the host says. One that is unreachable may come back. */
  kernel: "connected" | "unreachable" | "gone";
  updates: "fresh" | "awaited" | "overdue";
  /** Whether the kernel has said that it cannot read messages until its cell ends. */
  isDeaf: boolean;
  isServed: boolean;
}

export interface Connection {
  state: "connecting" | "live" | "kernel busy" | "no signal" | "ended" | "lost" | "replay";
  /** What is wrong between the page and its kernel, and what to do. */
  trouble: string | null;
  /** Whether the kernel is being heard. It keeps the list of jobs, and the snapshots of those that have ended. */
  hasKernel: boolean;
  /** Whether the source has a process that may still be running. */
  hasProcess: boolean;
  /** Whether that process will act on a command. */
  isAnswering: boolean;
  /** Whether the latest figures are those of now. */
  isPresent: boolean;
  /** Whether commands are waiting for the end of a cell. */
  isDeaf: boolean;
  /** What an unanswered command is waiting for, if that is known. */
  delay: string | null;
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

/** What fills a trace of `figures/charts.py`. */
export interface TraceMeta {
  series?: string;
  /** The series that takes its place while short steps run. */
  floor?: string;
  divisor: number;
  is_shade?: boolean;
  is_band?: boolean;
  marks?: string;
  spans?: string;
  level: number;
}

export type Range = [number, number];

/** What a panel is built with. */
export interface Context {
  assets: Assets;
  options: Options;
  store: import("./store.js").Store;
  link: import("./source_link.js").SourceLink;
  view: import("./view.js").View;
}

export interface Panel {
  element: HTMLElement;
  /** `device` is the chosen GPU, if there is any. */
  draw(device: Result | undefined): void;
  close?(): void;
}
