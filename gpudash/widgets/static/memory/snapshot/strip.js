// Draws a group's segments end to end, wrapped into rows like text.

import { make } from "../../core/dom.js";
import { FREE } from "./layout.js";

/** @import {Segment, Tile} from "./types" */

const ROW_PIXELS = 22;
const GAP_PIXELS = 4;
const NARROWEST_DIVIDED_PIXELS = 4;

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} color
 */
function hatching(pen, color) {
  const cell = make("canvas", { width: "6", height: "6" });
  const small = /** @type {CanvasRenderingContext2D} */ (cell.getContext("2d"));
  small.fillStyle = color;
  for (let step = 0; step < 6; step++) small.fillRect(step, 5 - step, 1, 1);
  return /** @type {CanvasPattern} */ (pen.createPattern(cell, "repeat"));
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Segment[]} segments
 * @param {{width: number, rowBytes: number, style: CSSStyleDeclaration, colorOf: (tile: Tile) => string}} look
 * @returns {(x: number, y: number) => [Segment, Tile] | undefined} finds what is under a point
 */
export function drawStrip(canvas, segments, { width, rowBytes, style, colorOf }) {
  const total = segments.reduce((sum, { size }) => sum + size, 0);
  const [scale, pitch] = [width / rowBytes, ROW_PIXELS + GAP_PIXELS];
  const height = Math.ceil(total / rowBytes - 1e-9) * pitch;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const variable = (/** @type {string} */ name) => style.getPropertyValue(`--gd-${name}`);
  const [line, text] = ["line", "text"].map(variable);
  const [stranded, pending] = ["reserved", "allocated"].map((name) => hatching(pen, variable(name)));

  /**
   * @param {number} start in pixels along the unwrapped strip
   * @param {number} end
   * @param {number} overhang
   */
  function fill(start, end, overhang = 0) {
    for (let row = Math.floor(start / width); row * width < end; row++) {
      const [left, right] = [Math.max(0, start - row * width), Math.min(width, end - row * width)];
      pen.fillRect(left, row * pitch + 1 - overhang, right - left, ROW_PIXELS + 2 * overhang);
    }
  }

  let offset = 0;
  for (const segment of segments) {
    for (const tile of segment.tiles) {
      const [start, pixels] = [(offset + tile.address - segment.address) * scale, tile.size * scale];
      const isFree = tile.row === FREE;
      pen.fillStyle = isFree ? (tile.whole ? line : stranded) : tile.isPending ? pending : colorOf(tile);
      fill(start, start + pixels - (pixels > NARROWEST_DIVIDED_PIXELS ? 0.7 : 0));
    }
    pen.fillStyle = text;
    if (segment.size * scale > NARROWEST_DIVIDED_PIXELS)
      fill(Math.round(offset * scale), Math.round(offset * scale) + 1, 1);
    offset += segment.size;
  }

  return (x, y) => {
    let wanted = (Math.floor(y / pitch) * width + x) / scale;
    const segment = segments.find(({ size }) => wanted < size || ((wanted -= size), false));
    const tile = segment?.tiles.find(({ address, size }) => wanted < address + size - segment.address);
    return segment && tile && [segment, tile];
  };
}
