// Puts a dashboard together: one store and link for the widget, and a view for each place where it is displayed.

import { cards } from "./frame/cards.js";
import { demo } from "./frame/demo.js";
import { make } from "./core/dom.js";
import { header } from "./frame/header.js";
import { jobs } from "./frame/jobs.js";
import { Link } from "./core/link.js";
import { oomBanner } from "./frame/oom_banner.js";
import { unpackColumns } from "./core/packing.js";
import { explorer } from "./memory/snapshot/explorer.js";
import { SnapshotData } from "./memory/snapshot/snapshot_data.js";
import { snapshots } from "./memory/snapshot/snapshots.js";
import { Store } from "./core/store.js";
import { PageRoot } from "./core/page_root.js";
import { needsDevice, tabs } from "./frame/tabs.js";
import { traceView } from "./streams/trace/trace_view.js";
import { traces } from "./streams/trace/traces.js";
import { View } from "./core/view.js";

/** @import {Assets, Context, Inbox, Model, Panel} from "./core/types" */

/**
 * Tells whether anyone can see an element. Returns a function that stops watching.
 * @param {HTMLElement} element
 * @param {(isSeen: boolean) => void} report
 */
function watchVisibility(element, report) {
  let isOnScreen = false;
  const update = () => report(isOnScreen && document.visibilityState === "visible");
  const observer = new IntersectionObserver((entries) => {
    isOnScreen = entries[entries.length - 1].isIntersecting;
    update();
  });
  observer.observe(element);
  document.addEventListener("visibilitychange", update);
  return () => {
    observer.disconnect();
    document.removeEventListener("visibilitychange", update);
    report(false);
  };
}

/**
 * @param {HTMLElement} host
 * @param {Omit<Context, "view">} shared
 */
function mount(host, shared) {
  const { assets, options, store, link } = shared;
  const page = new PageRoot();
  page.isSeen = false;
  const context = { ...shared, view: new View(store, page.redraw) };
  const showsGpus = options.panels.some(needsDevice);
  const alone = { snapshot: snapshots, trace: traces }[options.panels[0]];
  const builders = alone ? [alone] : [header, oomBanner, jobs, demo, ...(showsGpus ? [cards] : []), tabs];
  /** @type {Panel[]} */
  const sections = builders.map((build) => build(context));
  const elements = sections.map(({ element }) => element);
  const withCharts = showsGpus ? sections.at(-1) : null;
  page.open(host, assets, elements, () => {
    if (withCharts) withCharts.element.hidden = !assets.Plotly;
    for (const section of sections) if (assets.Plotly || section !== withCharts) section.draw(context.view.device);
  });
  assets.plotlyLoaded.then(page.redraw, (error) => host.append(`The charts could not start: ${error}`));
  link.listeners.add(page.redrawIfSeen);
  const unwatch = watchVisibility(page.root, (seen) => {
    page.isSeen = seen;
    link.setSeen(page, seen);
    page.redrawIfSeen();
  });

  return () => {
    unwatch();
    link.listeners.delete(page.redrawIfSeen);
    if (!link.listeners.size) link.leave();
    page.close();
    for (const section of sections) section.close?.();
  };
}

/**
 * @param {Model} model
 * @param {Inbox} inbox
 * @param {Assets} assets
 */
export function connect(model, inbox, assets) {
  const store = new Store(assets.keptSeconds);
  const link = new Link(model, inbox, store, assets);
  return {
    mount: (/** @type {HTMLElement} */ host) => mount(host, { assets, options: model.get("_options"), store, link }),
    close: () => link.close(),
  };
}

/**
 * The page of `widgets/offline.py`.
 * @param {HTMLElement} host
 * @param {Assets} assets
 * @param {string} kind
 * @param {Uint8Array} packed
 */
export async function mountOffline(host, assets, kind, packed) {
  const page = new PageRoot();
  /**
   * @param {string} name
   * @param {{element: HTMLElement, draw: () => void}} inner
   */
  const open = (name, { element, draw }) => {
    const title = make(
      "div",
      { class: "gd-bar" },
      make("h2", {}, "gpudash"),
      make("span", { class: "gd-origin" }, name),
    );
    page.open(host, assets, [title, element], draw);
  };
  if (kind === "trace") {
    const trace = await unpackColumns(packed);
    open(trace.name, traceView(assets, trace, page.redraw));
  } else {
    const [snapshot, inner] = [await SnapshotData.from(packed), explorer(assets, page.redraw)];
    inner.show(snapshot);
    open(snapshot.data.name, inner);
  }
}
