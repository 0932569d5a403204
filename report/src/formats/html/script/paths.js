// The stacks as the graph shows them: folded or not, and with or without their recursion.

import { Fold, frames, functionOfFrame, functions, stacks, subjects, subjectsById } from "./data.js";
/** @import { State } from "./state.js" */

export class Paths {
  /** @type {Map<string, Paths>} */
  static #known = new Map();

  /** @param {Pick<State, "isUnfolded" | "isCollapsed">} state */
  static of({ isUnfolded, isCollapsed }) {
    const key = `${isUnfolded} ${isCollapsed}`;
    const paths = Paths.#known.get(key) ?? new Paths(isUnfolded, isCollapsed);
    Paths.#known.set(key, paths);
    return paths;
  }

  /**
   * @param {boolean} isUnfolded
   * @param {boolean} isCollapsed
   */
  constructor(isUnfolded, isCollapsed) {
    const { count, starts, frameAt, foldAt } = stacks;
    const subjectOfFrame = Int32Array.from(frames, frame => frame.subject.index);
    this.starts = new Int32Array(count + 1);
    /** Where each step of a path lies among the items of `stacks`. */
    this.items = new Int32Array(frameAt.length);
    this.subjects = new Int32Array(frameAt.length);
    const lastStep = new Int32Array(functions.length).fill(-1);
    for (let stack = 0, end = 0; stack < count; stack++) {
      for (let item = starts[stack]; item < starts[stack + 1]; item++) {
        if (!isUnfolded && foldAt[item] !== Fold.SHOWN) continue;
        const func = functionOfFrame[frameAt[item]], earlier = lastStep[func];
        const isOnPath = earlier >= this.starts[stack] && earlier < end;
        // A function that is entered again goes on from its first call, whatever lay between.
        if (isCollapsed && isOnPath && functionOfFrame[frameAt[this.items[earlier]]] === func) end = earlier;
        lastStep[func] = end;
        this.items[end] = item;
        this.subjects[end++] = subjectOfFrame[frameAt[item]];
      }
      this.starts[stack + 1] = end;
    }
  }

  /**
   * The subject at a depth of a stack's path, or -1 beyond its end.
   * @param {number} stack
   * @param {number} depth
   * @param {boolean} isInverted
   */
  subjectAt(stack, depth, isInverted) {
    const start = this.starts[stack], end = this.starts[stack + 1];
    if (start + depth >= end) return -1;
    return this.subjects[isInverted ? end - 1 - depth : start + depth];
  }

  /**
   * The stacks of `members` that follow a zoom as far as any does, and how far that is.
   * @param {Int32Array} members
   * @param {string[]} zoom
   * @param {boolean} isInverted
   */
  follow(members, zoom, isInverted) {
    if (zoom.length === 0) return { members, zoom };
    const wanted = zoom.map(id => subjectsById.get(id)?.index);
    const kept = new Int32Array(members.length);
    let longest = 0, count = 0;
    for (let at = 0; at < members.length; at++) {
      const stack = members[at];
      let depth = 0;
      while (depth < wanted.length && this.subjectAt(stack, depth, isInverted) === wanted[depth]) depth++;
      if (depth > longest) {
        longest = depth;
        count = 0;
      }
      if (depth === longest) kept[count++] = stack;
    }
    return { members: kept.subarray(0, count), zoom: zoom.slice(0, longest) };
  }

  /**
   * The zoom that ends at the same frame of a stack here as one of `depth` steps does in `other`. If
   * this path lacks the frame, it ends at the nearest one before it.
   * @param {Paths} other
   * @param {number} stack
   * @param {number} depth
   * @param {boolean} isInverted
   */
  zoomLike(other, stack, depth, isInverted) {
    if (depth === 0) return [];
    const last = isInverted ? other.starts[stack + 1] - depth : other.starts[stack] + depth - 1;
    const steps = Array.from({ length: this.starts[stack + 1] - this.starts[stack] }, (_, at) => this.starts[stack] + at);
    if (isInverted) steps.reverse();
    // A call that is collapsed into another of its function has that one's place among the items.
    const distance = (/** @type {number} */ step) => Math.abs(this.items[step] - other.items[last]);
    const [same] = steps.filter(step => this.subjects[step] === other.subjects[last]).sort((a, b) => distance(a) - distance(b));
    const isBefore = (/** @type {number} */ step) => (this.items[step] > other.items[last]) === isInverted;
    const kept = same === undefined ? steps.filter(isBefore) : steps.slice(0, steps.indexOf(same) + 1);
    return kept.map(step => subjects[this.subjects[step]].id);
  }
}
