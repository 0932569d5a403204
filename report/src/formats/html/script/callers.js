// The `for` line of a row: the user's nearest frame, with its share.

import { Certainty, data, frames, stacks } from "./data.js";
import { shortShare } from "./numbers.js";
/** @import { Func } from "./data.js" */
/** @import { View, Weight } from "./view.js" */

/** Estimates differ from run to run by some points, so they tell only of a change this large. */
const LEAST_CHANGE_OF_ESTIMATES = 0.25;

/** @typedef {{ index: number, now: number, old: number }} Line A frame's index, and its sums. */

/** The weights of some frames on both sides. */
export class FrameSums {
  /** @type {Map<string, Line>} */
  #lines = new Map();

  /**
   * @param {number} index
   * @param {number} side
   * @param {number} value
   */
  add(index, side, value) {
    const key = `${frames[index].func.index} ${frames[index].place}`;
    const line = this.#lines.get(key) ?? { index, now: 0, old: 0 };
    this.#lines.set(key, line);
    line[side ? "old" : "now"] += value;
  }

  /** The heaviest line, with its weight and the number of the others. */
  heaviest() {
    const [first, ...others] = [...this.#lines.values()].sort((a, b) => b.now - a.now || a.index - b.index);
    return first && { frame: frames[first.index], part: first.now, others: others.length, all: 0 };
  }

  /**
   * The function that has changed most in the direction of `whole`, at its line that has.
   * @param {View} view
   * @param {Weight} whole
   */
  mostChanged(view, whole) {
    const changeOf = (/** @type {Weight} */ sums) => {
      const { now, old } = view.weight(sums.now, sums.old);
      return (now - old) * (whole.now < whole.old ? -1 : 1);
    };
    /** @type {Map<Func, Line[]>} */
    const byFunction = new Map();
    for (const line of this.#lines.values()) {
      const { func } = frames[line.index];
      byFunction.set(func, [...byFunction.get(func) ?? [], line]);
    }
    const changed = [...byFunction.values()].map(lines => ({ lines, change: lines.reduce((sum, line) => sum + changeOf(line), 0) }));
    const [first, ...others] = changed.filter(({ change }) => change > 0).sort((a, b) => b.change - a.change);
    // A line of the old side may have moved, so one of the new side is better.
    const line = first?.lines.sort((a, b) => Math.sign(b.now) - Math.sign(a.now) || changeOf(b) - changeOf(a))[0];
    const all = others.reduce((sum, { change }) => sum + change, first?.change);
    return first && { frame: frames[line.index], part: first.change, others: others.length, all };
  }
}

/**
 * @param {number} part
 * @param {number} whole
 * @param {number} others
 * @param {number} certainty
 */
function shareOfCaller(part, whole, others, certainty) {
  if (certainty !== Certainty.ESTIMATED && others === 0 && part === whole) return "";
  const mark = ["", "at least ", "about "][certainty];
  return `(${mark}${shortShare(part, whole)}${others ? `, +${others} more` : ""})`;
}

/**
 * @typedef {object} CallerSource What the `for` lines of a table are summed from.
 * @property {Int32Array} members
 * @property {Float64Array} values
 * @property {(stack: number) => number} rowOf
 */

/**
 * The `for` lines of some rows.
 * @param {View} view
 * @param {CallerSource} source
 * @param {number[]} rows
 */
export function usersCallers(view, { members, values, rowOf }, rows) {
  const sums = new Map(rows.map(row => [row, { callers: new FrameSums(), whole: [0, 0], certainty: Certainty.EXACT }]));
  for (const stack of members) {
    const ofRow = values[stack] > 0 ? sums.get(rowOf(stack)) : undefined, caller = stacks.usersCallers[stack];
    if (!ofRow) continue;
    ofRow.whole[stacks.sides[stack]] += values[stack];
    ofRow.certainty = Math.max(ofRow.certainty, stacks.certainties[stack]);
    if (caller >= 0) ofRow.callers.add(caller, stacks.sides[stack], values[stack]);
  }
  return new Map([...sums].map(([row, { callers, whole: [now, old], certainty }]) => {
    const weight = view.weight(now, old), size = data.isDiff ? Math.abs(weight.now - weight.old) : now;
    const isTooSmall = data.isDiff && size < LEAST_CHANGE_OF_ESTIMATES * Math.max(weight.now, weight.old);
    const found = data.isDiff ? callers.mostChanged(view, weight) : callers.heaviest();
    if (!found || size === 0 || (isTooSmall && certainty === Certainty.ESTIMATED)) return [row, undefined];
    return [row, { frame: found.frame, share: shareOfCaller(found.part, Math.max(size, found.all), found.others, certainty) }];
  }));
}
