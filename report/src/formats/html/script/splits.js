// The table of a facet's values: by label, by thread or by kind of wait.

import { data, indexOfMetric, stacks } from "./data.js";
import { valuesIn } from "./history.js";
import { byChange, changeColumns, changeValues, weightColumn } from "./listings.js";
import { amount, grouped, scaled } from "./numbers.js";
import { chooseFilter } from "./state.js";
/** @import { Column, Listing, Row } from "./listings.js" */
/** @import { View } from "./view.js" */

/** The entries of one value, and what other instruments have measured for it. */
class ValueTotals {
  /** @type {[number, number][]} */
  times = [];
  suspended = 0;
  cpu = 0;
  bytes = 0;

  count() {
    return this.times.reduce((sum, [, count]) => sum + count, 0);
  }

  elapsed() {
    return this.times.reduce((sum, [time, count]) => sum + time * count, 0);
  }

  /** @param {number} percent */
  percentile(percent) {
    let left = Math.ceil(this.count() * percent / 100);
    return this.times.sort(([a], [b]) => a - b).find(([, count]) => (left -= count) <= 0)?.[0] ?? 0;
  }
}

/**
 * The totals of each value of a facet. They are known by label and by time, and by nothing else.
 * @param {View} view
 * @param {number} facet
 */
function totalsByValue({ chosen, steps, isZoomed, search }, facet) {
  const sums = data.facets[facet].values.map(() => new ValueTotals());
  for (const { values, entered, whole, steps: bySteps } of isZoomed || search ? [] : data.labelTotals) {
    const value = values[facet];
    if (value === null || chosen.some((wanted, at) => wanted >= 0 && at !== facet && values[at] !== wanted)) continue;
    const inRange = steps && bySteps.filter(([step]) => steps.first <= step && step <= steps.last).map(([, amounts]) => amounts);
    for (const { elapsed, suspended, cpu, bytes } of inRange ?? [whole]) {
      sums[value].cpu += cpu;
      sums[value].bytes += bytes;
      if (!entered.includes(facet)) continue;
      elapsed.forEach(time => sums[value].times.push(time));
      sums[value].suspended += suspended;
    }
  }
  return sums;
}

/** @param {number} nanoseconds */
function timeText(nanoseconds) {
  return scaled(nanoseconds, data.scales.time);
}

/**
 * A sentence on the entries of each label that is chosen.
 * @param {View} view
 */
export function entryNotes(view) {
  return view.chosen.flatMap((value, facet) => {
    const totals = value >= 0 ? totalsByValue(view, facet)[value] : undefined;
    if (!totals?.count()) return [];
    const [median, high, suspended] = [totals.percentile(50), totals.percentile(99), totals.suspended].map(timeText);
    return `Entries: ${grouped(totals.count())}, median ${median}, 99th ${high}, suspended ${suspended}`;
  });
}

/**
 * Each value's sum over some stacks, on one side.
 * @param {number} facet
 * @param {Int32Array} members
 * @param {Float64Array} values
 */
function sumsByValue(facet, members, values, side = 0) {
  const sums = new Float64Array(data.facets[facet].values.length);
  for (const stack of members) {
    if (stacks.sides[stack] === side) sums[data.groups[stacks.groups[stack]][facet]] += values[stack];
  }
  return sums;
}

/**
 * The columns of the text report's table by label, each with its figure for every value.
 * @param {View} view
 * @param {number} facet
 * @param {Int32Array} members
 */
function labelColumns(view, facet, members) {
  const totals = totalsByValue(view, facet), { name } = view.metric, { kind } = data;
  const own = (/** @type {string} */ metric, isKnown = true) => (
    isKnown && indexOfMetric(metric) >= 0 ? sumsByValue(facet, members, valuesIn(indexOfMetric(metric), view.steps)) : totals.map(() => 0)
  );
  const [cpu, bytes] = [own("nanoseconds", kind === "cpu"), own("bytes")];
  const hasColumn = ["bytes", "live_bytes"].includes(name) || (name === "nanoseconds" && ["cpu", "wall"].includes(kind));
  const bytesText = (/** @type {number} */ count) => scaled(count, data.scales.bytes);
  const elapsed = totals.map(it => (data.ranksLabelsByElapsed && name === "nanoseconds" ? it.elapsed() : 0));
  /** @type {[string, ArrayLike<number>, (value: number) => string][]} */
  const all = [
    ["Total", own(name, !hasColumn), value => amount(view.weight(value, 0).now, view.metric)],
    ["Entries", totals.map(it => it.count()), grouped],
    ["Elapsed", elapsed, timeText],
    ["CPU", totals.map((it, at) => it.cpu + cpu[at]), timeText],
    ["Wall", own("nanoseconds", kind === "wall"), timeText],
    ["Median", totals.map(it => it.percentile(50)), timeText],
    ["99th", totals.map(it => it.percentile(99)), timeText],
    ["Suspended", totals.map(it => it.suspended), timeText],
    ["Bytes", totals.map((it, at) => it.bytes + bytes[at]), bytesText],
    ["Alive", own("live_bytes"), bytesText],
  ];
  const known = all.filter(([, figures]) => Array.from(figures).some(Boolean)).map(([title, figures, write]) => {
    /** @type {Column} */
    const column = { key: title.toLowerCase(), title, texts: value => (value ? [write(value)] : []) };
    return { column, figures };
  });
  return { known, elapsed, entries: totals.map(it => it.count()) };
}

/**
 * The facet's own filter is left out, so that its values can still be compared.
 * @param {View} view
 * @param {number} facet
 * @returns {Listing}
 */
export function splitListing(view, facet) {
  const { key, title: noun, values, hasBlank, isLabel } = data.facets[facet], members = view.listed(facet);
  const [now, old] = [0, 1].map(side => sumsByValue(facet, members, view.values, side));
  /** @type {(figuresOf: (id: number) => number[]) => Row[]} */
  const rowsWith = figuresOf => values.map((heading, id) => {
    const isChosen = view.chosen[facet] === id, choose = () => chooseFilter(key, isChosen ? undefined : heading);
    return { id, heading, frames: [], values: figuresOf(id), filter: { isChosen, choose } };
  }).filter(row => row.values.some(Boolean));
  if (data.isDiff) {
    return { noun, columns: changeColumns(view), rows: byChange(rowsWith(id => changeValues(view.weight(now[id], old[id])))) };
  }
  if (!isLabel) {
    const columns = [weightColumn(view, "self", view.metric.title.split(" ")[0], view.sumOf(members).now)];
    return { noun, columns, rows: rowsWith(id => [view.weight(now[id], 0).now]).sort((a, b) => b.values[0] - a.values[0]), sortedBy: "self" };
  }
  const { known, elapsed, entries } = labelColumns(view, facet, members);
  const rank = (/** @type {Row} */ { id }) => (hasBlank && id === 0 ? -1 : Math.max(now[id], elapsed[id]));
  const rows = rowsWith(id => known.map(({ figures }) => figures[id])).sort((a, b) => rank(b) - rank(a) || entries[b.id] - entries[a.id]);
  return { noun, columns: known.map(({ column }) => column), rows };
}
