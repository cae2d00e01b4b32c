// The page's history as CSV, in the columns of `analysis/csv_export.py`.

/** @import {Store} from "../core/store.js" */

/**
 * A spreadsheet runs a cell that starts like a formula.
 * @param {string | number | null} value
 */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(/^(?=\s*[=+\-@])/, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @param {Store} store */
export function csvOf(store) {
  const samples = store.seriesNames.flatMap((name) => {
    const [gpu, ...series] = name.split("/");
    return store.rows(name).map(({ time, low, high, mean }) => [time, gpu, series.join("/"), low, high, mean, null]);
  });
  const marks = store.marks.map((mark) => [
    mark.time,
    mark.device_key,
    `mark/${mark.kind}`,
    null,
    null,
    null,
    mark.text,
  ]);
  const rows = [...samples, ...marks].sort((a, b) => Number(a[0]) - Number(b[0]));
  const lines = ["unix_time,gpu,series,minimum,maximum,mean,text", ...rows.map((row) => row.map(cell).join())];
  return `${lines.join("\n")}\n`;
}
