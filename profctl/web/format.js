// Numbers, times and messages as text.

/** @import { Loop, Summary } from "./answers.js" */

export const UNKNOWN = "–";

/** Writes amounts in the unit that suits the largest, so that a column has one.
 * @param {Pick<Summary, "value_unit">} summary @param {number} largest
 * @returns {(amount: number) => string} */
export function inUnitOf({ value_unit: unit }, largest) {
  const size = Math.abs(largest);
  if (unit === "seconds" && size < 1) return (amount) => `${(amount * 1000).toFixed(1)} ms`;
  if (unit === "seconds") return (amount) => `${amount.toFixed(size < 10 ? 3 : 2)} s`;
  if (unit !== "bytes") return count;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const name = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return (amount) => `${(amount / 1024 ** power).toFixed(power && 2)} ${name}`;
}

/** @param {number} amount @param {Pick<Summary, "value_unit">} summary */
export const value = (amount, summary) => inUnitOf(summary, amount)(amount);

/** @param {number} amount */
export const count = (amount) => Math.round(amount).toLocaleString("en");

/** With three digits, however small. @param {number} amount */
export const digits = (amount) =>
  Math.abs(amount) >= 1000 ? count(amount) : String(Number(amount.toPrecision(3)));

/** @param {number} share */
export const percent = (share) => `${share.toFixed(1)}%`;

/** @param {number} ratio */
export const factor = (ratio) => `${ratio.toFixed(ratio < 0.95 ? 2 : 1)}×`;

/** An amount for each second. @param {number} amount @param {Pick<Summary, "event" | "value_unit">} summary */
export function rate(amount, summary) {
  if (summary.value_unit === "seconds")
    return `${digits(amount)} ${summary.event === "cpu" ? "CPUs" : "threads"}`;
  return `${summary.value_unit === "bytes" ? value(amount, summary) : digits(amount)} a second`;
}

/** @param {Pick<Loop, "arithmetic" | "vector_bits">} loop */
export const arithmeticOf = ({ arithmetic, vector_bits: bits }) =>
  bits ? `${arithmetic}, ${bits}-bit` : arithmetic;

/** In the reader's time zone, with the date unless it is today. @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("sv").slice(isToday ? "2000-01-01 ".length : 0);
}

/** A range that whole seconds would not describe has tenths. @param {string} start @param {string} end */
export function between(start, end) {
  const isShort = Date.parse(end) - Date.parse(start) < 5000;
  const tenths = (/** @type {string} */ time) =>
    `.${Math.floor(new Date(time).getMilliseconds() / 100)}`;
  return [start, end].map((it) => clock(it) + (isShort ? tenths(it) : "")).join(" to ");
}

/** A message that was worded for the command line, without its flags and in the reader's time zone.
 * @param {string} text */
export function forReader(text) {
  const flag = /(^|[ '])--([a-z][a-z-]*)/g;
  const [cause, ...advice] = text.split(/(?=[:;] |, or )/);
  const named = cause.replace(flag, (_, before, name) => before + name.replaceAll("-", " "));
  return [named, ...advice.filter((it) => it.search(flag) < 0)]
    .join("")
    .replace(/\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-]\d\d:\d\d)/g, (it) => clock(it.replace(" ", "T")));
}

/** @param {Summary & { doubtful?: string | null }} summary */
export function describe(summary) {
  const { event, total, samples, start, end, gaps, lost_samples: lost, doubtful } = summary;
  return [
    `${event}: ${value(total, summary)} in ${count(samples)} samples`,
    start && end && between(start, end),
    gaps.length > 0 &&
      `nothing recorded for ${gaps.length === 1 ? "a part" : `${gaps.length} parts`} of that`,
    lost > 0 && `${lost} samples lost`,
    doubtful && `${doubtful}% lack names, lines or callers (see profctl doctor)`,
    ...(summary.warnings ?? []).map(forReader),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @param {{ file?: string | null, line?: number | null }} place */
export function placeOf({ file, line }) {
  return file ? `${file.slice(file.lastIndexOf("/") + 1)}${line ? `:${line}` : ""}` : "";
}
