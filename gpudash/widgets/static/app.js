// Puts a dashboard together: one store and link for the widget, and a view for each place where it is displayed.

import { cards } from "./cards.js";
import { demo } from "./demo.js";
import { make, setText } from "./dom.js";
import { header } from "./header.js";
import { jobs } from "./jobs.js";
import { Link } from "./link.js";
import { Store } from "./store.js";
import { tabs } from "./tabs.js";
import { followTheme } from "./theme.js";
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
  let [frame, isSeen] = [0, false];
  const redraw = () => void (frame ||= requestAnimationFrame(draw));
  const context = { ...shared, view: new View(store, redraw) };
  const showsGpus = options.panels.some((name) => name !== "settings");
  /** @type {Panel[]} */
  const sections = [header, jobs, demo, ...(showsGpus ? [cards] : []), tabs].map((build) => build(context));
  const failure = make("p", { class: "gd-error", role: "alert", hidden: "" });
  // Without that attribute, JupyterLab takes keys pressed here as commands for the cell.
  const root = make("div", { class: "gpudash", "data-lm-suppress-shortcuts": "true" }, failure);
  root.append(...sections.map(({ element }) => element));
  for (const [meaning, color] of Object.entries(assets.colors)) root.style.setProperty(`--gd-${meaning}`, color);
  host.replaceChildren(root);

  function draw() {
    frame = 0;
    followTheme(root);
    try {
      for (const section of sections) section.draw(context.view.device);
      setText(failure, null);
    } catch (error) {
      setText(failure, `This could not be drawn, as when a recording is damaged: ${error}`);
    }
  }

  const redrawIfSeen = () => void (isSeen && redraw());
  link.listeners.add(redrawIfSeen);
  const resizes = new ResizeObserver(redrawIfSeen);
  resizes.observe(root);
  const themes = new MutationObserver(redraw);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  const unwatch = watchVisibility(root, (seen) => {
    isSeen = seen;
    link.setSeen(root, seen);
    redrawIfSeen();
  });
  draw();

  return () => {
    unwatch();
    link.listeners.delete(redrawIfSeen);
    if (!link.listeners.size) link.leave();
    resizes.disconnect();
    themes.disconnect();
    cancelAnimationFrame(frame);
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
  const link = new Link(model, inbox, store, assets.unpack);
  return {
    mount: (/** @type {HTMLElement} */ host) => mount(host, { assets, options: model.get("_options"), store, link }),
    close: () => link.close(),
  };
}
