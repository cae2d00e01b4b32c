// The root of a page: it has the colours, follows the theme and the width, and draws at most once a frame.

import { errorLine, make, setText } from "./dom.js";
import { keepKeys } from "./keys.js";
import { followTheme } from "./theme.js";

/** @import {Assets} from "./types" */

/** The element that holds one view of a dashboard, and schedules its drawing. */
export class PageRoot {
  #frame = 0;
  #failure = errorLine();
  root = make("div", { class: "gpudash" }, this.#failure);
  #releaseKeys = keepKeys(this.root);
  isSeen = true;
  #paint = () => {};
  redraw = () => void (this.#frame ||= requestAnimationFrame(() => this.#draw()));
  redrawIfSeen = () => void (this.isSeen && this.redraw());
  #resizes = new ResizeObserver(this.redrawIfSeen);
  #themes = new MutationObserver(this.redraw);
  #systemTheme = matchMedia("(prefers-color-scheme: dark)");

  /**
   * @param {HTMLElement} host
   * @param {Assets} assets
   * @param {HTMLElement[]} children
   * @param {() => void} paint
   */
  open(host, assets, children, paint) {
    this.#paint = paint;
    this.root.append(...children);
    for (const [meaning, color] of Object.entries(assets.colors)) this.root.style.setProperty(`--gd-${meaning}`, color);
    host.replaceChildren(this.root);
    this.#resizes.observe(this.root);
    this.#themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
    this.#themes.observe(document.documentElement, { attributeFilter: ["theme"] });
    this.#systemTheme.addEventListener("change", this.redraw);
    this.#draw();
  }

  #draw() {
    this.#frame = 0;
    followTheme(this.root);
    try {
      this.#paint();
      setText(this.#failure, null);
    } catch (error) {
      setText(this.#failure, `This could not be drawn, as when a recording is damaged: ${error}`);
    }
  }

  close() {
    this.#releaseKeys();
    this.#resizes.disconnect();
    this.#themes.disconnect();
    this.#systemTheme.removeEventListener("change", this.redraw);
    cancelAnimationFrame(this.#frame);
  }
}
