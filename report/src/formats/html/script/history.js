// The stacks' values over time, by the rules of `--from` and `--to`.

import { data, stacks } from "./data.js";
/** @import { Time } from "./data.js" */
/** @import { State } from "./state.js" */

/** @typedef {{ first: number, last: number }} Steps Both are included. */

const ROW_LENGTH = 2 + data.metrics.filter(metric => metric.joining).length;

/**
 * The steps that lie mostly in the chosen range; null if none is chosen.
 * @param {State} state
 * @returns {Steps | null}
 */
export function chosenSteps({ from, to }) {
  if (!data.time || !(from || to)) return null;
  const { borders } = data.time, start = Number(from) * 1e9, end = to ? Number(to) * 1e9 : Infinity;
  const middles = borders.slice(1).map((border, step) => (borders[step] + border) / 2);
  const isInside = (/** @type {number} */ middle) => start <= middle && middle < end;
  const first = middles.findIndex(isInside);
  return first < 0 ? null : { first, last: middles.findLastIndex(isInside) };
}

/**
 * @param {Time} time
 * @param {Steps} steps
 */
export function rangeOf({ borders }, { first, last }) {
  const seconds = (/** @type {number} */ border) => String(borders[border] / 1e9);
  return { from: first > 0 ? seconds(first) : "", to: last + 2 < borders.length ? seconds(last + 1) : "" };
}

/**
 * @param {Time} time
 * @param {number} metric The index of one that has a joining.
 * @param {(stack: number, step: number, value: number) => void} visit
 */
export function forEachValue({ history: rows }, metric, visit) {
  for (let at = 0; at < rows.length; at += ROW_LENGTH) visit(rows[at], rows[at + 1], rows[at + 2 + metric]);
}

/**
 * Each stack's value.
 * @param {number} metric
 * @param {Steps | null} steps
 */
export function valuesIn(metric, steps) {
  if (!steps || !data.time) return stacks.values[metric];
  const values = new Float64Array(stacks.count), { joining } = data.metrics[metric];
  let { first, last } = steps;
  if (joining === "later") first = last;
  if (joining === "at_peak") {
    const peaks = data.time.peaks.slice(first, last + 1);
    first += peaks.indexOf(Math.max(...peaks));
    last = first;
  }
  if (joining) {
    forEachValue(data.time, metric, (stack, step, value) => {
      if (first <= step && step <= last) values[stack] += value;
    });
  }
  return values;
}
