// Moves through a recording. The whole page then shows what it would have shown at that moment.

import { make, setText } from "../core/dom.js";
import { timeOfDay } from "../core/format.js";

/** @import {Context} from "../core/types" */

/** @param {number} seconds */
const clockText = (seconds) => new Date(1000 * Math.floor(seconds)).toISOString().slice(11, 19);

/** @param {Context} context */
export function scrubber({ store, link, view }) {
  let isSeeking = false;
  /** The slider counts whole seconds back from the end, so that a key moves it by one frame. */
  const chosenTime = () => {
    const { start, end } = store.parts.get("span");
    return Math.max(start, end + Number(slider.value));
  };
  // One request at a time: a drag makes far more than the kernel could answer.
  async function seek() {
    view.redraw();
    if (isSeeking) return;
    isSeeking = true;
    for (let time = NaN; time !== chosenTime();) await link.request({ do: "seek", time: (time = chosenTime()) });
    isSeeking = false;
    view.zoom = null;
    view.redraw();
  }
  const slider = make("input", {
    type: "range",
    max: "0",
    step: "1",
    "aria-label": "Moment in the recording",
    input: seek,
  });
  const label = make("span");
  const element = make("div", { class: "gd-scrubber" }, slider, label);
  return {
    element,
    draw() {
      const span = link.offers("seek") && store.parts.get("span");
      element.hidden = !span;
      if (!span) return;
      slider.disabled = !link.accepts("seek");
      slider.min = String(Math.floor(span.start - span.end));
      if (!isSeeking) slider.value = String(Math.floor(store.now - span.end + 0.001));
      const [moment, left] = [timeOfDay(chosenTime()), Math.round(span.end - chosenTime())];
      const days = left >= 86400 ? `${Math.floor(left / 86400)} d ` : "";
      setText(label, `${moment}, ${left ? `${days}${clockText(left)} before the end` : "the end"}`);
      slider.ariaValueText = label.textContent;
    },
  };
}
