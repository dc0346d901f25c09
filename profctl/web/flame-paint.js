// Draws the part of a flame graph that is zoomed to.

import { isDark, prepare } from "./dom.js";
import { hash } from "./flame-layout.js";

/** @typedef {import("./flame-layout.js").FlameNode} FlameNode */
/** @typedef {{ node: FlameNode, x: number, width: number }} Box */

export const ROW = 20;
/** A canvas cannot be much higher. Zooming reaches what lies deeper. */
const MAX_ROWS = 400;
const SHOWN_CALLERS = 4;
const MIN_WIDTH = 0.5;
/** Hue and saturation, by kind of frame. @type {Record<string, [number, number]>} */
const KINDS = {
  native: [28, 85],
  inlined: [52, 80],
  kernel: [268, 45],
  interpreted: [208, 70],
  jit: [150, 45],
  marker: [220, 6],
};
export const STITCH = "#d6336c";

/** @param {string} kind @param {number} variation From 0 to 1. */
export function colour(kind, variation = 0.5) {
  const [hue, saturation] = KINDS[kind] ?? KINDS.native;
  const shift = variation - 0.5;
  return isDark()
    ? `hsl(${hue + shift * 14} ${saturation * 0.62}% ${31 + shift * 6}%)`
    : `hsl(${hue + shift * 14} ${saturation}% ${76 + shift * 8}%)`;
}

/** By row, the nodes that are wide enough to see. @param {FlameNode} zoomed @param {number} width */
function boxesOf(zoomed, width) {
  /** @type {Box[][]} */
  const rows = [];
  for (let node = zoomed.parent; node; node = node.parent) {
    if (rows.length < SHOWN_CALLERS || !node.parent) rows.unshift([{ node, x: 0, width }]);
  }
  const scale = width / zoomed.size;
  for (let level = [zoomed]; level.length > 0 && rows.length < MAX_ROWS;) {
    rows.push(
      level.map((node) => ({
        node,
        x: (node.start - zoomed.start) * scale,
        width: node.size * scale,
      })),
    );
    level = level.flatMap((node) =>
      node.children.filter((child) => child.size * scale >= MIN_WIDTH),
    );
  }
  return rows;
}

/**
 * @param {HTMLCanvasElement} canvas @param {FlameNode} zoomed @param {FlameNode} chosen
 * @param {Set<FlameNode> | undefined} found
 */
export function paint(canvas, zoomed, chosen, found) {
  const rows = boxesOf(zoomed, canvas.clientWidth);
  const { pen } = prepare(canvas, rows.length * ROW);
  const ink = isDark() ? "#f4f5f7" : "#17191d";
  const shades = /** @type {Map<string, string>} */ (new Map());
  rows.forEach((boxes, level) => {
    const y = level * ROW;
    for (const { node, x, width } of boxes) {
      const { name, kind, inlined, stitched } = node.frame;
      const [family, shade] = [inlined ? "inlined" : (kind ?? "native"), hash(0, name) % 7];
      const fill = shades.get(family + shade) ?? colour(family, shade / 6);
      shades.set(family + shade, (pen.fillStyle = fill));
      const isFaint = found ? !found.has(node) : node.depth < zoomed.depth;
      pen.globalAlpha = isFaint ? 0.3 : 1;
      const drawn = width > 3 ? width - 1 : width;
      pen.fillRect(x, y, drawn, ROW - 1);
      if (stitched) {
        pen.fillStyle = STITCH;
        pen.fillRect(x, y - 1, drawn, 3);
      }
      pen.globalAlpha = isFaint ? 0.7 : 1;
      pen.fillStyle = pen.strokeStyle = ink;
      if (width > 28) {
        pen.font = `${inlined ? "italic " : ""}12px system-ui, sans-serif`;
        pen.fillText(fit(pen, name, width - 9), x + 4, y + ROW / 2);
      }
      if (node === chosen && node.parent)
        pen.strokeRect(x + 0.5, y + 0.5, Math.max(1, drawn - 1), ROW - 2);
    }
  });
  return rows;
}

/** @param {CanvasRenderingContext2D} pen @param {string} text @param {number} room */
function fit(pen, text, room) {
  const width = pen.measureText(text).width;
  return width <= room
    ? text
    : `${text.slice(0, Math.max(1, Math.floor((text.length * room) / width) - 2))}…`;
}
