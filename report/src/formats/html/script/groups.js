// The tables whose rows are groups of stacks: sites, contexts and the places of waits.

import { FrameSums } from "./callers.js";
import { Fold, data, frames, indexOfMetric, innermostFrame, stacks } from "./data.js";
import { valuesIn } from "./history.js";
import { byChange, changeColumns, changeValues, weightColumn } from "./listings.js";
import { amount, share } from "./numbers.js";
/** @import { Group, Table } from "./data.js" */
/** @import { Listing } from "./listings.js" */
/** @import { View } from "./view.js" */

/**
 * Each row's sum of some values, on one side.
 * @param {Table} table
 * @param {Int32Array} members
 * @param {Float64Array} values
 */
export function sumsByRow({ rows, rowOfStack }, members, values, side = 0) {
  const sums = new Float64Array(rows.length + 1), { sides } = stacks;
  for (const stack of members) {
    if (sides[stack] === side) sums[rowOfStack[stack]] += values[stack];
  }
  return sums.subarray(1);
}

/**
 * A function that gives a row's heading, with the type that weighs most among these stacks.
 * @param {Int32Array} members
 * @param {Float64Array} values
 */
export function headingsAmong(members, values) {
  const weights = new Float64Array(values.length);
  for (const stack of members) weights[stack] = values[stack];
  return (/** @type {Group} */ { aroundType: [before, after], types }) => {
    const weighOn = (/** @type {number} */ side) => types.map(([name, ofType]) => {
      const onSide = ofType.filter(stack => stacks.sides[stack] === side);
      return { name, weight: ofType.length ? onSide.reduce((sum, stack) => sum + weights[stack], 0) : 1 };
    }).filter(({ weight }) => weight > 0);
    // In a difference, the new side tells, unless it has nothing.
    const [heaviest, ...others] = (weighOn(0).length ? weighOn(0) : weighOn(1)).sort((a, b) => b.weight - a.weight);
    const more = others.length > 0 ? `, +${others.length} more` : "";
    return heaviest ? `${before} (${heaviest.name}${more})${after}` : before + after;
  };
}

/**
 * What the `for` lines of a table are summed from.
 * @param {Table} table
 * @param {Int32Array} members
 * @param {Float64Array} values
 */
export function callersOfGroups({ rowOfStack }, members, values) {
  return { members, values, rowOf: (/** @type {number} */ stack) => rowOfStack[stack] - 1 };
}

/**
 * @param {View} view
 * @param {Table} table
 * @param {string} noun
 * @returns {Listing}
 */
export function allocationListing(view, table, noun) {
  const members = view.listed(), headingOf = headingsAmong(members, view.values);
  const sumsOf = (/** @type {number} */ index) => (
    sumsByRow(table, members, valuesIn(index, view.steps)).map(sum => sum / data.metrics[index].divisors[0])
  );
  const companions = view.metric.companions.filter(index => !view.steps || data.metrics[index].joining);
  const sums = [view.metricIndex, ...companions].map(sumsOf);
  const hasSizes = view.metric.name === "allocations" && !view.steps;
  const sizes = data.metrics.flatMap(({ title, isSizeClass }, index) => (hasSizes && isSizeClass ? [{ title, sums: sumsOf(index) }] : []));
  const sizesOf = (/** @type {number} */ id) => (
    sizes.filter(size => size.sums[id] > 0).map(size => `${share(size.sums[id], sums[0][id])} ${size.title}`).join(", ")
  );
  const [bytes, allocations] = ["bytes", "allocations"].map(name => sumsOf(indexOfMetric(name)));
  // Frames are numbered in the order of their names.
  /** @type {(a: number[], b: number[]) => number} */
  const byFrames = (a, b) => a.map((frame, at) => frame - (b[at] ?? -1)).find(Boolean) ?? a.length - b.length;
  const ids = [...table.rows.keys()].filter(id => sums[0][id] > 0).sort((a, b) => (
    sums[0][b] - sums[0][a] || bytes[b] - bytes[a] || allocations[b] - allocations[a] || byFrames(table.rows[a].frames, table.rows[b].frames)
  ));
  const rows = ids.map(id => ({
    id,
    heading: headingOf(table.rows[id]),
    frames: table.rows[id].frames.map(index => frames[index]),
    values: sums.map(ofMetric => ofMetric[id]),
    note: () => sizesOf(id),
  }));
  const besides = companions.map(index => data.metrics[index]).map(metric => (
    { key: metric.name, title: metric.title.split(" ")[0], texts: (/** @type {number} */ value) => [amount(value, metric)] }
  ));
  const columns = [weightColumn(view, "self", view.metric.title.split(" ")[0], view.total.now), ...besides];
  return { noun, columns, rows, sortedBy: "self", callers: callersOfGroups(table, members, view.values) };
}

/**
 * A row of a difference has all the like calls of a function, and shows the one that changed most.
 * @param {View} view
 * @param {Table} table
 * @param {string} noun
 * @returns {Listing}
 */
export function changedAllocationListing(view, table, noun) {
  const members = view.listed().filter(stack => view.values[stack] > 0), headingOf = headingsAmong(members, view.values);
  const [now, old] = [0, 1].map(side => sumsByRow(table, members, view.values, side));
  const places = table.rows.map(() => new FrameSums());
  for (const stack of members) {
    places[table.rowOfStack[stack] - 1]?.add(innermostFrame(stack, Fold.START_UP), stacks.sides[stack], view.values[stack]);
  }
  const rows = table.rows.flatMap((group, id) => {
    const weight = view.weight(now[id], old[id]), place = places[id].mostChanged(view, weight);
    if (!place || weight.now === weight.old) return [];
    const callers = group.frames.slice(1).map(index => frames[index]);
    return { id, heading: headingOf(group), frames: [place.frame, ...callers], weight, values: changeValues(weight) };
  });
  return { noun, columns: changeColumns(view), rows: byChange(rows), callers: callersOfGroups(table, members, view.values) };
}

/**
 * @param {View} view
 * @param {Table} table
 * @returns {Listing}
 */
export function blockedListing(view, table) {
  const members = view.listed(), sums = sumsByRow(table, members, view.values).map(sum => view.weight(sum, 0).now);
  const rows = table.rows.flatMap((group, id) => (
    sums[id] > 0 ? { id, heading: group.aroundType[0], frames: group.frames.map(index => frames[index]), values: [sums[id]] } : []
  ));
  const waits = data.facets.findIndex(({ key }) => key === "wait"), idleValue = data.facets[waits].values.indexOf("idle");
  const idle = view.sumOf(members.filter(stack => data.groups[stacks.groups[stack]][waits] === idleValue)).now;
  return {
    noun: "Place",
    columns: [weightColumn(view, "self", view.metric.title, sums.reduce((a, b) => a + b, 0))],
    rows: rows.sort((a, b) => b.values[0] - a.values[0]),
    sortedBy: "self",
    caption: idle ? `Idle threads waited ${amount(idle, view.metric)} for work; the table of functions has them.` : "",
  };
}
