// Where each node of a call tree lies in its flame graph.

/**
 * `start` is in the answer's unit, from the left edge. `id` is a hash of the path to the node.
 * @typedef {{ row: import("./api.js").TreeRow, id: number, start: number, size: number,
 *   parent: FlameNode | undefined, children: FlameNode[] }} FlameNode
 */

/** FNV-1a. @param {number} seed @param {string} text */
export function hash(seed, text) {
  let sum = seed;
  for (let index = 0; index < text.length; index++)
    sum = Math.imul(sum ^ text.charCodeAt(index), 16777619);
  return sum >>> 0;
}

/** The root first, and each node before its children. @param {import("./api.js").Answers["tree"]} tree */
export function layOut({ rows, total }) {
  const all = {
    name: "all",
    module: "",
    self: 0,
    total,
    self_percent: 0,
    total_percent: 100,
    inlined: false,
    depth: -1,
    kind: "marker",
  };
  /** @type {FlameNode[]} */
  const nodes = [
    { row: all, id: 2166136261, start: 0, size: total, parent: undefined, children: [] },
  ];
  const path = [nodes[0]];
  for (const row of rows) {
    const parent = path[row.depth];
    const before = parent.children.at(-1);
    const start = before ? before.start + before.size : parent.start;
    const node = {
      row,
      id: hash(hash(parent.id, row.module), row.name),
      start,
      size: Math.abs(row.total),
      parent,
      children: [],
    };
    parent.children.push(node);
    nodes.push((path[row.depth + 1] = node));
  }
  return nodes;
}

/** The nodes that match, and their value with none counted twice. Text that is no regular
 * expression is looked for as it is. @param {FlameNode[]} nodes @param {string} text */
export function search(nodes, text) {
  let pattern;
  try {
    pattern = new RegExp(text, "i");
  } catch {
    pattern = new RegExp(text.replace(/\W/g, "\\$&"), "i");
  }
  const found = new Set(nodes.filter((node) => node.parent && pattern.test(node.row.name)));
  let [sum, depth, end] = [0, 0, -1];
  for (const node of found) {
    if (node.row.depth > depth && node.start + node.size / 2 < end) continue;
    [sum, depth, end] = [sum + node.size, node.row.depth, node.start + node.size];
  }
  return { found, sum };
}
