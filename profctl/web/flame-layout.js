// Where each node of a call tree lies in its flame graph.

/**
 * `start` is in the answer's unit, from the left edge. `id` is a hash of the path to the node.
 * @typedef {{ frame: import("./api.js").Frame, id: number, depth: number, start: number, size: number,
 *   self: number, parent: FlameNode | undefined, children: FlameNode[] }} FlameNode
 */

/** FNV-1a. @param {number} seed @param {string} text */
export function hash(seed, text) {
  let sum = seed;
  for (let index = 0; index < text.length; index++)
    sum = Math.imul(sum ^ text.charCodeAt(index), 16777619);
  return sum >>> 0;
}

/** The root first, and each node before its children. @param {import("./api.js").Answers["flame"]} tree */
export function layOut({ functions, nodes: columns, total }) {
  const frame = { name: "all", module: "", inlined: false, kind: "marker" };
  /** @type {FlameNode[]} */
  const nodes = [
    { frame, id: 0, depth: -1, start: 0, size: total, self: 0, parent: undefined, children: [] },
  ];
  const path = [nodes[0]];
  const hashes = functions.map((it) => hash(2166136261, `${it.module} ${it.name}`));
  columns.depth.forEach((depth, index) => {
    const [parent, called] = [path[depth], columns.function[index]];
    const before = parent.children.at(-1);
    const node = {
      frame: functions[called],
      id: (Math.imul(parent.id, 16777619) + hashes[called]) >>> 0,
      depth,
      start: before ? before.start + before.size : parent.start,
      size: Math.abs(columns.total[index]),
      self: columns.self[index],
      parent,
      children: [],
    };
    parent.children.push(node);
    nodes.push((path[depth + 1] = node));
  });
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
  const found = new Set(nodes.filter((node) => node.parent && pattern.test(node.frame.name)));
  let [sum, depth, end] = [0, 0, -1];
  for (const node of found) {
    if (node.depth > depth && node.start + node.size / 2 < end) continue;
    [sum, depth, end] = [sum + node.size, node.depth, node.start + node.size];
  }
  return { found, sum };
}
