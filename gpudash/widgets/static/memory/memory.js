// The Memory tab: the graph, the breakdown, the modules, the block map and snapshots. Only the chosen view is drawn.

import { memoryUsage } from "./usage.js";
import { choice, make } from "../core/dom.js";
import { memoryGraph } from "./graph.js";
import { moduleMemory } from "./modules.js";
import { perDevice } from "../core/scoped.js";
import { liveBlocks } from "./snapshot/live_blocks.js";
import { snapshots } from "./snapshot/snapshots.js";

/** @import {Context, Panel} from "../core/types" */

/** @type {Record<string, (context: Context) => Panel>} */
const VIEWS = {
  Graph: memoryGraph,
  "Where it went": (context) => perDevice(() => memoryUsage(context)),
  "By module": moduleMemory,
  "Block map": (context) => perDevice(() => liveBlocks(context)),
  "History and snapshots": snapshots,
};

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function memory(context) {
  const { view } = context;
  const panels = new Map(Object.entries(VIEWS).map(([name, build]) => [name, build(context)]));
  const views = choice("Memory views", [...panels.keys()], () => ((view.memoryView = views.chosen), view.redraw()));
  views.element.hidden = context.store.parts.has("sampling_note"); // what is scraped has only the graph
  return {
    element: make("div", { class: "gd-stacked" }, views.element, ...[...panels.values()].map(({ element }) => element)),
    draw(device) {
      if (view.memoryRequest)
        view.memoryView = view.memoryRequest === "holders" ? "Where it went" : "History and snapshots";
      views.press(view.memoryView ?? "Graph");
      for (const [name, { element }] of panels) element.hidden = name !== views.chosen;
      panels.get(views.chosen)?.draw(device);
    },
    close: () => panels.forEach((panel) => panel.close?.()),
  };
}
