// The block map of a running process. It is asked for only while it is being drawn.

import { button, errorLine, make, setText, whenChanged } from "../../core/dom.js";
import { dated, sentence, timeOfDay } from "../../core/format.js";
import { blockMap, siteLegend } from "./blocks.js";
import { ExplorerSelection } from "./selection.js";
import { SnapshotData } from "./snapshot_data.js";
import { stackView } from "./stack.js";

/** @import {Context, Panel, Result} from "../../core/types" */

const TIMEOUT_MS = 3000;

/**
 * @param {Result | undefined} status
 * @param {number} now
 */
function freshness(status, now) {
  if (!status) return "Reading the blocks…";
  const age = status.taken_at && `As of ${Math.max(0, Math.round(now - status.taken_at))} s ago.`;
  if (status.why_not)
    return [age, sentence(`not refreshed automatically: ${status.why_not}`)].filter(Boolean).join(" ");
  return status.period_seconds > 1
    ? `${age} Read every ${status.period_seconds} s, to keep its cost low.`
    : "Read every second.";
}

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function liveBlocks({ assets, store, link, view }) {
  /** @type {{snapshot: SnapshotData, id: number, takenAt: number} | null} */
  let latest = null;
  /** @type {ExplorerSelection | null} */
  let selection = null;
  let [askedAt, isAsking, isEmptying] = [-Infinity, false, false];

  async function ask(refresh = false) {
    [askedAt, isAsking] = [performance.now(), true];
    const { refusal, answer } = await link.fetch({ do: "block_map", refresh, known: latest?.id });
    const { id, taken_at: takenAt } = store.parts.get("block_map") ?? {};
    setText(error, dated(refusal));
    try {
      if (answer) latest = { id, takenAt, snapshot: await SnapshotData.from(answer) };
    } catch (trouble) {
      setText(error, `The blocks could not be read: ${trouble}`);
    }
    isAsking = false;
    view.redraw();
  }

  const emptyCache = button("Empty the cache", async () => {
    isEmptying = true;
    view.redraw();
    const refusal = await link.request({ do: "empty_cache", device: view.device?.uuid });
    const mark = store.marks.filter(({ kind }) => kind === "cache").at(-1);
    setText(outcome, dated(refusal ?? (mark && sentence(mark.text))));
    [askedAt, isEmptying] = [-Infinity, false];
    view.redraw();
  });
  emptyCache.title = "torch.cuda.empty_cache(). It waits for the GPU, and acts on every GPU that the process uses.";
  const refresh = button("Refresh", () => void ask(true));
  const [status, outcome] = [make("span", { class: "gd-notes" }), make("span", { role: "status", hidden: "" })];
  const [error, empty] = [errorLine(), make("p", { class: "gd-empty" })];
  const [map, stack] = [
    make("div", { class: "gd-details" }),
    make("aside", { class: "gd-stack", "aria-label": "Stack" }),
  ];
  const bar = make(
    "div",
    { class: "gd-spread" },
    status,
    make("div", { class: "gd-row" }, outcome, refresh, emptyCache),
  );
  const [ifFocus, ifMap] = [whenChanged(), whenChanged()];
  const element = make(
    "div",
    { class: "gd-stacked" },
    bar,
    error,
    empty,
    make("div", { class: "gd-beside" }, map, stack),
  );
  stack.hidden = true;
  /** A stack stays while newer maps replace the one that it was chosen in. */
  function showStack() {
    const close = () => ((stack.hidden = true), view.redraw());
    const age = make("p", { class: "gd-notes" }, `As of ${timeOfDay(latest?.takenAt)}.`);
    if (selection) stack.replaceChildren(...stackView(selection, close), age);
    stack.hidden = false;
    view.redraw();
  }

  return {
    element,
    draw(device) {
      const [state, canAsk] = [store.parts.get("block_map"), link.accepts("block_map")];
      const waited = performance.now() - askedAt;
      if (canAsk && !isAsking && !view.isPaused && waited >= 850 * (state?.period_seconds ?? 1)) void ask();
      const isStuck = isAsking && waited > TIMEOUT_MS;
      const live = freshness(state, store.now);
      const age = latest ? `As of ${timeOfDay(latest.takenAt)}. ` : "";
      setText(status, !canAsk || view.isPaused ? age : isStuck ? age + link.waiting("Waiting for the process…") : live);
      link.gate(refresh, "block_map", {
        isWanted: Boolean(state?.can_refresh && (state.why_not || state.period_seconds > 1)),
      });
      const history = latest?.snapshot.devices.get(device?.index);
      const hasCache = Boolean(view.part(`memory/${device?.key}`)?.reserved_bytes);
      link.gate(emptyCache, "empty_cache", { isWanted: hasCache, isBusy: isEmptying });
      ifFocus(
        [history],
        () =>
          (selection = latest && history ? new ExplorerSelection(latest.snapshot, history, assets, showStack) : null),
      );
      const notYet = view.isPaused ? "Resume to read the blocks." : "The blocks have not been read.";
      const unread = link.offers("block_map") ? notYet : "Only a running process has a block map.";
      setText(empty, selection ? null : latest ? "The map has no memory on this GPU." : unread);
      const streams = view.part(`streams/${device?.key}`)?.items ?? [];
      const names = new Map(streams.map((/** @type {Result} */ { handle, name }) => [handle, name]));
      const looks = [selection, map.clientWidth, element.closest(".gpudash")?.getAttribute("data-theme"), names.size];
      ifMap(looks, () =>
        map.replaceChildren(
          ...(selection && map.clientWidth ? [...blockMap(selection, map, names), siteLegend(selection)] : []),
        ),
      );
    },
  };
}
