// Decides the state of a page's connection. The header, every control and every message read what is decided here.

/** @import {Connection, Evidence} from "./types" */

const KEPT = "This is what the page had by then.";
const WORDS = {
  notebook: {
    gone: `The kernel has restarted or stopped. ${KEPT} Run this cell again for a new dashboard.`,
    unreachable: "The connection to Jupyter is lost. The dashboard goes on by itself if it comes back.",
    quiet:
      "The kernel has gone quiet. It may be inside a call that holds the GIL. If it has ended, run this cell again.",
  },
  served: {
    gone: `This page's kernel has ended. ${KEPT} Reload to start a new one.`,
    unreachable:
      "The connection to the server is lost. After a short break the page goes on by itself. After a minute or more, reload it.",
    quiet: "The server has gone quiet. If it stays so, check that it is running and reload.",
  },
};

/**
 * @param {Evidence} evidence
 * @returns {Connection["state"]}
 */
function stateOf({ parts, kernel, updates, isDeaf, isServed }) {
  const origin = parts.get("origin");
  const showsTheKernel = !isServed && origin?.process && !parts.get("jobs")?.opened && !parts.has("ranks");
  if (origin?.state === "ended" || (kernel === "gone" && showsTheKernel)) return "ended";
  if (kernel !== "connected") return "lost";
  if (updates === "overdue" || parts.get("is_silent")) return "no signal";
  if (!origin || updates === "awaited") return "connecting";
  return origin.state === "live" && isDeaf ? "kernel busy" : origin.state;
}

/**
 * @param {Evidence} evidence
 * @returns {Connection}
 */
export function connectionOf(evidence) {
  const { parts, kernel, updates, isDeaf, isServed } = evidence;
  const [state, words] = [stateOf(evidence), WORDS[isServed ? "served" : "notebook"]];
  const trouble = kernel !== "connected" ? words[kernel] : updates === "overdue" ? words.quiet : null;
  const hasProcess = Boolean(parts.get("origin")?.process) && kernel !== "gone";
  const isSilent = state === "no signal";
  return {
    state,
    trouble,
    hasProcess,
    hasKernel: !trouble,
    isAnswering: hasProcess && !trouble && !isSilent,
    isPresent: state === "live" || state === "kernel busy",
    isDeaf: isDeaf && !trouble,
    delay: isSilent ? "There is no answer yet." : isDeaf && !trouble ? "Waiting for the cell to end…" : null,
  };
}
