// Lays out and paints the flame graph: callers above their callees, heaviest on the left.

import { changeColour, ownerColour } from "./colours.js";
import { data } from "./data.js";
import { FONT, fitted } from "./names.js";
/** @import { Tree, TreeNode } from "./tree.js" */
/** @import { View, Weight } from "./view.js" */

export const ROW_HEIGHT = 20;
const NARROWEST_LABEL = 30;

/** @typedef {{ node: TreeNode, weight: Weight, x: number, width: number, isAbove: boolean }} Box */

/**
 * Row by row, the callers of `zoomed`, itself, and its callees that are a pixel wide. In a
 * difference, a box is as wide as both sides together, so that what is gone still shows.
 * @param {Tree} tree
 * @param {(node: TreeNode) => Weight} weigh
 * @param {TreeNode} zoomed
 * @param {number} width
 * @param {number} mostRows
 */
export function layOut(tree, weigh, zoomed, width, mostRows) {
  /** @type {Box[][]} */
  const rows = [];
  for (let node = /** @type {TreeNode | null} */ (zoomed); node; node = node.parent) {
    rows.push([{ node, weight: weigh(node), x: 0, width, isAbove: node !== zoomed }]);
  }
  rows.reverse();
  const { now, old } = weigh(zoomed), pixels = width / (now + old);
  while (rows.length < mostRows) {
    const row = [];
    for (const parent of rows[rows.length - 1]) {
      const boxes = tree.childrenOf(parent.node).map(node => {
        const weight = weigh(node);
        return { node, weight, x: 0, width: (weight.now + weight.old) * pixels, isAbove: false };
      });
      let { x } = parent;
      for (const box of boxes.filter(it => it.width >= 1).sort((a, b) => b.width - a.width)) {
        box.x = x;
        x += box.width;
        row.push(box);
      }
    }
    if (row.length === 0) break;
    rows.push(row);
  }
  return rows;
}

/**
 * Paints the rows that are scrolled into view.
 * @param {HTMLCanvasElement} canvas
 * @param {{ rows: Box[][], view: View, cursor: TreeNode | null }} graph
 * @param {{ width: number, height: number, top: number }} port
 */
export function paint(canvas, { rows, view, cursor }, { width, height, top }) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  const style = getComputedStyle(canvas), ink = style.getPropertyValue("--text");
  const found = view.search?.functions;
  const shown = rows.slice(Math.floor(top / ROW_HEIGHT), Math.ceil((top + height) / ROW_HEIGHT));
  for (const { node, weight, x, width: wide, isAbove } of shown.flat()) {
    const { subject } = node, y = node.depth * ROW_HEIGHT - top;
    let variable = "--faded";
    if (subject && (found ? found.has(subject.func) : !isAbove)) {
      ({ variable } = data.isDiff ? changeColour(weight.old, weight.now) : ownerColour(subject.func, subject.tier));
    }
    pen.fillStyle = style.getPropertyValue(variable);
    pen.fillRect(x, y, wide > 3 ? wide - 1 : wide, ROW_HEIGHT - 1);
    pen.fillStyle = ink;
    if (wide >= NARROWEST_LABEL) pen.fillText(subject ? fitted(subject.func, wide - 10) : "all", x + 5, y + ROW_HEIGHT / 2);
    if (node === cursor || (subject && subject.func === view.selected)) {
      pen.strokeStyle = node === cursor ? style.getPropertyValue("--accent") : ink;
      pen.lineWidth = node === cursor ? 3 : 1;
      pen.strokeRect(x + 0.5, y + 0.5, Math.max(wide - 2, 1), ROW_HEIGHT - 2);
    }
  }
}
