// Values as people read them. The unit comes from the end of the field's name, as in `model/units.py`.

/** @import {Context, Result} from "./types" */

const MIB = 2 ** 20;
const GIB = 2 ** 30;
const UUID_CHARACTERS = 12;
export const UNKNOWN = "–";

/**
 * @param {number} size
 * @returns {string}
 */
export function formatBytes(size) {
  if (size < 0) return `-${formatBytes(-size)}`;
  if (size > 0 && size < 1024) return `${size.toFixed(0)} B`;
  if (size >= GIB) return `${(size / GIB).toFixed(2)} GiB`;
  return size >= MIB / 10 || size === 0 ? `${(size / MIB).toFixed(1)} MiB` : `${(size / 1024).toFixed(1)} KiB`;
}

/**
 * The divisor and the suffix of an axis of sizes.
 * @param {number} largest
 * @returns {[number, string]}
 */
export function unitFor(largest) {
  return largest >= GIB ? [GIB, " GiB"] : [MIB, " MiB"];
}

/**
 * For times far below a second.
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  const [unit, scale] = seconds >= 0.9995 ? ["s", 1] : seconds >= 0.9995e-3 ? ["ms", 1e3] : ["µs", 1e6];
  return `${seconds >= 100 ? seconds.toFixed(0) : Number((seconds * scale).toPrecision(3))} ${unit}`;
}

/** @type {Map<string, (value: number) => string>} */
const BY_SUFFIX = new Map([
  ["bytes", formatBytes],
  ["percent", (value) => `${value.toFixed(0)}%`],
  ["share", (value) => `${(100 * value).toFixed(0)}%`],
  ["watts", (value) => `${value.toFixed(0)} W`],
  ["celsius", (value) => `${value.toFixed(0)} °C`],
  ["mhz", (value) => `${value.toFixed(0)} MHz`],
  ["milliseconds", (value) => formatDuration(value / 1000)],
  ["seconds", formatDuration],
  ["handle", (value) => `0x${value.toString(16)}`],
]);

/**
 * @param {Result | undefined} result
 * @param {string} field
 */
export function formatField(result, field) {
  const value = result?.[field] ?? null;
  if (value === null || result?.missing?.[field]) return UNKNOWN;
  if (Array.isArray(value)) return value.join(", ") || "none";
  const format = BY_SUFFIX.get(field.slice(field.lastIndexOf("_") + 1));
  return format && typeof value === "number" ? format(value) : String(value);
}

/**
 * A reason, which Python words as a clause.
 * @param {string} clause
 */
export const sentence = (clause) =>
  clause.replace(/^(?!torch\b)./, (first) => first.toUpperCase()).replace(/\.?$/, ".");

/**
 * As `model.gpu.device_label` names it.
 * @param {Result} device
 */
export function deviceLabel({ index, index_provisional, nvml_index, mig_parent_uuid, key }) {
  if (index === null && nvml_index === null) return key.slice(0, UUID_CHARACTERS);
  const physical = `GPU ${nvml_index}${mig_parent_uuid ? " slice" : ""}`;
  if (index === null) return physical;
  const label = `cuda:${index}${index_provisional ? "?" : ""}`;
  return (nvml_index ?? index) === index ? label : `${label} (${physical})`;
}

/** @param {number} seconds Unix time */
export const timeOfDay = (seconds = Date.now() / 1000) =>
  new Date(1000 * seconds).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * For a result or a refusal that stays on the page while things change.
 * @param {string | null | undefined} text
 */
export const dated = (text) => (text ? `${text} (${timeOfDay()})` : null);

/**
 * The heading of the latest figures: "Now" only if they are.
 * @param {Context} context
 */
export const momentLabel = ({ link, view }) =>
  link.connection.isPresent && !view.isPaused ? "Now" : `At ${timeOfDay(view.now)}`;
