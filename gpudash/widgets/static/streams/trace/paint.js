// Paints a trace's lanes on a canvas. What is narrower than a pixel shows as density.

/** @import {Range} from "../../core/types" */
/** @import {Stretch} from "./types" */

export const LABEL_PIXELS = 128;
const AXIS_PIXELS = 22;
const NARROWEST_BAR_PIXELS = 2;
const NARROWEST_LABELLED_PIXELS = 36;
const PIXELS_PER_TICK = 130;
const FAINTEST = 0.3;
const TALLEST_PIXELS = 8000; // a canvas has a largest size

/** @param {number} laneCount */
export const lanePitch = (laneCount) => Math.min(laneCount > 12 ? 18 : 28, TALLEST_PIXELS / laneCount);

/**
 * Calls `visit` with each row that overlaps the range.
 * @param {Stretch} stretch
 * @param {Range} range
 * @param {(row: number) => void} visit
 */
export function eachBarIn({ bars: { start, length } }, [from, to], visit) {
  for (let row = 0; row < start.length; row++) if (start[row] <= to && start[row] + length[row] >= from) visit(row);
}

/**
 * The rows that are wide enough to draw, and for the rest, each lane's busy share of each column, by kind.
 * @param {Stretch} stretch
 * @param {Range} range
 * @param {number} columns
 * @param {number} kindCount
 */
function rasterize(stretch, range, columns, kindCount) {
  const { lane, start, length, kind, count, idle } = stretch.bars;
  const scale = columns / (range[1] - range[0]);
  /** @type {number[]} */
  const wide = [];
  /** @type {Map<number, Float32Array>} */
  const densities = new Map();
  eachBarIn(stretch, range, (row) => {
    const [left, width] = [(start[row] - range[0]) * scale, Math.max(length[row], 1) * scale];
    if (count[row] === 1 && width >= NARROWEST_BAR_PIXELS) return void wide.push(row);
    let density = densities.get(lane[row]);
    if (!density) densities.set(lane[row], (density = new Float32Array(columns * kindCount)));
    const share = 1 - idle[row] / Math.max(length[row], 1);
    for (let column = Math.max(0, Math.floor(left)); column < Math.min(columns, left + width); column++)
      density[column * kindCount + kind[row]] += share * (Math.min(column + 1, left + width) - Math.max(column, left));
  });
  return { wide, densities };
}

/**
 * Round times, in milliseconds with as many decimals as tell them apart.
 * @param {Range} range
 * @param {number} most
 * @returns {[number, string][]}
 */
export function ticks([from, to], most) {
  const power = 10 ** Math.floor(Math.log10((to - from) / most));
  const step = power * ([1, 2, 5].find((each) => each * power * most >= to - from) ?? 10);
  const digits = Math.max(0, Math.ceil(6 - Math.log10(step) - 1e-9));
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => {
    const time = (first + index) * step;
    return [
      time,
      `${(time / 1e6).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })} ms`,
    ];
  });
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Stretch} stretch
 * @param {{lanes: string[], range: Range, width: number, meanings: string[], marked: Range | null}} look
 */
export function paint(canvas, stretch, { lanes, range, width, meanings, marked }) {
  const [pitch, columns] = [lanePitch(lanes.length), Math.max(1, width - LABEL_PIXELS)];
  const [bottom, tall] = [lanes.length * pitch, Math.max(1, pitch - 4)];
  const style = getComputedStyle(canvas);
  const colorOf = (/** @type {string} */ name) => style.getPropertyValue(`--gd-${name}`);
  const [colors, [line, muted, text]] = [meanings.map(colorOf), ["line", "muted", "text"].map(colorOf)];
  [canvas.width, canvas.height] = [width * devicePixelRatio, (bottom + AXIS_PIXELS) * devicePixelRatio];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${bottom + AXIS_PIXELS}px`];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `11px ${style.fontFamily}`, textBaseline: "middle" });
  /** @param {number} time */
  const x = (time) => LABEL_PIXELS + columns * Math.min(1, Math.max(0, (time - range[0]) / (range[1] - range[0])));

  for (const [time, label] of ticks(range, Math.max(2, columns / PIXELS_PER_TICK))) {
    pen.fillStyle = line;
    pen.fillRect(Math.round(x(time)), 0, 1, bottom + 4);
    pen.fillStyle = muted;
    const labelWidth = pen.measureText(label).width;
    pen.fillText(label, Math.min(x(time) - labelWidth / 2, width - labelWidth), bottom + 14);
  }
  lanes.forEach((name, lane) => {
    pen.fillStyle = line;
    pen.fillRect(0, (lane + 1) * pitch - 1, width, 0.5);
    pen.fillStyle = text;
    pen.fillText(name, 0, (lane + 0.5) * pitch, LABEL_PIXELS - 8);
  });

  const { wide, densities } = rasterize(stretch, range, columns, colors.length);
  const { lane, start, length, kind, name } = stretch.bars;
  for (const row of wide) {
    const [left, right, top] = [x(start[row]), x(start[row] + Math.max(1, length[row])), lane[row] * pitch + 1];
    pen.fillStyle = colors[kind[row]];
    pen.fillRect(left, top, Math.max(0.5, right - left - (right - left > 4 ? 1 : 0)), tall);
    if (right - left < NARROWEST_LABELLED_PIXELS) continue;
    const [label, room] = [stretch.shortNames[name[row]] ?? "", Math.floor((right - left - 8) / 6.6)];
    pen.fillStyle = "#000";
    pen.fillText(
      label.length > room ? `${label.slice(0, room - 1)}…` : label,
      left + 4,
      top + tall / 2,
      right - left - 8,
    );
  }
  for (const [each, density] of densities) paintDensity(pen, density, colors, each * pitch + 1, tall);
  if (marked) {
    Object.assign(pen, { globalAlpha: 1, strokeStyle: text });
    pen.setLineDash([4, 3]);
    if (marked[1] >= range[0] && marked[0] <= range[1])
      pen.strokeRect(x(marked[0]), 0.5, x(marked[1]) - x(marked[0]), bottom - 1);
  }
}

/**
 * A column is as strong as it was busy, and its kinds share its height.
 * @param {CanvasRenderingContext2D} pen
 * @param {Float32Array} density
 * @param {string[]} colors
 * @param {number} top
 * @param {number} tall
 */
function paintDensity(pen, density, colors, top, tall) {
  for (let column = 0; column * colors.length < density.length; column++) {
    const shares = density.subarray(column * colors.length, (column + 1) * colors.length);
    const busy = shares.reduce((sum, share) => sum + share, 0);
    if (!busy) continue;
    pen.globalAlpha = FAINTEST + (1 - FAINTEST) * Math.min(1, busy);
    shares.reduce((y, share, kind) => {
      if (!share) return y;
      pen.fillStyle = colors[kind];
      pen.fillRect(LABEL_PIXELS + column, y, 1, (tall * share) / busy);
      return y + (tall * share) / busy;
    }, top);
  }
}
