// A function's lines, with the weight of each in the margin.

import { data } from "./data.js";
import { element, placeElement } from "./dom.js";
import { amount, share } from "./numbers.js";
import { lineWeights } from "./sums.js";
/** @import { Frame, Func, Source } from "./data.js" */
/** @import { View } from "./view.js" */

const LINES_AROUND = 4;

/**
 * @param {View} view
 * @param {number} weight
 * @param {number} whole
 * @param {...Node} cells
 */
function sourceRow(view, weight, whole, ...cells) {
  const margin = element("td", "number", ...(weight ? [amount(weight, view.metric), " ", element("span", "", share(weight, whole))] : []));
  margin.style.setProperty("--part", share(Math.min(weight, whole), whole));
  return element("tr", weight ? "hot" : "", margin, ...cells);
}

/**
 * @param {View} view
 * @param {Source} source
 * @param {{ frame: Frame, weight: number }[]} lines Those in this file.
 * @param {number} whole
 */
function excerpt(view, source, lines, whole) {
  const weights = new Map(lines.map(({ frame, weight }) => [frame.line, weight]));
  const isNear = (/** @type {number} */ number) => (
    lines.some(({ frame }) => frame.line - LINES_AROUND <= number && number <= frame.lastLine + LINES_AROUND)
  );
  // A light line has its weight, but not its text.
  const texts = new Map([...[...weights.keys()].map(number => /** @type {const} */ ([number, "…"])), ...source.lines]);
  const numbers = [...texts.keys()].filter(isNear).sort((a, b) => a - b);
  const rows = numbers.map((number, at) => {
    const cells = [element("td", "line-number", String(number)), element("td", "code", texts.get(number) ?? "")];
    const row = sourceRow(view, weights.get(number) ?? 0, whole, ...cells);
    row.classList.toggle("after-gap", at > 0 && numbers[at - 1] + 1 < number);
    return row;
  });
  const box = element("div", "excerpt", element("table", "", ...rows));
  box.tabIndex = 0;
  const warning = source.isChanged ? [element("p", "", "This file is newer than the profile, so its lines may have moved.")] : [];
  return [placeElement(source.path), ...warning, box];
}

/**
 * @param {View} view
 * @param {Func} func
 * @param {number} whole The function's weight.
 */
export function sourceElements(view, func, whole) {
  const lines = lineWeights(view, func);
  const sum = data.hasCallers ? whole : lines.reduce((all, { weight }) => all + weight, 0);
  const excerpts = data.sources.flatMap((source, index) => {
    const own = lines.filter(({ frame }) => frame.source === index);
    return own.length ? excerpt(view, source, own, sum) : [];
  });
  const others = lines.filter(({ frame }) => frame.source === null).sort((a, b) => b.weight - a.weight);
  const rows = others.map(({ frame, weight }) => sourceRow(view, weight, sum, element("td", "code", frame.place)));
  if (rows.length) excerpts.push(element("div", "excerpt", element("table", "", ...rows)));
  return excerpts.length ? [element("h3", "", data.isDiff ? "Lines in the new profile" : "Lines"), ...excerpts] : [];
}
