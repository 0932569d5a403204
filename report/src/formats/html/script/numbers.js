// Writes sums with the units, limits and decimals that the text report has given the page.

/** @import { Metric, Scale } from "./data.js" */

/**
 * As Rust does it: an exact tie goes to the even digit, where `toFixed` goes up.
 * @param {number} value
 * @param {number} decimals
 */
function fixed(value, decimals) {
  const exact = value.toFixed(decimals + 60);
  const kept = exact.slice(0, -60).replace(/\.$/, "");
  return /[02468]$/.test(kept) && /^50*$/.test(exact.slice(-60)) ? kept : value.toFixed(decimals);
}

/** @param {number} count */
export function grouped(count) {
  return count.toLocaleString("en-US");
}

/**
 * @param {number} whole
 * @param {Scale} scale
 */
export function scaled(whole, { step, units }) {
  if (step === null) return grouped(whole);
  let value = whole, unit = 0;
  for (; value >= step - 0.05 && unit + 1 < units.length; unit++) value /= step;
  const [suffix, decimals] = units[unit];
  return fixed(value, decimals) + suffix;
}

/**
 * @param {number} value Divided by the metric's divisor already.
 * @param {Metric} metric
 */
export function amount(value, { scale, isDecimal }) {
  if (!isDecimal || value >= 1000) return scaled(Math.round(value), scale);
  const decimals = Math.min(Math.max(2 - Math.floor(Math.log10(value)), 2), 9);
  return fixed(value, decimals).replace(/\.?0*$/, "") + scale.units[0][0];
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function share(part, whole) {
  return `${fixed(part * 100 / (whole || 1), 1)}%`;
}

/**
 * @param {number} old
 * @param {number} now
 * @param {Metric} metric
 */
export function change(old, now, metric) {
  if (old === now) return "no change";
  return (now > old ? "+" : "−") + amount(Math.abs(now - old), metric);
}

/**
 * @param {number} old
 * @param {number} now
 * @param {Metric} metric
 */
export function transition(old, now, metric) {
  const relative = old ? (now < old ? "−" : "+") + share(Math.abs(now - old), old) : "from nothing";
  return `${amount(old, metric)} → ${amount(now, metric)} (${old === now ? "no change" : relative})`;
}
