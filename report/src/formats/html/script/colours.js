// What each colour means. The style sheet has the colours of both themes.

import { data } from "./data.js";
import { element } from "./dom.js";
/** @import { Func } from "./data.js" */

/** @typedef {{ variable: string, label: string }} Colour */

/** @type {Record<string, string>} */
const OWNERS = {
  user: "your code",
  dependency: "dependencies",
  library: "standard library",
  interpreter: "interpreter",
  guest: "guest",
  other: "other code",
  note: "notes",
};

/**
 * @param {Func} func
 * @param {number | null} tier
 * @returns {Colour}
 */
export function ownerColour({ owner }, tier) {
  if (tier !== null) return { variable: `--tier-${tier % 4}`, label: `guest, tier ${tier}` };
  return { variable: `--${owner}`, label: OWNERS[owner] };
}

/** The colours of a change, each with the least ratio of the new weight to the old. */
export const CHANGES = [
  { least: 2, variable: "--grew-much", label: "doubled or new" },
  { least: 1.02, variable: "--grew", label: "grew" },
  { least: 0.98, variable: "--library", label: "within 2%" },
  { least: 0.5, variable: "--shrank", label: "shrank" },
  { least: 0, variable: "--shrank-much", label: "under half, or gone" },
];

/**
 * @param {number} old
 * @param {number} now
 * @returns {Colour}
 */
export function changeColour(old, now) {
  return CHANGES.find(({ least }) => now / old >= least) ?? CHANGES[2];
}

/**
 * The colour of a function in a table. A difference has only the colours of change, or blue would
 * mean two things.
 * @param {Func} func
 * @param {{ old: number, now: number } | undefined} weight
 */
export function rowColour(func, weight) {
  return data.isDiff && weight ? changeColour(weight.old, weight.now) : ownerColour(func, null);
}

/** @param {Colour} colour */
export function swatch({ variable, label }) {
  const made = element("span", "swatch");
  made.style.background = `var(${variable})`;
  made.title = label;
  return made;
}

/** @param {Colour} colour */
export function legendEntry(colour) {
  return element("span", "", swatch(colour), colour.label);
}
