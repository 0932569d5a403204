// The profile, unpacked. `data.rs` writes it.

import { byId } from "./dom.js";

/**
 * @typedef {object} Scale
 * @property {number | null} step
 * @property {[string, number][]} units Each one's suffix and decimals.
 *
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} title
 * @property {Scale} scale
 * @property {number[]} divisors For each side.
 * @property {boolean} isDecimal
 * @property {boolean} isPerIteration
 * @property {"sum" | "later" | "at_peak" | null} joining How steps add up; null without a history.
 * @property {number[]} companions The metrics beside it in the table of sites.
 * @property {boolean} isSizeClass
 *
 * @typedef {object} Facet
 * @property {string} key
 * @property {string} title
 * @property {string[]} values
 * @property {boolean} hasBlank Whether the first value stands for the stacks that have none.
 * @property {boolean} isLabel
 *
 * @typedef {{ elapsed: [number, number][], suspended: number, cpu: number, bytes: number }} Amounts
 *
 * @typedef {object} LabelTotals
 * @property {(number | null)[]} values The index of the value in each facet that is a label's.
 * @property {number[]} entered The facets whose entries these are.
 * @property {Amounts} whole
 * @property {[number, Amounts][]} steps
 *
 * @typedef {object} Group A site, a context or the place of a wait.
 * @property {string[]} aroundType What its heading has before the element type, and after it.
 * @property {[string, number[]][]} types Each has its stacks, unless it is the type of all.
 * @property {number[]} frames
 *
 * @typedef {{ rows: Group[], rowOfStack: number[] }} Table Each stack has its row's index plus one.
 *
 * @typedef {{ site: number, verdict: string, rate: number, gained: number, blocks: number, latestSteps: number[] }} GrowthRow
 *
 * @typedef {object} Tables
 * @property {Table | null} sites
 * @property {Table | null} contexts
 * @property {Table | null} blocked
 * @property {{ summary: string, rows: GrowthRow[] } | null} growth
 *
 * @typedef {{ title: string, columns: string[], rows: { lines: string[][], numbers: string[] }[], closing: string[] }} AnswerSection
 *
 * @typedef {{ key: string, sections: AnswerSection[] }} Answer A view that was laid out when the page was made.
 *
 * @typedef {{ path: string, isChanged: boolean, lines: [number, string][] }} Source
 *
 * @typedef {object} Time
 * @property {number[]} borders The nanoseconds at which each step begins, and the last one ends.
 * @property {number[]} resident
 * @property {number[]} peaks
 * @property {number | null} peakAt
 * @property {boolean} endsWithRun
 * @property {number[]} history Rows of a stack, a step and a value for each metric that has a joining.
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {string} extent The part of the title that says whose work it holds.
 * @property {string[]} summary
 * @property {boolean} isDiff
 * @property {string} kind
 * @property {string | null} firstTable
 * @property {boolean} ranksLabelsByElapsed
 * @property {boolean} hasCallers
 * @property {Metric[]} metrics
 * @property {number} firstMetric
 * @property {Facet[]} facets
 * @property {number[][]} groups For each, the index of its value in each facet.
 * @property {[string[], string | null, string, string][]} functions Names from long to short, own name, file and owner.
 * @property {[number, number | null, string, number | null, number, number][]} frames
 *   Function, tier, place, source, first line and last line.
 * @property {LabelTotals[]} labelTotals
 * @property {string[]} callees
 * @property {Tables} tables
 * @property {Answer[]} answers
 * @property {number[]} stacks
 * @property {Time | null} time
 * @property {{ time: Scale, bytes: Scale }} scales
 * @property {Source[]} sources
 */

export const data = /** @type {Data} */ (JSON.parse(byId("data").textContent ?? ""));

/** How far a frame of a stack is folded. */
export const Fold = { SHOWN: 0, START_UP: 1, LIBRARY: 2 };

/** How well the user's nearest frame of a stack is known. The least certain of two is the greater. */
export const Certainty = { EXACT: 0, AT_LEAST: 1, ESTIMATED: 2 };

/** @param {string} name */
export function indexOfMetric(name) {
  return data.metrics.findIndex(metric => metric.name === name);
}

/** @type {Set<string>} */
const takenIds = new Set();

/**
 * A short word for the address, which a later profile of the same program knows too.
 * @param {string} text
 */
function stableId(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  while (takenIds.has((hash >>> 0).toString(36))) hash += 1;
  const id = (hash >>> 0).toString(36);
  takenIds.add(id);
  return id;
}

export const functions = data.functions.map(([names, ownName, file, owner], index) => {
  const searched = `${names.join(" ")} ${file}`.toLowerCase();
  return { index, id: stableId(`${names[0]} ${file}`), names, ownName, file, owner, searched };
});
/** @typedef {typeof functions[number]} Func */

/**
 * What a box of the graph stands for: a function in one tier.
 * @typedef {{ index: number, id: string, func: Func, tier: number | null }} Subject
 * @type {Map<string, Subject>}
 */
export const subjectsById = new Map();

export const frames = data.frames.map(([index, tier, place, source, line, lastLine]) => {
  const func = functions[index];
  const id = tier === null ? func.id : `${func.id}-${tier}`;
  const subject = subjectsById.get(id) ?? { index: subjectsById.size, id, func, tier };
  subjectsById.set(id, subject);
  return { func, subject, tier, place, source, line, lastLine };
});
/** @typedef {typeof frames[number]} Frame */

export const subjects = [...subjectsById.values()];
export const functionOfFrame = Int32Array.from(frames, frame => frame.func.index);

/** Stack `i` has the items from `starts[i]` up to `starts[i + 1]`, outermost first. */
export const stacks = unpackStacks(data.stacks, data.metrics.length);

/**
 * @param {number[]} packed
 * @param {number} metricCount
 */
function unpackStacks(packed, metricCount) {
  const head = 6 + metricCount;
  let count = 0, length = 0;
  for (let at = 0; at < packed.length; at += head + packed[at + 1]) {
    count += 1;
    length += packed[at] + packed[at + 1];
  }
  const starts = new Int32Array(count + 1), frameAt = new Int32Array(length), foldAt = new Uint8Array(length);
  const groups = new Int32Array(count), callees = new Int32Array(count), sides = new Uint8Array(count);
  const usersCallers = new Int32Array(count), certainties = new Uint8Array(count);
  const values = Array.from({ length: metricCount }, () => new Float64Array(count));
  for (let stack = 0, at = 0, end = 0; stack < count; stack++) {
    const shared = packed[at], own = packed[at + 1];
    groups[stack] = packed[at + 2];
    callees[stack] = packed[at + 3] - 1;
    sides[stack] = packed[at + 4];
    usersCallers[stack] = (packed[at + 5] >> 2) - 1;
    certainties[stack] = packed[at + 5] & 3;
    for (let metric = 0; metric < metricCount; metric++) values[metric][stack] = packed[at + 6 + metric];
    at += head;
    for (let depth = 0; depth < shared; depth++, end++) {
      frameAt[end] = frameAt[starts[stack - 1] + depth];
      foldAt[end] = foldAt[starts[stack - 1] + depth];
    }
    for (let depth = 0; depth < own; depth++, end++, at++) {
      frameAt[end] = packed[at] >> 2;
      foldAt[end] = packed[at] & 3;
    }
    starts[stack + 1] = end;
  }
  return { count, starts, frameAt, foldAt, groups, callees, sides, usersCallers, certainties, values };
}

/**
 * The index of a stack's innermost frame that is folded no further than `deepest`.
 * @param {number} stack
 * @param {number} deepest
 */
export function innermostFrame(stack, deepest) {
  const { starts, frameAt, foldAt } = stacks;
  let item = starts[stack + 1] - 1;
  while (item > starts[stack] && foldAt[item] > deepest) item--;
  return frameAt[item];
}
