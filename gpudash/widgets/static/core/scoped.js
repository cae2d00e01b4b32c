// Keeps what a panel shows from outliving what it was about.

import { make } from "./dom.js";

/** @import {Panel, Result} from "./types" */

/**
 * A panel that is made anew for each subject, such as a source or a GPU. Its questions, results and refusals go with it.
 * @param {(device: Result | undefined) => unknown} subjectOf
 * @param {() => Panel} build
 * @returns {Panel}
 */
export function scoped(subjectOf, build) {
  const element = make("div");
  /** @type {{subject: unknown, panel: Panel} | undefined} */
  let shown;
  return {
    element,
    draw(device) {
      const subject = subjectOf(device);
      if (!shown || shown.subject !== subject) {
        shown?.panel.close?.();
        shown = { subject, panel: build() };
        element.replaceChildren(shown.panel.element);
      }
      shown.panel.draw(device);
    },
    close: () => shown?.panel.close?.(),
  };
}

/** @param {() => Panel} build */
export const perDevice = (build) => scoped((device) => device?.key, build);
