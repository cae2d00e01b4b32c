// Whose figures these are, the time controls, and notices.

import { csvOf } from "./csv.js";
import { button, download, make, setChildren, setText } from "../core/dom.js";
import { scrubber } from "./scrubber.js";

/** @import {Context} from "../core/types" */

const WINDOWS = { "1 min": 60, "5 min": 300, "15 min": 900, "1 h": 3600, "6 h": 21600, "24 h": 86400, All: Infinity };
const LONGEST_INLINE_CHARACTERS = 40;
const NOTICE_PARTS = ["source_notice", "crash_notice", "recorder_notice"];
const SILENCE = "The kernel has gone quiet. It may be inside a call that holds the GIL, or it may have ended.";

/** @param {Context} context */
export function header(context) {
  const { store, link, view } = context;
  const moment = scrubber(context); // above the notices, which come and go as it moves
  /** @param {() => void} change */
  const redrawing = (change) => () => {
    change();
    view.redraw();
  };
  const state = make("span", { class: "gd-state", role: "status" });
  const description = make("span", { class: "gd-origin" });
  const chooseWindow = redrawing(() => ([view.chosenWindow, view.zoom] = [Number(windows.value), null]));
  const choices = Object.entries(WINDOWS).map(([label, seconds]) => make("option", { value: `${seconds}` }, label));
  const windows = make("select", { "aria-label": "Time window", change: chooseWindow }, ...choices);
  const togglePause = redrawing(() => view.togglePause());
  const resetZoom = redrawing(() => (view.zoom = null));
  const [pause, unzoom] = [button("Pause", togglePause), button("Reset zoom", resetZoom)];
  const csv = Object.assign(
    button("CSV", () => download(csvOf(store), "gpudash.csv")),
    { title: "Download the history" },
  );
  const controls = make("span", { class: "gd-controls" }, unzoom, windows, pause, csv);
  const notices = make("div", { class: "gd-notices" });
  const bar = make("div", { class: "gd-bar" }, make("h2", {}, "gpudash"), state, description, controls);

  return {
    element: make("header", {}, bar, moment.element, notices),
    draw() {
      moment.draw();
      const origin = store.parts.get("origin");
      const stateName = view.isPaused ? "paused" : link.isSilent ? "no signal" : (origin?.state ?? "connecting");
      setText(state, stateName);
      state.dataset.state = stateName;
      setText(description, origin?.description);
      description.classList.toggle("gd-long", origin?.description?.length > LONGEST_INLINE_CHARACTERS);
      if (document.activeElement !== windows) windows.value = String(view.window);
      setText(pause, !origin?.process && !view.isPaused ? null : view.isPaused ? "Resume" : "Pause");
      unzoom.hidden = !view.zoom;
      const own = [link.failure, link.isSilent && SILENCE].map((text) => text && { level: "warning", text });
      const all = [
        ...own,
        ...NOTICE_PARTS.map((name) => store.parts.get(name)),
        ...(store.parts.get("notices") ?? []),
      ].filter(Boolean);
      const paragraphs = all.map(({ level, text }) => make("p", { "data-level": String(level) }, String(text)));
      setChildren(notices, paragraphs);
    },
  };
}
