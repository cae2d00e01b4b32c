// The marks that charts draw: those of the history, and the slow steps.

import { formatDuration } from "./format.js";

/** @import {Mark, Result} from "./types" */
/** @import {Store} from "./store.js" */

/** @param {Result} step */
const markOfSlowStep = ({ index, start_time, duration_seconds, cause }) => ({
  time: start_time + duration_seconds,
  kind: "slow_step",
  text: `Step ${index.toLocaleString("en")} took ${formatDuration(duration_seconds)}: ${cause}`,
  device_key: null,
});

/**
 * A setting's mark also says whether the change helped.
 * @param {Store} store
 * @param {string | undefined} kind
 * @returns {Mark[]}
 */
export function marksOf(store, kind) {
  if (kind === "slow_step") return (store.parts.get("slow_steps") ?? []).map(markOfSlowStep);
  const marks = store.marks.filter((mark) => mark.kind === kind);
  /** @type {Result[]} */
  const effects = kind === "setting" ? (store.parts.get("setting_effects") ?? []) : [];
  return marks.map((mark) => {
    const effect = effects.find(({ time }) => time >= mark.time);
    const isItsOwn = effect && effect.first_time <= mark.time;
    return isItsOwn ? { ...mark, text: `${mark.text}\n${effect.text.replace(/[:,] /g, "$&\n")}` } : mark;
  });
}
