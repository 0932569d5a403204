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

/**
 * A share in four characters, as the lines beneath a row of the text report have it.
 * @param {number} part
 * @param {number} whole
 */
export function shortShare(part, whole) {
  const exact = share(part, whole);
  return exact.length <= 4 ? exact : `${fixed(part * 100 / whole, 0)}%`;
}

/**
 * A moment of the run: seconds at first, and then as on a clock.
 * @param {number} nanoseconds
 */
export function moment(nanoseconds) {
  if (nanoseconds < 59.995e9) return `${Number((nanoseconds / 1e9).toFixed(2))} s`;
  const tenths = Math.round(nanoseconds / 1e8), twoDigits = (/** @type {number} */ count) => String(count).padStart(2, "0");
  const [hours, minutes, seconds] = [tenths / 36000, tenths / 600 % 60, tenths / 10 % 60].map(Math.floor);
  const clock = hours ? `${hours}:${twoDigits(minutes)}` : minutes;
  return `${clock}:${twoDigits(seconds)}${tenths % 10 ? `.${tenths % 10}` : ""}`;
}

/**
 * The least round amount that is no less than `least`.
 * @param {number} least
 * @param {Scale} scale
 */
export function roundStep(least, { step }) {
  const base = step ?? 1000, unit = base ** Math.floor(Math.log(Math.max(least, 1)) / Math.log(base));
  return unit * ([1, 2, 5, 10, 20, 50, 100, 200, 500].find(factor => factor * unit >= least) ?? base);
}

/**
 * The least round time that is no less than `least`. Both are in nanoseconds.
 * @param {number} least
 */
export function roundTime(least) {
  const seconds = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
  const DAY = 86_400e9;
  return seconds.map(count => Math.round(count * 1e9)).find(time => time >= least) ?? Math.ceil(least / DAY) * DAY;
}
