// The table of what grows in a live heap.
//
// For the whole heap and run, it has the verdicts of the `growth` view. For any part, it has plain
// differences of the bytes alive. The rate is that of the later half, so a cache that has filled
// does not outrank a leak.

import { data, frames, indexOfMetric, stacks } from "./data.js";
import { callersOfGroups, headingsAmong, sumsByRow } from "./groups.js";
import { forEachValue, valuesIn } from "./history.js";
import { amount } from "./numbers.js";
/** @import { GrowthRow, Table, Time } from "./data.js" */
/** @import { Steps } from "./history.js" */
/** @import { Column, Listing } from "./listings.js" */
/** @import { View } from "./view.js" */

/**
 * Each stack's bytes or blocks at the end of a step. Before the first step of a run there are none.
 * @param {Time} time
 * @param {string} metric
 * @param {number} step
 */
function aliveAfter(time, metric, step) {
  if (step < 0 && time.borders[0] === 0) return new Float64Array(stacks.count);
  return valuesIn(indexOfMetric(metric), { first: Math.max(step, 0), last: Math.max(step, 0) });
}

/**
 * The steps to measure growth over. The run's last one ends with what the program frees as it exits.
 * @param {Time} time
 * @param {Steps | null} steps
 */
function settledSteps(time, steps) {
  const final = time.resident.length - 1, { first, last } = steps ?? { first: 0, last: final };
  return { first, last: last === final && time.endsWithRun && first < last ? last - 1 : last };
}

/**
 * Whether the heap has kept at least half of what it rose by in the chosen range.
 * @param {View} view
 */
export function isRising(view) {
  const { time } = data;
  if (!time || !view.steps || view.metric.joining === "sum") return false;
  const { first, last } = settledSteps(time, view.steps), members = view.membersOfAnyWeight();
  const [before, after, highest] = [
    aliveAfter(time, "live_bytes", first - 1), aliveAfter(time, "live_bytes", last), valuesIn(indexOfMetric("peak_bytes"), view.steps),
  ].map(values => members.reduce((sum, stack) => sum + values[stack], 0));
  return after > before && 2 * (after - before) >= highest - before;
}

/**
 * The rows of the `growth` view, with what each stack has alive in the two steps of its site.
 * @param {Time} time
 * @param {GrowthRow[]} rows
 * @param {Table} sites
 */
function verdicts(time, rows, sites) {
  const [halfway, atEnd] = [0, 1].map(() => new Float64Array(stacks.count)), stepsOf = new Map(rows.map(row => [row.site + 1, row.latestSteps]));
  forEachValue(time, indexOfMetric("live_bytes"), (stack, step, value) => {
    const [earlier, later] = stepsOf.get(sites.rowOfStack[stack]) ?? [];
    if (step === earlier) halfway[stack] = value;
    if (step === later) atEnd[stack] = value;
  });
  return { rows, halfway, atEnd };
}

/**
 * The rows for a part of the heap or of the time, with what each stack has alive halfway and at the end.
 * @param {View} view
 * @param {Time} time
 * @param {Table} sites
 * @param {Int32Array} members
 */
function differences(view, time, sites, members) {
  const { first, last } = settledSteps(time, view.steps), middle = Math.floor((first - 1 + last) / 2);
  const [atStart, halfway, atEnd] = [first - 1, middle, last].map(step => aliveAfter(time, "live_bytes", step));
  const gains = atEnd.map((bytes, stack) => bytes - halfway[stack]);
  const [lately, gained, blocks] = [gains, atEnd.map((bytes, stack) => bytes - atStart[stack]), aliveAfter(time, "live_blocks", last)]
    .map(values => sumsByRow(sites, members, values));
  const seconds = Math.max(time.borders[last + 1] - time.borders[middle + 1], 1) / 1e9;
  const rows = [...sites.rows.keys()].filter(site => gained[site] > 0).map(site => (
    { site, verdict: "", rate: Math.max(0, Math.ceil(lately[site] / seconds)), gained: gained[site], blocks: blocks[site] }
  ));
  return { rows: rows.sort((a, b) => b.rate - a.rate || b.gained - a.gained), halfway, atEnd };
}

/**
 * @param {View} view
 * @param {Time} time
 * @param {Table} sites
 * @param {{ summary: string, rows: GrowthRow[] }} ofRun
 * @returns {Listing}
 */
export function growthListing(view, time, sites, ofRun) {
  const members = view.listed(), isWhole = !view.steps && members.length === stacks.count;
  const { rows, halfway, atEnd } = isWhole ? verdicts(time, ofRun.rows, sites) : differences(view, time, sites, members);
  // A site that still grows is told by what it gains, and any other by what it has.
  const growing = new Set(rows.filter(({ rate }) => rate > 0).map(({ site }) => site + 1));
  const weights = atEnd.map((bytes, stack) => (growing.has(sites.rowOfStack[stack]) ? Math.max(bytes - halfway[stack], 0) : bytes));
  const headingOf = headingsAmong(members, weights);
  /** @type {(key: string, title: string, metric: string) => Column} */
  const column = (key, title, metric) => ({ key, title, texts: value => (value ? [amount(value, data.metrics[indexOfMetric(metric)])] : []) });
  return {
    noun: "Site",
    columns: [column("rate", "A second", "live_bytes"), column("grew", "Grew", "live_bytes"), column("blocks", "Blocks", "live_blocks")],
    rows: rows.map(({ site, verdict, rate, gained, blocks }) => ({
      id: site,
      heading: headingOf(sites.rows[site]),
      frames: sites.rows[site].frames.map(index => frames[index]),
      values: [rate, gained, blocks],
      note: () => verdict,
    })),
    caption: isWhole ? `Growth: ${ofRun.summary}.` : "The bytes alive at the end, less those at the start. The rate is that of the later half.",
    callers: callersOfGroups(sites, members, weights),
  };
}
