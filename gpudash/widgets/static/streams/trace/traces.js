// Fetches and saves the trace that a page shows. `widgets/trace_viewer.py` keeps it.

import { button, download, errorLine, fileName, make, setText } from "../../core/dom.js";
import { dated } from "../../core/format.js";
import { unpackColumns } from "../../core/packing.js";
import { captureControls } from "./capture.js";
import { traceView } from "./trace_view.js";

/** @import {Context, Panel} from "../../core/types" */

/** @param {Context["link"]} link */
function whyNone(link) {
  const what = link.hasCells ? "a cell or a few optimizer steps" : "a few optimizer steps";
  if (link.offers("capture")) return `Capture ${what} to see which kernels ran where, and why the GPU waited.`;
  if (link.offers("trace"))
    return "A read-only page cannot capture kernels. It shows a capture that the program makes.";
  return "Kernels are captured in a running process, or opened from a profiler's file with gpudash.show(source=…).";
}

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function traces(context) {
  const { assets, options, store, link, view } = context;
  const isOpened = options.panels[0] === "trace";
  const controls = captureControls(context);
  /** That of the trace last asked for: `null` if it was opened by itself. @type {string | null | undefined} */
  let traceId;
  /** @type {ReturnType<typeof traceView> | null} */
  let inner = null;
  let isLoading = false;

  /** @param {object} command */
  async function ask(command) {
    const asked = traceId;
    const { refusal, answer } = await link.fetch({ ...command, trace_id: asked });
    if (asked === traceId) setText(error, dated(refusal));
    return asked === traceId ? answer : undefined;
  }

  /** @param {object} command */
  const askForColumns = (command) => ask(command).then((answer) => answer && unpackColumns(answer));

  async function load() {
    const asked = traceId;
    isLoading = true;
    const trace = await askForColumns({ do: "trace_scene" });
    if (asked !== traceId) return;
    isLoading = false;
    if (trace) {
      inner = traceView(assets, trace, view.redraw, (range) => askForColumns({ do: "trace_window", range }));
      body.replaceChildren(inner.element);
      setText(name, trace.name);
    }
    view.redraw();
  }

  /** @param {string} format */
  async function save(format) {
    const answer = await ask({ do: "save_trace", format });
    if (answer) download(answer, fileName(name.textContent ?? "", format));
  }

  const [name, body, empty] = [make("b"), make("div"), make("p", { class: "gd-empty" })];
  const error = errorLine();
  const saves = [
    ...(isOpened ? [] : [button("Save for Perfetto", () => save("json.gz"))]),
    button("Save as HTML", () => save("html")),
  ];
  const bar = make("div", { class: "gd-spread" }, name, make("div", { class: "gd-row" }, ...saves));
  return {
    element: make("div", { class: "gd-stacked" }, ...(isOpened ? [] : [controls.element]), error, empty, bar, body),
    draw() {
      const latest = store.parts.get("kernel_capture")?.trace_id ?? undefined;
      // One that the page has shown outlasts its process. A recording has none.
      const wanted = isOpened ? null : store.parts.get("origin")?.state === "replay" ? undefined : latest;
      if (wanted !== traceId) {
        [traceId, inner, isLoading] = [wanted, null, false];
        body.replaceChildren();
        setText(error, null);
        if (wanted !== undefined) void load();
      }
      controls.draw();
      bar.hidden = !inner;
      for (const each of saves) each.disabled = !link.connection.hasKernel;
      setText(empty, inner || !error.hidden ? null : isLoading ? link.waiting("Reading the trace…") : whyNone(link));
      inner?.draw();
    },
  };
}
