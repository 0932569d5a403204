// What the search finds: frames by name or place, and stacks by those or by what they called.

import { data, frames, functionOfFrame, functions, innermostFrame, stacks } from "./data.js";
/** @import { Func } from "./data.js" */

export class Search {
  /**
   * @param {string} text In lower case.
   * @param {Int32Array} members The stacks to search.
   * @param {Float64Array} values
   * @param {number} deepest Frames that are folded further are not searched.
   */
  constructor(text, members, values, deepest) {
    const has = (/** @type {string} */ name) => name.toLowerCase().includes(text);
    const inFrame = frames.map(({ func, place }) => func.searched.includes(text) || has(place));
    const inCallee = data.callees.map(has), { sites } = data.tables;
    const inSite = sites?.rows.map(({ aroundType, types }) => [...aroundType, ...types.map(([name]) => name)].some(has));
    const { starts, frameAt, foldAt, callees } = stacks;
    const weights = new Float64Array(functions.length), lastStack = new Int32Array(functions.length).fill(-1);
    /** @type {(frame: number, stack: number) => void} */
    const count = (frame, stack) => {
      const func = functionOfFrame[frame];
      if (lastStack[func] !== stack) weights[func] += values[stack];
      lastStack[func] = stack;
    };
    /** For each stack, 1 if the search finds anything in it. */
    this.isFound = new Uint8Array(stacks.count);
    for (const stack of members) {
      for (let item = starts[stack]; item < starts[stack + 1]; item++) {
        if (foldAt[item] > deepest || !inFrame[frameAt[item]]) continue;
        this.isFound[stack] = 1;
        count(frameAt[item], stack);
      }
      if (inCallee[callees[stack]] || (sites && inSite?.[sites.rowOfStack[stack] - 1])) {
        this.isFound[stack] = 1;
        count(innermostFrame(stack, deepest), stack);
      }
    }
    const found = functions.filter(({ index }) => weights[index] > 0);
    /**
     * The functions that match, or that make a call which does, heaviest first.
     * @type {Set<Func>}
     */
    this.functions = new Set(found.sort((a, b) => weights[b.index] - weights[a.index]));
  }

  /** @param {Int32Array} members */
  within(members) {
    return members.filter(stack => this.isFound[stack]);
  }
}
