// Puts a dashboard together: one store and link for the widget, and a view for each place where it is displayed.

import { cards } from "./cards.js";
import { demo } from "./demo.js";
import { make } from "./dom.js";
import { header } from "./header.js";
import { jobs } from "./jobs.js";
import { Link } from "./link.js";
import { oomBanner } from "./oom.js";
import { unpackColumns } from "./packing.js";
import { explorer } from "./snapshot/explorer.js";
import { Scene } from "./snapshot/scene.js";
import { snapshots } from "./snapshot/snapshots.js";
import { Store } from "./store.js";
import { Surface } from "./surface.js";
import { needsDevice, tabs } from "./tabs.js";
import { traceView } from "./trace/trace_view.js";
import { traces } from "./trace/traces.js";
import { View } from "./view.js";

/** @import {Assets, Context, Inbox, Model, Panel} from "./types" */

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
  const surface = new Surface();
  surface.isSeen = false;
  const context = { ...shared, view: new View(store, surface.redraw) };
  const showsGpus = options.panels.some(needsDevice);
  const alone = { snapshot: snapshots, trace: traces }[options.panels[0]];
  const builders = alone ? [alone] : [header, oomBanner, jobs, demo, ...(showsGpus ? [cards] : []), tabs];
  /** @type {Panel[]} */
  const sections = builders.map((build) => build(context));
  const elements = sections.map(({ element }) => element);
  const withCharts = showsGpus ? sections.at(-1) : null;
  surface.open(host, assets, elements, () => {
    if (withCharts) withCharts.element.hidden = !assets.Plotly;
    for (const section of sections) if (assets.Plotly || section !== withCharts) section.draw(context.view.device);
  });
  assets.plotlyLoaded.then(surface.redraw, (error) => host.append(`The charts could not start: ${error}`));
  link.listeners.add(surface.redrawIfSeen);
  const unwatch = watchVisibility(surface.root, (seen) => {
    surface.isSeen = seen;
    link.setSeen(surface, seen);
    surface.redrawIfSeen();
  });

  return () => {
    unwatch();
    link.listeners.delete(surface.redrawIfSeen);
    if (!link.listeners.size) link.leave();
    surface.close();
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
  const surface = new Surface();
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
    surface.open(host, assets, [title, element], draw);
  };
  if (kind === "trace") {
    const scene = await unpackColumns(packed);
    open(scene.name, traceView(assets, scene, surface.redraw));
  } else {
    const [scene, inner] = [await Scene.from(packed), explorer(assets, surface.redraw)];
    inner.show(scene);
    open(scene.data.name, inner);
  }
}
