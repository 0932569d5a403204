// What a table holds, and the table of functions.

import { data, frames, functionOfFrame, innermostFrame } from "./data.js";
import { amount, change, share } from "./numbers.js";
import { functionRows } from "./sums.js";
/** @import { CallerSource } from "./callers.js" */
/** @import { Frame } from "./data.js" */
/** @import { View, Weight } from "./view.js" */

/**
 * @typedef {object} Row
 * @property {number} id What the listing's `rowOf` gives for its stacks.
 * @property {string} [heading] A call, a kind of wait or a facet's value.
 * @property {Frame[]} frames Its function, and for a context the callers.
 * @property {number[]} values One for each column.
 * @property {Weight} [weight] In a difference.
 * @property {() => string} [note]
 * @property {{ isChosen: boolean, choose: () => void }} [filter] For a facet's value.
 *
 * @typedef {{ key: string, title: string, width?: "wide" | "narrow", texts: (value: number) => string[] }} Column
 *
 * @typedef {object} Listing
 * @property {string} noun
 * @property {Column[]} columns
 * @property {Row[]} rows In the order of the text report.
 * @property {string} [sortedBy] The key of the column that has this order too.
 * @property {string} [caption]
 * @property {CallerSource} [callers]
 */

/**
 * @param {View} view
 * @param {string} key
 * @param {string} title
 * @param {number} whole
 * @returns {Column}
 */
export function weightColumn({ metric }, key, title, whole) {
  return { key, title, width: "wide", texts: value => (value ? [amount(value, metric), share(value, whole)] : []) };
}

/**
 * The first columns of a difference. Each row has the values of `changeValues`.
 * @param {View} view
 * @returns {Column[]}
 */
export function changeColumns({ metric }) {
  return [
    { key: "change", title: "Change", texts: value => (value ? [change(0, value, metric)] : []) },
    { key: "old", title: "Old", texts: value => [amount(value, metric)] },
    { key: "new", title: "New", texts: value => [amount(value, metric)] },
  ];
}

/** @param {Weight} weight */
export function changeValues({ old, now }) {
  return [now - old, old, now];
}

/**
 * Sorts the rows of a difference as the text does: the largest change first, whatever its sign.
 * @param {Row[]} rows
 */
export function byChange(rows) {
  return rows.sort((a, b) => Math.abs(b.values[0]) - Math.abs(a.values[0]));
}

/**
 * A function's `for` line is of its own weight. Unfolded, that is no longer the frame which has one.
 * @param {View} view
 * @returns {CallerSource | undefined}
 */
function callersOfFunctions({ state, members, values, deepestFold }) {
  const rowOf = (/** @type {number} */ stack) => {
    const frame = innermostFrame(stack, deepestFold);
    return frames[frame].func.owner === "user" ? -1 : functionOfFrame[frame];
  };
  return state.isUnfolded ? undefined : { members, values, rowOf };
}

/**
 * @param {View} view
 * @returns {Listing}
 */
export function functionListing(view) {
  const found = functionRows(view).filter(({ func }) => view.search?.functions.has(func) ?? true);
  const shared = { noun: "Function", callers: callersOfFunctions(view) };
  if (data.isDiff) {
    const columns = changeColumns(view);
    const rows = found.map(({ func, frame, self, total }) => (
      { id: func.index, frames: [frame], weight: self, values: [...changeValues(self), total.now - total.old] }
    ));
    return { ...shared, columns: [...columns, { ...columns[0], key: "total", title: "With calls" }], rows: byChange(rows) };
  }
  found.sort((a, b) => b.self.now - a.self.now || b.total.now - a.total.now || a.func.index - b.func.index);
  const tiers = [...new Set(found.flatMap(row => [...row.tiers.keys()]))].sort((a, b) => a - b);
  /** @type {(tier: number) => Column} */
  const tierColumn = tier => (
    { key: `tier-${tier}`, title: `Tier ${tier}`, width: "narrow", texts: part => (part < 0 ? [] : [share(part, 1)]) }
  );
  const titles = data.hasCallers ? [["self", "Self"], ["total", "Total"]] : [["self", "Count"]];
  const weights = titles.map(([key, title]) => weightColumn(view, key, title, view.total.now));
  const rows = found.map(({ func, frame, self, total, tiers: ofRow }) => {
    const parts = tiers.map(tier => (ofRow.size ? (ofRow.get(tier) ?? 0) / total.now : -1));
    return { id: func.index, frames: [frame], values: [...[self.now, total.now].slice(0, weights.length), ...parts] };
  });
  return { ...shared, columns: [...weights, ...tiers.map(tierColumn)], rows, sortedBy: "self" };
}
