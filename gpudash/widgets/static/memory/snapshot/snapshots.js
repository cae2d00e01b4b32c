// Takes, fetches and saves the snapshots that the explorer shows. `widgets/snapshot_viewer.py` keeps them.

import { button, download, errorLine, fileName, make, reveal, setText } from "../../core/dom.js";
import { dated, timeOfDay } from "../../core/format.js";
import { explorer } from "./explorer.js";
import { recorder } from "./recorder.js";
import { SnapshotData } from "./snapshot_data.js";
import { snapshotList } from "./snapshot_list.js";

/** @import {Context, Panel} from "../../core/types" */
/** @import {Replayer} from "./types" */

/** @param {Context} context */
function whyNone({ link, store }) {
  if (link.offers("oom_snapshot") && !link.offers("snapshot")) return "Only an OOM has a snapshot here.";
  if (!link.offers("snapshot")) return "Only a running process, or an OOM in a recording, has a snapshot.";
  if (store.parts.get("allocation_history")?.state !== "off") return "Take a snapshot to see the history so far.";
  const how = link.offers("record_allocations")
    ? "Turn on “Record history” first"
    : "The program must call gpudash.record_allocations() first";
  return `Take a snapshot to see what is alive. ${how} to get a timeline and call sites.`;
}

/**
 * @param {Context} context
 * @returns {Replayer}
 */
const kernelReplayer = ({ link }) => ({
  async replay(name, cuda_index, total_bytes) {
    const { refusal, value } = await link.fetchJson({ do: "what_if", name, cuda_index, total_bytes });
    return value ?? { advice: dated(refusal), isRefusal: true };
  },
  isAvailable: () => link.connection.hasKernel,
  waiting: () => link.waiting("Replaying the history…"),
});

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function snapshots(context) {
  const { assets, options, store, link, view } = context;
  const isAlone = options.panels[0] === "snapshot";
  const inner = explorer(assets, view.redraw, (index) => view.chooseDevice(index), kernelReplayer(context));
  /** @type {SnapshotData | null} */
  let snapshot = null;
  /** The names that were listed when a snapshot was last asked for unprompted. @type {string | undefined} */
  let askedAmong;
  /** What is being done, for each request that is unanswered. @type {string[]} */
  const activities = [];
  let loads = 0;

  /**
   * @param {string} doing
   * @param {object} command
   * @param {(answer: DataView) => unknown} use
   * @returns {Promise<boolean>} whether it went well
   */
  async function request(doing, command, use) {
    activities.push(doing);
    view.redraw();
    const { refusal, answer } = await link.fetch(command);
    setText(error, dated(refusal));
    try {
      if (answer) await use(answer);
    } catch (trouble) {
      setText(error, dated(`The snapshot could not be read: ${trouble}`));
    }
    activities.splice(activities.indexOf(doing), 1);
    view.redraw();
    return error.hidden;
  }

  /**
   * @param {string} doing
   * @param {object} command
   */
  function load(doing, command) {
    const number = ++loads;
    return request(doing, command, async (answer) => {
      const loaded = await SnapshotData.from(answer);
      if (number === loads) inner.show((snapshot = loaded), view.device?.index);
    });
  }

  /** @param {string} format */
  function save(format) {
    const { name = "", other: against } = snapshot?.data ?? {};
    return request("Saving…", { do: "save_snapshot", name, against, format }, (answer) =>
      download(answer, fileName(name, format)),
    );
  }

  /** Another page may have added or removed some. What is shown is always on the list. */
  function followList() {
    /** @type {string[]} */
    const names = (store.parts.get("snapshots")?.items ?? []).map((/** @type {{name: string}} */ { name }) => name);
    if (activities.length || askedAmong === names.join() || !link.connection.hasKernel) return;
    askedAmong = names.join();
    if (!isAlone && !names.includes(snapshot?.data.name ?? "")) snapshot = null;
    const hasOther = names.includes(snapshot?.data.other ?? "") || (names.length < 2 && !snapshot?.data.other);
    if (snapshot ? !hasOther : isAlone || names.length)
      void load("Loading…", { do: "scene", name: snapshot?.data.name });
  }

  async function exploreOom() {
    await load("Loading…", { do: "oom_snapshot", time: store.parts.get("oom")?.time });
    requestAnimationFrame(() => reveal(element));
  }

  const take = () => load("Taking a snapshot…", { do: "snapshot" });
  const list = snapshotList(
    context,
    (name, against) => load("Loading…", { do: "scene", name, against }),
    async (name) => setText(error, dated(await link.request({ do: "remove_snapshot", name }))),
  );
  const [history, takeButton] = [recorder(context, take), button("Take snapshot", take)];
  const keptTime = () => store.parts.get("kept_history_time");
  const openKept = button("", () => load("Loading…", { do: "kept_history", time: keptTime() }));
  const openOom = button("Open the OOM's snapshot", exploreOom);
  const saves = [button("Save for PyTorch's viewer", () => save("pickle")), button("Save as HTML", () => save("html"))];
  const [name, doing] = [make("b"), make("span", { role: "status" })];
  const progress = make("progress", { "aria-label": "Working" });
  const [error, empty] = [errorLine(), make("p", { class: "gd-empty" })];
  const left = make("div", { class: "gd-row" }, history.controls, takeButton, openKept, openOom, name, progress, doing);
  const bar = make("div", { class: "gd-spread" }, left, make("div", { class: "gd-row" }, ...saves));
  const top = make("div", {}, bar, history.notes);
  const element = make("div", { class: "gd-stacked" }, top, list.element, error, empty, inner.element);

  return {
    element,
    draw(device) {
      if (view.takeMemoryRequest("oom_snapshot")) void exploreOom();
      followList();
      const isBusy = activities.length > 0;
      history.draw();
      list.draw(snapshot?.data, isBusy);
      setText(openKept, keptTime() && `Open the history that was stopped at ${timeOfDay(keptTime())}`);
      link.gate(openKept, "kept_history", { isWanted: Boolean(keptTime()), isBusy });
      link.gate(openOom, "oom_snapshot", { isWanted: view.dismissedOoms.has(store.parts.get("oom")?.time), isBusy });
      link.gate(takeButton, "snapshot", { isBusy });
      for (const each of saves) each.disabled = isBusy || !link.connection.hasKernel;
      for (const each of [...saves, inner.element]) each.hidden = !snapshot;
      progress.hidden = !isBusy;
      setText(doing, isBusy ? link.waiting(activities[0]) : null);
      setText(name, isAlone ? snapshot?.data.name : null);
      setText(empty, snapshot || isBusy || !list.element.hidden ? null : whyNone(context));
      if (snapshot) inner.draw(device);
    },
    close: inner.close,
  };
}
