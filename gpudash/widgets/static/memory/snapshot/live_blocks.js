// The block map of a running process. It is asked for only while it is being drawn.

import { button, make, setText, whenChanged } from "../../core/dom.js";
import { sentence } from "../../core/format.js";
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
  /** @type {{snapshot: SnapshotData, id: number, timeline?: string} | null} */
  let latest = null;
  /** @type {ExplorerSelection | null} */
  let selection = null;
  let [askedAt, isAsking] = [-Infinity, false];

  async function ask(refresh = false) {
    [askedAt, isAsking] = [performance.now(), true];
    const timeline = store.cursor?.[0];
    const { refusal, answer } = await link.fetch({ do: "block_map", refresh, known: latest?.id });
    const id = store.parts.get("block_map")?.id;
    setText(error, refusal);
    try {
      if (answer) latest = { id, timeline, snapshot: await SnapshotData.from(answer) };
    } catch (trouble) {
      setText(error, `The blocks could not be read: ${trouble}`);
    }
    isAsking = false;
    view.redraw();
  }

  const emptyCache = button("Empty the cache", async () => {
    emptyCache.disabled = true;
    const refusal = await link.request({ do: "empty_cache", device: view.device?.uuid });
    const mark = store.marks.filter(({ kind }) => kind === "cache").at(-1);
    setText(outcome, refusal ?? (mark && sentence(mark.text)));
    emptyCache.disabled = false;
    askedAt = -Infinity;
    view.redraw();
  });
  emptyCache.title = "torch.cuda.empty_cache(). It waits for the GPU, and acts on every GPU that the process uses.";
  const refresh = button("Refresh", () => void ask(true));
  const [status, outcome] = [make("span", { class: "gd-notes" }), make("span", { role: "status", hidden: "" })];
  const [error, empty] = [
    make("p", { class: "gd-error", role: "alert", hidden: "" }),
    make("p", { class: "gd-empty" }),
  ];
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
    if (selection) stack.replaceChildren(...stackView(selection, close));
    stack.hidden = false;
    view.redraw();
  }

  return {
    element,
    draw(device) {
      if (latest?.timeline !== store.cursor?.[0]) latest = null;
      const [state, canAsk] = [store.parts.get("block_map"), link.accepts("block_map")];
      const waited = performance.now() - askedAt;
      if (canAsk && !isAsking && !view.isPaused && waited >= 850 * (state?.period_seconds ?? 1)) void ask();
      const isStuck = isAsking && waited > TIMEOUT_MS;
      const live = isStuck ? "Waiting for the process, or for the cell to end." : freshness(state, store.now);
      setText(status, canAsk ? (view.isPaused ? "Paused." : live) : latest && "As last read.");
      refresh.hidden = !canAsk || !state?.can_refresh || !(state.why_not || state.period_seconds > 1);
      const history = latest?.snapshot.devices.get(device?.index);
      emptyCache.hidden = !link.accepts("empty_cache") || !view.part(`memory/${device?.key}`)?.reserved_bytes;
      ifFocus(
        [history],
        () =>
          (selection = latest && history ? new ExplorerSelection(latest.snapshot, history, assets, showStack) : null),
      );
      const notYet = view.isPaused ? "Resume to read the blocks." : "The blocks have not been read.";
      const unread = canAsk ? notYet : "Only a running process has a block map.";
      setText(empty, selection ? null : latest ? "This process holds no memory on this GPU." : unread);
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
