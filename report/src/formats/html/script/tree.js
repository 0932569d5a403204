// The call tree. With the stacks sorted by path, a node is a range of them, and its weight is the
// difference of two running sums. So only the nodes that are drawn are ever made.

import { stacks, subjects } from "./data.js";
/** @import { Subject } from "./data.js" */
/** @import { Paths } from "./paths.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {object} TreeNode
 * @property {Subject | null} subject
 * @property {TreeNode | null} parent
 * @property {number} depth
 * @property {number} start
 * @property {number} end
 * @property {TreeNode[]} [children]
 */

export class Tree {
  /** @type {Map<Paths, Tree[]>} */
  static #known = new Map();

  /** @param {View} view */
  static of({ paths, state: { isInverted } }) {
    const both = Tree.#known.get(paths) ?? [];
    Tree.#known.set(paths, both);
    both[Number(isInverted)] ??= new Tree(paths, isInverted);
    return both[Number(isInverted)];
  }

  /**
   * @param {Paths} paths
   * @param {boolean} isInverted
   */
  constructor(paths, isInverted) {
    this.subjectAt = (/** @type {number} */ stack, /** @type {number} */ depth) => paths.subjectAt(stack, depth, isInverted);
    this.order = Array.from({ length: stacks.count }, (_, stack) => stack).sort((a, b) => {
      for (let depth = 0; ; depth++) {
        const ofA = this.subjectAt(a, depth), ofB = this.subjectAt(b, depth);
        if (ofA !== ofB || ofA < 0) return ofA - ofB;
      }
    });
    /** @type {TreeNode} */
    this.root = { subject: null, parent: null, depth: 0, start: 0, end: stacks.count };
  }

  /** @param {TreeNode} node */
  childrenOf(node) {
    if (node.children) return node.children;
    node.children = [];
    for (let start = node.start; start < node.end;) {
      const subject = this.subjectAt(this.order[start], node.depth);
      let end = start + 1;
      for (let beyond = node.end; end < beyond;) {
        const middle = (end + beyond) >> 1;
        if (this.subjectAt(this.order[middle], node.depth) === subject) end = middle + 1;
        else beyond = middle;
      }
      if (subject >= 0) node.children.push({ subject: subjects[subject], parent: node, depth: node.depth + 1, start, end });
      start = end;
    }
    return node.children;
  }

  /** @param {string[]} zoom */
  nodeAt(zoom) {
    let node = this.root;
    for (const id of zoom) node = this.childrenOf(node).find(child => child.subject?.id === id) ?? node;
    return node;
  }

  /**
   * A function that gives the weight of any node in a view.
   * @param {View} view
   */
  weigher(view) {
    const isShown = new Uint8Array(stacks.count);
    const { inGraph, values } = view, { order } = this, { sides } = stacks;
    for (let at = 0; at < inGraph.length; at++) isShown[inGraph[at]] = 1;
    const now = new Float64Array(order.length + 1), old = new Float64Array(order.length + 1);
    for (let at = 0; at < order.length; at++) {
      const stack = order[at], value = isShown[stack] * values[stack];
      now[at + 1] = now[at] + (1 - sides[stack]) * value;
      old[at + 1] = old[at] + sides[stack] * value;
    }
    return (/** @type {TreeNode} */ { start, end }) => view.weight(now[end] - now[start], old[end] - old[start]);
  }
}

/** @param {TreeNode} node */
export function zoomTo(node) {
  const ids = [];
  for (let step = node; step.subject && step.parent; step = step.parent) ids.push(step.subject.id);
  return ids.reverse();
}
