// Takes, fetches and saves the snapshot that the explorer shows. `widgets/snapshot_viewer.py` keeps it.

import { button, download, fileName, make, setText } from "../../core/dom.js";
import { explorer } from "./explorer.js";
import { recorder } from "./recorder.js";
import { SnapshotData } from "./snapshot_data.js";

/** @import {Context, Panel} from "../../core/types" */

const FIRST = "Take a snapshot to see what is alive. Turn on “Record history” first to get a timeline and call sites.";

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function snapshots(context) {
  const { assets, store, link, view } = context;
  const inner = explorer(assets, view.redraw);
  /** @type {SnapshotData | null} */
  let snapshot = null;
  /** Whose snapshot was last asked for. @type {string | undefined} */
  let timeline;
  /** @type {string | null} */
  let activity = null;

  /**
   * @param {string} doing
   * @param {object} command
   * @param {(answer: DataView) => unknown} use
   * @returns {Promise<boolean>} whether it went well
   */
  async function request(doing, command, use) {
    activity = doing;
    view.redraw();
    const { refusal, answer } = await link.fetch(command);
    setText(error, refusal);
    try {
      if (answer) await use(answer);
    } catch (trouble) {
      setText(error, `The snapshot could not be read: ${trouble}`);
    }
    activity = null;
    view.redraw();
    return error.hidden;
  }

  /**
   * @param {string} doing
   * @param {string} command
   * @param {object} [more]
   */
  function load(doing, command, more) {
    const asked = timeline;
    return request(doing, { do: command, ...more }, async (answer) => {
      const loaded = await SnapshotData.from(answer);
      if (asked === timeline) inner.show((snapshot = loaded), view.device?.index);
    });
  }

  /** @param {string} format */
  function save(format) {
    const name = snapshot?.data.name ?? "";
    return request("Saving…", { do: "save_snapshot", name, format }, (answer) =>
      download(answer, fileName(name, format)),
    );
  }

  const take = () => load("Taking a snapshot…", "snapshot");
  const [history, takeButton] = [recorder(context, take), button("Take snapshot", take)];
  const saves = [button("Save for PyTorch's viewer", () => save("pickle")), button("Save as HTML", () => save("html"))];
  const [name, doing] = [make("b"), make("span", { role: "status" })];
  const progress = make("progress", { "aria-label": "Working" });
  const [error, empty] = [
    make("p", { class: "gd-error", role: "alert", hidden: "" }),
    make("p", { class: "gd-empty" }),
  ];
  const left = make("div", { class: "gd-row" }, history.controls, takeButton, name, progress, doing);
  const bar = make("div", { class: "gd-spread" }, left, make("div", { class: "gd-row" }, ...saves));

  return {
    element: make("div", { class: "gd-stacked" }, make("div", {}, bar, history.notes), error, empty, inner.element),
    draw() {
      if (timeline !== store.cursor?.[0]) {
        [timeline, snapshot] = [store.cursor?.[0], null];
        if (!view.memoryRequest) void load("Loading…", "scene");
      }
      if (view.takeMemoryRequest("oom_snapshot"))
        void load("Loading…", "oom_snapshot", { time: store.parts.get("oom")?.time });
      history.draw();
      takeButton.hidden = !link.accepts("snapshot");
      for (const each of [takeButton, ...saves]) each.disabled = Boolean(activity);
      for (const each of [...saves, inner.element]) each.hidden = !snapshot;
      progress.hidden = !activity;
      setText(doing, activity);
      setText(name, snapshot?.data.name);
      const whyNone = link.accepts("snapshot")
        ? FIRST
        : "Only a running process, or an OOM in a recording, has a snapshot.";
      setText(empty, snapshot || activity ? null : whyNone);
      if (snapshot) inner.draw();
    },
    close: inner.close,
  };
}
