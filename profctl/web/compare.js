// A comparison with a base: a differential flame graph, and the functions that changed most.

import { ask } from "./api.js";
import { ofChange } from "./colours.js";
import { bar, choice, h, legend, link, message, notes, tag, toggle } from "./dom.js";
import { viewsOf } from "./flame.js";
import { flameGraph } from "./flame-graph.js";
import { layOut } from "./flame-layout.js";
import { describe, digits, inUnitOf, value } from "./format.js";
import { iso, lengthOf, query, selected } from "./moment.js";
import { current, go } from "./state.js";
import { MAX_ROWS, MODULE, amounts, functionLink, largest, table, text } from "./table.js";

/** @import { Answers, Change, Params, Source } from "./answers.js" */
/** @import { Context } from "./app.js" */
/** @import { FlameNode } from "./flame-layout.js" */
/** @import { Column } from "./table.js" */

const BASES = [
  ["before", "just before"],
  ["1h", "an hour earlier"],
  ["1d", "a day earlier"],
  ["7d", "a week earlier"],
];
/** @type {Record<string, string>} */
const SCALES = {
  none: "not at all",
  time: "to the same duration",
  total: "to the same total",
};
const HOW = "Drag on the timeline to select a range, and with Shift to choose its base.";

/** The range of the base, unless that is a file. @param {Source} source @returns {Params} */
function baseRange(source) {
  const { base_since, base_until, base = "before" } = current();
  const { since, until } = selected();
  if (source.has_base) return {};
  if (base_since) return { base_since, base_until };
  if (!source.has_history) return { base_since: since && "+0s" };
  const [start, end] = [since, until].map((it) => Date.parse(it ?? ""));
  const shift = lengthOf(base) || end - start;
  return { base_since: iso(start - shift), base_until: iso(end - shift) };
}

/** Its widths are those of one side. Its colours say how each path's total changed.
 * @param {Answers["diff"]} diff */
function difference(diff) {
  const ofBase = Boolean(current().base_widths);
  const tree = ofBase ? diff.trees.base : diff.trees.selection;
  // A zoom holds on both sides, which may call their binary differently.
  const nodes = layOut(tree, (it) => it.name);
  const places = new Map(nodes.map((node, index) => [node, index]));
  /** @param {FlameNode} node */
  const compared = (node) => {
    const at = places.get(node) ?? 0;
    return { then: tree.base_totals[at], now: tree.totals[at], isNoise: tree.within_noise[at] };
  };
  return flameGraph({
    tree,
    nodes,
    controls: [toggle("base_widths", "Widths of the base", ofBase)],
    legends: [
      legend(ofChange(1), "new"),
      legend(ofChange(0.5), "doubled"),
      legend(ofChange(0), "the same, or within noise"),
      legend(ofChange(-0.5), "halved"),
      legend(ofChange(-1), "gone"),
    ],
    colourOf(node) {
      const { then, now, isNoise } = compared(node);
      return ofChange(isNoise ? 0 : (now - then) / Math.max(Math.abs(now), Math.abs(then)));
    },
    amountOf(node) {
      const { then, now, isNoise } = compared(node);
      const note = isNoise && now !== then ? " (within noise)" : "";
      return `base ${value(then, diff)}, now ${value(now, diff)}${note}`;
    },
    actions: (node) => (compared(node).now > 0 ? viewsOf(node.frame) : {}),
  });
}

/** @param {Answers["diff"]} diff */
function changes(diff) {
  /** @param {string} title @param {(row: Change) => number} number @returns {Column<Change>} */
  const change = (title, number) => ({
    title,
    number,
    cells: (rows) => {
      const write = inUnitOf(diff, largest(rows, number));
      return (row) => {
        const amount = number(row);
        const style = row.within_noise || !amount ? "quiet" : amount > 0 ? "worse" : "better";
        return h("td", { class: `number ${style}` }, `${amount > 0 ? "+" : ""}${write(amount)}`);
      };
    },
  });
  const name = (/** @type {Change} */ row) =>
    row.total
      ? functionLink(row)
      : [link({ base_widths: "1", search: row.name, zoom: "" }, row.name), tag("only in the base")];
  /** @type {Column<Change>[]} */
  const columns = [
    change("Self change", (it) => it.self_change),
    amounts("Base", diff, (it) => it.base_self),
    amounts("Now", diff, (it) => it.self),
    change("Total change", (it) => it.total_change),
    text("Function", name, "code"),
    text("Note", (it) => it.within_noise && "within noise"),
    MODULE,
  ];
  return table(columns, diff.rows);
}

/** @param {Context} context */
export async function comparison({ signal, source }) {
  const { base = "before", base_since: dragged, scale } = current();
  const range = baseRange(source);
  if (!source.has_base && !range.base_since) return [message("Choose two ranges", HOW)];
  const rebase = (/** @type {string} */ it) => go({ base: it, base_since: "", base_until: "" });
  const bases =
    source.has_history &&
    !source.has_base &&
    choice("base", "Base", BASES, dragged ? "as dragged" : base, rebase);
  const shape = { scale, format: "trees", limit: MAX_ROWS };
  const diff = await ask("diff", { ...query(), ...range, ...shape }, signal).catch((error) => {
    if (!bases || error.code !== "no_samples") throw error;
  });
  if (!diff) return [bar(bases), message("The selection or its base has no samples", HOW)];
  const scaling = choice("scale", "Scale the base", Object.entries(SCALES), diff.scale);
  const scaled =
    diff.scale === "none"
      ? "It is not scaled."
      : `It is multiplied by ${digits(diff.base_scale)}, ${SCALES[diff.scale]}.`;
  return [
    bar(bases, scaling),
    ...notes([`Base, ${describe(diff.base)}. ${scaled}`, `Now, ${describe(diff)}`]),
    ...difference(diff),
    h("h3", {}, "Functions"),
    changes(diff),
  ];
}
