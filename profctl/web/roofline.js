// Loops under the machine's roofs. Both axes are logarithmic: operations a byte, and GFLOP/s.

import { ask } from "./api.js";
import { bar, choice, h, leading, notes, quiet, svg, toggle, whenShown } from "./dom.js";
import { describe, digits, factor, percent } from "./format.js";
import { RATES, footnotes, loopLink } from "./loops.js";
import { query } from "./moment.js";
import { current } from "./state.js";
import { MAX_ROWS, figures, showingPlace, table, text, times } from "./table.js";

/** @import { Roof } from "./answers.js" */
/** @import { Rates } from "./table.js" */
/** @import { Context } from "./app.js" */
/** @import { Column } from "./table.js" */
/** @typedef {Rates & { name: string, intensity: number, gflops: number }} Dot */
/** In GFLOP/s or GB/s. @typedef {{ name: string, height: number }} Ceiling */

const MAX_DOTS = 60;
const HEIGHT = 440;
const MARGIN = { left: 44, top: 22, bottom: 40 };
/** On a narrow screen, the names of the roofs lie inside the chart. */
const NAMES_WIDTH = 160;

/** A roof grows with the threads until it reaches that of all. The highest comes first.
 * @param {Roof[]} roofs @param {string} kind @param {number} threads @returns {Ceiling[]} */
function ceilings(roofs, kind, threads) {
  const measured = roofs.filter((it) => it.kind === kind && it.value > 0);
  const heightOf = (/** @type {string} */ name) => {
    const own = measured.filter((it) => it.name === name);
    const each = Math.max(...own.map((it) => it.value / it.threads));
    return Math.min(each * threads, Math.max(...own.map((it) => it.value))) / 1e9;
  };
  return [...new Set(measured.map((it) => it.name))]
    .map((name) => ({ name, height: heightOf(name) }))
    .sort((a, b) => b.height - a.height);
}

/** Whole powers of ten around the values, between two pixels.
 * @param {number[]} values @param {number} from @param {number} to */
function axisOf(values, from, to) {
  const powers = values.map((it) => Math.max(-9, Math.min(9, Math.log10(it))));
  const [low, high] = [Math.floor(Math.min(...powers) - 0.1), Math.ceil(Math.max(...powers) + 0.1)];
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => Number(`1e${low + at}`));
  const at = (/** @type {number} */ it) =>
    from + ((Math.log10(it) - low) / (high - low)) * (to - from);
  return { ticks, least: ticks[0], most: ticks[high - low], at };
}

/** @param {Dot} dot */
function sentenceOf({ name, function: within, self_percent: share, gflops, gain, bound }) {
  const below = gain && bound ? `, ${factor(gain)} below ${bound}` : "";
  const title = name === within ? name : `${name} in ${within}`;
  return `${title}: ${percent(share)} of the time, ${digits(gflops)} GFLOP/s${below}`;
}

/** @param {number} width @param {Dot[]} dots @param {Ceiling[]} peaks @param {Ceiling[]} levels
 * @param {HTMLElement} caption */
function chart(width, dots, peaks, levels, caption) {
  const isWide = width > 4 * NAMES_WIDTH;
  const [right, bottom] = [width - (isWide ? NAMES_WIDTH : 16), HEIGHT - MARGIN.bottom];
  const ridges = peaks.flatMap((peak) => levels.map((level) => peak.height / level.height));
  const x = axisOf([1, ...ridges, ...dots.map((it) => it.intensity)], MARGIN.left, right);
  const heights = [1, ...peaks.map((it) => it.height), ...dots.map((it) => it.gflops)];
  const y = axisOf(heights, bottom, MARGIN.top);
  /** @param {string} style @param {number[]} from @param {number[]} to */
  const line = (style, [x1, y1], [x2, y2]) =>
    svg("line", { class: style, x1: x.at(x1), y1: y.at(y1), x2: x.at(x2), y2: y.at(y2) });
  /** @param {number} left @param {number} top @param {string} words */
  const label = (left, top, words, anchor = "start", transform = "") =>
    svg("text", { x: left, y: top, "text-anchor": anchor, transform }, words);
  const grid = [
    ...x.ticks.flatMap((it) => [
      line("grid", [it, y.least], [it, y.most]),
      label(x.at(it), bottom + 16, String(it), "middle"),
    ]),
    ...y.ticks.flatMap((it) => [
      line("grid", [x.least, it], [x.most, it]),
      label(MARGIN.left - 6, y.at(it) + 4, String(it), "end"),
    ]),
    label((MARGIN.left + right) / 2, HEIGHT - 6, "floating-point operations a byte", "middle"),
    label(0, 11, "GFLOP/s"),
  ];
  const roofs = /** @type {Map<string, SVGElement>} */ (new Map());
  let lastLabel = 0;
  for (const { name, height } of peaks) {
    const start = Math.max(x.least, height / (levels[0]?.height ?? Infinity));
    lastLabel = Math.max(y.at(height) + (isWide ? 4 : -3), lastLabel + 13);
    const words = `${name}, ${digits(height)}`;
    const title = label(right + (isWide ? 6 : -2), lastLabel, words, isWide ? "start" : "end");
    roofs.set(name, svg("g", {}, line("roof", [start, height], [x.most, height]), title));
  }
  for (const [index, { name, height: rate }] of levels.entries()) {
    const [start, top] = [Math.max(x.least, y.least / rate), peaks[0]?.height ?? y.most];
    const [left, low] = [x.at(start), y.at(start * rate)];
    const angle = (Math.atan2(y.at(top) - low, x.at(top / rate) - left) * 180) / Math.PI;
    const turn = `rotate(${angle} ${left} ${low})`;
    // Neighbours may lie close together, so every other name is further along its line.
    const title = label(
      left + (index % 2 ? 110 : 14),
      low - 4,
      `${name}, ${digits(rate)} GB/s`,
      "start",
      turn,
    );
    roofs.set(name, svg("g", {}, line("roof", [start, start * rate], [top / rate, top]), title));
  }
  const marks = dots.map((dot, index) => {
    const [cx, cy] = [x.at(dot.intensity), y.at(dot.gflops)];
    const circle = svg("circle", { cx, cy, r: 4 + Math.sqrt(Math.abs(dot.self_percent)) });
    const attributes = { id: `dot-${index}`, class: "dot", "aria-label": sentenceOf(dot) };
    const mark = leading(svg("a", { ...attributes, tabindex: "0" }, circle), showingPlace(dot));
    for (const type of ["pointerenter", "focus"])
      mark.addEventListener(type, () => {
        caption.textContent = sentenceOf(dot);
        for (const [name, roof] of roofs) roof.classList.toggle("bound", name === dot.bound);
      });
    return mark;
  });
  return svg("svg", { width, height: HEIGHT }, ...grid, ...roofs.values(), ...marks);
}

/** @param {Context} context */
export async function roofline({ signal }) {
  const state = current();
  const answer = await ask("roofline", { ...query(), limit: MAX_ROWS }, signal);
  const functions = answer.functions.map((it) => ({ ...it, name: it.function }));
  const rows = (state.functions ? functions : answer.rows).filter((it) => it.threads !== null);
  const dots = /** @type {Dot[]} */ (rows.filter((it) => it.intensity && it.gflops));
  const busiest = Math.ceil(Math.max(1, ...dots.map((it) => it.threads ?? 1)));
  const threads = Number(state.threads) || busiest;
  const counts = [...new Set([1, busiest, answer.cpus])].sort((a, b) => a - b).map(String);
  const [peaks, levels] = ["compute", "bandwidth"].map((it) => ceilings(answer.roofs, it, threads));
  const caption = h(
    "p",
    { id: "caption", "aria-live": "polite" },
    "A dot's size is its time. Point at one to see the roof that bounds it.",
  );
  const holder = h("div", { id: "roofline" });
  whenShown(holder, () =>
    holder.append(chart(holder.clientWidth, dots.slice(0, MAX_DOTS), peaks, levels, caption)),
  );
  /** @type {Column<Rates & { name: string }>[]} */
  const columns = [
    times(answer)[0],
    text(state.functions ? "Function" : "Loop", loopLink, "code"),
    figures("Threads", (it) => it.threads, digits),
    ...RATES,
    figures("Gain", (it) => it.gain, factor),
  ];
  return [
    bar(
      choice("threads", "Roofs for threads", counts, String(threads)),
      toggle("functions", "Whole functions", Boolean(state.functions)),
      quiet(`${answer.name} · ${describe(answer)}`),
    ),
    holder,
    caption,
    table(columns, rows),
    ...notes(["Gain is how many times faster it would run at its roof."]),
    ...footnotes(answer),
  ];
}
