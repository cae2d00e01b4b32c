// A trace's timeline: the canvas, and the pointer, keys and buttons that move it.

import { button, make, setText, whenChanged } from "../../core/dom.js";
import { formatDuration } from "../../core/format.js";
import { swatch } from "../../core/components.js";
import { LABEL_PIXELS, lanePitch, paint } from "./paint.js";
import { describeBar, describePlace, neighbour } from "./hit_test.js";

/** @import {Assets, Range} from "../../core/types" */
/** @import {Viewport} from "./viewport.js" */

const HELP =
  "Drag or Ctrl+scroll to zoom, Shift+drag to move. Keys: + − ← → 0, and N or P for the next or previous bar.";
const SLACK_PIXELS = 2;
const LEAST_DRAG_PIXELS = 4;

/**
 * @param {Assets} assets
 * @param {Viewport} viewport
 */
export function kernelLanes({ traceKinds }, viewport) {
  const [kinds, meanings] = [traceKinds.map(([label]) => label), traceKinds.map(([, meaning]) => meaning)];
  const { lanes } = viewport.trace;
  const canvas = make("canvas", { tabindex: "0", role: "application", "aria-label": `Kernel timeline. ${HELP}` });
  const tip = make("div", { class: "gd-tip", role: "status", hidden: "" });
  const selection = make("div", { class: "gd-selection", hidden: "" });
  const frame = make("div", { class: "gd-chart gd-lanes", "data-chart": "kernels" }, canvas, selection, tip);
  const columns = () => frame.clientWidth - LABEL_PIXELS;
  const timeAt = (/** @type {number} */ x) => viewport.range[0] + (viewport.span * (x - LABEL_PIXELS)) / columns();
  /** @type {{x: number, range: Range, pans: boolean} | null} */
  let drag = null;

  /**
   * @param {Node[]} content
   * @param {number} x
   * @param {number} lane
   */
  function tell(content, x, lane) {
    tip.replaceChildren(...content);
    tip.hidden = !content.length;
    tip.style.left = `${Math.max(0, Math.min(x + 12, frame.clientWidth - tip.offsetWidth))}px`;
    tip.style.bottom = `${frame.clientHeight - lane * lanePitch(lanes.length) + 4}px`;
  }

  let steppedLane = 0;

  /** @param {1 | -1} direction */
  function step(direction) {
    const [stretch, { marked, range }] = [viewport.stretch(columns()), viewport];
    const isInView = marked && marked[1] >= range[0] && marked[0] <= range[1];
    const row = neighbour(stretch, isInView ? marked[0] : range[direction > 0 ? 0 : 1], steppedLane, direction);
    if (row < 0) return;
    const { start, length, lane } = stretch.bars;
    steppedLane = lane[row];
    viewport.reveal([start[row], start[row] + length[row]]);
    tell(describeBar(stretch, row, kinds), LABEL_PIXELS + columns() / 3, lane[row]);
  }

  const whole = () => viewport.zoomTo([0, viewport.end]);
  /** @type {Record<string, () => void>} */
  const keys = {
    "+": () => viewport.scale(0.5),
    "=": () => viewport.scale(0.5),
    "-": () => viewport.scale(2),
    ArrowLeft: () => viewport.pan(-0.25),
    ArrowRight: () => viewport.pan(0.25),
    0: whole,
    n: () => step(1),
    p: () => step(-1),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    tip.hidden = true;
    keys[event.key]();
  });
  canvas.addEventListener("pointerdown", ({ offsetX, shiftKey, pointerId, button: which }) => {
    if (which) return;
    drag = { x: offsetX, range: viewport.range, pans: shiftKey };
    canvas.setPointerCapture(pointerId);
    tip.hidden = true;
  });
  canvas.addEventListener("pointermove", ({ offsetX: x, offsetY }) => {
    if (drag?.pans) {
      const shift = timeAt(drag.x) - timeAt(x);
      viewport.zoomTo([drag.range[0] + shift, drag.range[1] + shift]);
    } else if (drag) {
      Object.assign(selection.style, { left: `${Math.min(x, drag.x)}px`, width: `${Math.abs(x - drag.x)}px` });
      selection.hidden = false;
    } else {
      const [lane, slack] = [Math.floor(offsetY / lanePitch(lanes.length)), (SLACK_PIXELS * viewport.span) / columns()];
      tell(x < LABEL_PIXELS ? [] : describePlace(viewport.stretch(columns()), lane, timeAt(x), slack, kinds), x, lane);
    }
  });
  canvas.addEventListener("pointerup", ({ offsetX: x }) => {
    if (drag && !drag.pans && Math.abs(x - drag.x) >= LEAST_DRAG_PIXELS)
      viewport.zoomTo([
        Math.max(viewport.range[0], timeAt(Math.min(x, drag.x))),
        Math.min(viewport.range[1], timeAt(Math.max(x, drag.x))),
      ]);
  });
  canvas.addEventListener("lostpointercapture", () => ([drag, selection.hidden] = [null, true]));
  for (const event of ["pointerleave", "blur"]) canvas.addEventListener(event, () => (tip.hidden = true));
  canvas.addEventListener("dblclick", whole);
  canvas.addEventListener(
    "wheel",
    (event) => {
      const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!(event.ctrlKey || event.metaKey || isSideways)) return; // plain scrolling is the page's
      event.preventDefault();
      tip.hidden = true;
      if (isSideways) viewport.pan(event.deltaX / columns());
      else viewport.scale(Math.exp(Math.max(-1, Math.min(1, event.deltaY / 150))), timeAt(event.offsetX));
    },
    { passive: false },
  );

  const present = new Set(viewport.trace.window.bars.kind);
  const legend = traceKinds.flatMap(([label, meaning], kind) =>
    present.has(kind) ? [make("span", {}, swatch(`var(--gd-${meaning})`), label)] : [],
  );
  const extent = make("span", { class: "gd-extent" });
  const zoomers = [
    button("Zoom in", () => viewport.scale(0.25)),
    button("Zoom out", () => viewport.scale(4)),
    button("Whole trace", whole),
  ];
  const bar = make(
    "div",
    { class: "gd-spread" },
    make("div", { class: "gd-legend" }, ...legend),
    make("div", { class: "gd-row" }, extent, ...zoomers),
  );
  const caption = make("p", { class: "gd-notes" }, `Paler is less busy, where work is too short to draw. ${HELP}`);
  const whenLookChanges = whenChanged();
  return {
    element: make("div", { class: "gd-stacked" }, bar, frame, caption),
    draw() {
      const [width, { range, marked }] = [frame.clientWidth, viewport];
      if (width <= LABEL_PIXELS) return;
      const [stretch, theme] = [viewport.stretch(columns()), frame.closest("[data-theme]")?.getAttribute("data-theme")];
      whenLookChanges([stretch, range, width, marked, theme], () =>
        paint(canvas, stretch, { lanes, range, width, meanings, marked }),
      );
      setText(
        extent,
        `${formatDuration(viewport.span / 1e9)} in view${viewport.isFetching ? ", loading detail…" : ""}`,
      );
      frame.ariaBusy = String(viewport.isFetching);
    },
  };
}
