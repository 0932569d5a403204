// What the table holds: sites, functions, or the changes of functions.

import { data, frames } from "./data.js";
import { valuesIn } from "./history.js";
import { amount, change, share } from "./numbers.js";
import { functionRows, sumsByCall } from "./sums.js";
/** @import { Frame } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {object} Row
 * @property {Frame} frame
 * @property {number | null} call For a site.
 * @property {string} [heading] For a site with several types, in the place of its call's name.
 * @property {number[]} values One for each column.
 * @property {() => string} [note]
 *
 * @typedef {{ key: string, title: string, width?: "wide" | "narrow", texts: (value: number, row: Row) => string[] }} Column
 *
 * The rows are in the order of the text report, which is also that of the first column.
 * @typedef {{ noun: string, columns: Column[], rows: Row[] }} Listing
 */

/**
 * @param {View} view
 * @param {string} key
 * @param {string} title
 * @returns {Column}
 */
function weightColumn({ metric, total }, key, title) {
  return { key, title, width: "wide", texts: value => (value ? [amount(value, metric), share(value, total.now)] : []) };
}

/**
 * For each site with several types, a heading with the one that weighs most among these stacks.
 * @param {Int32Array} members
 * @param {Float64Array} values
 */
function mixedHeadings(members, values) {
  const weights = new Float64Array(values.length);
  for (const stack of members) weights[stack] = values[stack];
  return new Map(data.mixedSites.map(({ call, aroundType: [before, after], types }) => {
    const weighed = types.map(([name, ofType]) => ({ name, weight: ofType.reduce((sum, stack) => sum + weights[stack], 0) }));
    const [heaviest, ...others] = weighed.filter(type => type.weight > 0).sort((a, b) => b.weight - a.weight);
    const more = others.length > 0 ? `, +${others.length} more` : "";
    return [call, heaviest ? `${before} (${heaviest.name}${more})${after}` : before + after];
  }));
}

/**
 * @param {View} view
 * @returns {Listing}
 */
export function siteListing(view) {
  const members = view.membersOfAnyWeight();
  const sumsOf = (/** @type {number} */ index) => (
    sumsByCall(members, valuesIn(index, view.steps)).map(sum => sum / data.metrics[index].divisors[0])
  );
  const companions = view.metric.companions.filter(index => !view.steps || data.metrics[index].joining);
  const sums = [view.metricIndex, ...companions].map(sumsOf);
  const hasSizes = view.metric.name === "allocations" && !view.steps;
  const sizes = data.metrics.flatMap(({ title, isSizeClass }, index) => (hasSizes && isSizeClass ? [{ title, sums: sumsOf(index) }] : []));
  const sizesOf = (/** @type {number} */ call) => (
    sizes.filter(size => size.sums[call] > 0).map(size => `${share(size.sums[call], sums[0][call])} ${size.title}`).join(", ")
  );
  const headings = mixedHeadings(members, valuesIn(view.metricIndex, view.steps));
  const rows = data.calls.flatMap(([, frame], call) => (
    frame !== null && sums[0][call] > 0
      ? [{ frame: frames[frame], call, heading: headings.get(call), values: sums.map(ofMetric => ofMetric[call]), note: () => sizesOf(call) }]
      : []
  ));
  const [bytes, allocations] = ["bytes", "allocations"].map(name => sumsOf(data.metrics.findIndex(metric => metric.name === name)));
  // Frames are numbered in the order of their names.
  const frameOf = (/** @type {number} */ call) => data.calls[call][1] ?? 0;
  rows.sort(({ call: a }, { call: b }) => (
    sums[0][b] - sums[0][a] || bytes[b] - bytes[a] || allocations[b] - allocations[a] || frameOf(a) - frameOf(b)
  ));
  const besides = companions.map(index => data.metrics[index]).map(metric => (
    { key: metric.name, title: metric.title.split(" ")[0], texts: (/** @type {number} */ value) => [amount(value, metric)] }
  ));
  return {
    noun: "Site",
    columns: [weightColumn(view, "self", view.metric.title.split(" ")[0]), ...besides],
    rows,
  };
}

/**
 * @param {View} view
 * @returns {Listing}
 */
export function functionListing(view) {
  const found = functionRows(view);
  found.sort((a, b) => b.self.now - a.self.now || b.total.now - a.total.now || a.func.index - b.func.index);
  const tiers = [...new Set(found.flatMap(row => [...row.tiers.keys()]))].sort((a, b) => a - b);
  /** @type {(tier: number) => Column} */
  const tierColumn = tier => (
    { key: `tier-${tier}`, title: `Tier ${tier}`, width: "narrow", texts: part => (part < 0 ? [] : [share(part, 1)]) }
  );
  const weights = data.hasCallers
    ? [weightColumn(view, "self", "Self"), weightColumn(view, "total", "Total")]
    : [weightColumn(view, "self", "Count")];
  const rows = found.map(({ frame, self, total, tiers: ofRow }) => {
    const parts = tiers.map(tier => (ofRow.size ? (ofRow.get(tier) ?? 0) / total.now : -1));
    return { frame, call: null, values: [...[self.now, total.now].slice(0, weights.length), ...parts] };
  });
  return { noun: "Function", columns: [...weights, ...tiers.map(tierColumn)], rows };
}

/**
 * @param {View} view
 * @returns {Listing}
 */
export function changeListing(view) {
  const { metric } = view;
  const rows = functionRows(view).map(({ frame, self, total }) => (
    { frame, call: null, values: [Math.abs(self.now - self.old), self.old, self.now, total.now - total.old] }
  ));
  /** @type {Column[]} */
  const columns = [
    { key: "self", title: "Change", texts: (size, { values }) => (size ? [change(values[1], values[2], metric)] : []) },
    { key: "old", title: "Old", texts: value => [amount(value, metric)] },
    { key: "new", title: "New", texts: value => [amount(value, metric)] },
    { key: "total", title: "With calls", texts: value => (value ? [change(0, value, metric)] : []) },
  ];
  return { noun: "Function", columns, rows: rows.sort((a, b) => b.values[0] - a.values[0]) };
}
