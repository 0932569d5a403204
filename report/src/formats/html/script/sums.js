// Sums the stacks of a view by function, neighbour and line.

import { data, frames, functionOfFrame, functions, stacks } from "./data.js";
/** @import { Frame, Func } from "./data.js" */
/** @import { View, Weight } from "./view.js" */

/** A sum for each index, on each side. */
class Tally {
  /**
   * @param {View} view
   * @param {number} size
   */
  constructor(view, size) {
    this.view = view;
    this.sums = new Float64Array(2 * size);
    this.lastStack = new Int32Array(size).fill(-1);
  }

  /**
   * Counts a stack once for an index, however often it recurs.
   * @param {number} index
   * @param {number} stack
   */
  add(index, stack) {
    if (this.lastStack[index] === stack) return;
    this.lastStack[index] = stack;
    this.sums[2 * index + stacks.sides[stack]] += this.view.values[stack];
  }

  /** @param {number} index */
  has(index) {
    return this.lastStack[index] >= 0;
  }

  /** @param {number} index */
  get(index) {
    return this.view.weight(this.sums[2 * index], this.sums[2 * index + 1]);
  }
}

/**
 * @typedef {object} FunctionRow
 * @property {Func} func
 * @property {Frame} frame Its heaviest line.
 * @property {Weight} self
 * @property {Weight} total
 * @property {Map<number, number>} tiers
 */

/**
 * The page's hottest loop, so it touches only typed arrays. A stack counts for the innermost frame
 * of each function. Each frame has a sum for the new side and then one for the old.
 * @param {Int32Array} members
 * @param {Float64Array} values
 * @param {number} deepest
 */
function sumsByFrame(members, values, deepest) {
  const { starts, frameAt, foldAt, sides } = stacks, functionOf = functionOfFrame;
  const self = new Float64Array(2 * frames.length), total = new Float64Array(2 * frames.length);
  const lastStack = new Int32Array(functions.length).fill(-1);
  for (let at = 0; at < members.length; at++) {
    const stack = members[at], value = values[stack], side = sides[stack], start = starts[stack];
    let item = starts[stack + 1] - 1;
    while (item > start && foldAt[item] > deepest) item--;
    self[2 * frameAt[item] + side] += value;
    for (; item >= start; item--) {
      const frame = frameAt[item], func = functionOf[frame];
      if (foldAt[item] > deepest || lastStack[func] === stack) continue;
      lastStack[func] = stack;
      total[2 * frame + side] += value;
    }
  }
  return { self, total };
}

/** @param {View} view */
export function functionRows(view) {
  const byFrame = sumsByFrame(view.members, view.values, view.deepestFold);
  const [self, total] = [byFrame.self, byFrame.total].map(ofFrames => {
    const sums = new Float64Array(2 * functions.length);
    ofFrames.forEach((sum, at) => { sums[2 * functionOfFrame[at >> 1] + at % 2] += sum; });
    return (/** @type {Func} */ { index }) => view.weight(sums[2 * index], sums[2 * index + 1]);
  });
  /** @type {Map<Func, FunctionRow>} */
  const rows = new Map();
  const heaviest = new Float64Array(functions.length);
  frames.forEach((frame, index) => {
    const { func, tier } = frame, sum = byFrame.total[2 * index] + byFrame.total[2 * index + 1];
    if (sum === 0) return;
    const row = rows.get(func) ?? { func, frame, self: self(func), total: total(func), tiers: new Map() };
    rows.set(func, row);
    if (sum > heaviest[func.index]) {
      heaviest[func.index] = sum;
      row.frame = frame;
    }
    if (tier !== null) row.tiers.set(tier, (row.tiers.get(tier) ?? 0) + view.weight(sum, 0).now);
  });
  return [...rows.values()];
}

/**
 * The stacks of `members` that have a frame which passes a test.
 * @param {Int32Array} members
 * @param {(frame: Frame) => boolean} test
 */
function stacksWith(members, test) {
  const { starts, frameAt } = stacks, passes = Uint8Array.from(frames, frame => Number(test(frame)));
  const kept = new Int32Array(passes.includes(1) ? members.length : 0);
  let count = 0;
  for (let at = 0; at < kept.length; at++) {
    const end = starts[members[at] + 1];
    let item = starts[members[at]];
    while (item < end && passes[frameAt[item]] === 0) item++;
    if (item < end) kept[count++] = members[at];
  }
  return kept.subarray(0, count);
}

/**
 * A function's callers and callees over all its occurrences, and the folded calls of its own weight.
 * @param {View} view
 * @param {Func} func
 */
export function neighbours(view, func) {
  const { starts, frameAt, foldAt } = stacks, deepest = view.deepestFold;
  const callers = new Tally(view, functions.length), callees = new Tally(view, functions.length);
  const { sites } = data.tables;
  // The first entry is for the weight without a call.
  const ownCalls = ["", ...(sites ? sites.rows.map(({ aroundType }) => aroundType.join("")) : data.callees)];
  const callOf = (/** @type {number} */ stack) => (sites ? sites.rowOfStack[stack] : stacks.callees[stack] + 1);
  const own = new Tally(view, ownCalls.length), total = new Tally(view, 1);
  for (const stack of stacksWith(view.members, frame => frame.func === func)) {
    let outer = -1;
    for (let item = starts[stack]; item < starts[stack + 1]; item++) {
      if (foldAt[item] > deepest) continue;
      const inner = functionOfFrame[frameAt[item]];
      if (inner === func.index) total.add(0, stack);
      if (inner === func.index && outer >= 0) callers.add(outer, stack);
      if (outer === func.index) callees.add(inner, stack);
      outer = inner;
    }
    if (outer === func.index) own.add(view.state.isUnfolded ? 0 : callOf(stack), stack);
  }
  const listed = (/** @type {Tally} */ tally) => (
    functions.filter(it => tally.has(it.index)).map(it => ({ func: it, weight: tally.get(it.index) }))
  );
  const ownRows = ownCalls.flatMap((call, at) => (
    own.has(at) ? [{ call, weight: own.get(at) }] : []
  ));
  return { total: total.get(0), callers: listed(callers), callees: listed(callees), own: ownRows };
}

/**
 * The weight of each line of a function, with its first frame there. A guest's statements are
 * functions of the same name and file. In a difference, lines are those of the new profile.
 * @param {View} view
 * @param {Func} func
 */
export function lineWeights(view, func) {
  const { starts, frameAt, foldAt, sides } = stacks;
  const isOwn = (/** @type {Frame} */ frame) => frame.func === func || (
    func.owner === "guest" && frame.func.names[0] === func.names[0] && frame.func.file === func.file
  );
  /** @type {Map<string, number>} */
  const firstOfLine = new Map();
  const lineOf = Int32Array.from(frames, (frame, index) => {
    if (!isOwn(frame) || !frame.place) return -1;
    const key = `${frame.source} ${frame.line}`;
    if (!firstOfLine.has(key)) firstOfLine.set(key, index);
    return firstOfLine.get(key) ?? -1;
  });
  const sums = new Tally(view, frames.length);
  // Only what counts for the function counts for its lines. A trace has each statement by itself.
  const isCounted = (/** @type {Frame} */ frame) => (data.hasCallers ? frame.func === func : isOwn(frame));
  for (const stack of stacksWith(view.members, isCounted)) {
    for (let item = starts[stack]; sides[stack] === 0 && item < starts[stack + 1]; item++) {
      if (foldAt[item] <= view.deepestFold && lineOf[frameAt[item]] >= 0) sums.add(lineOf[frameAt[item]], stack);
    }
  }
  const weighted = [...firstOfLine.values()].filter(index => sums.has(index));
  return weighted.map(index => ({ frame: frames[index], weight: sums.get(index).now }));
}
