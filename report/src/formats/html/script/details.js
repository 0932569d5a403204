// The selected function: its callers, its callees and its lines.

import { rowColour, swatch } from "./colours.js";
import { data } from "./data.js";
import { button, byId, element, redraw } from "./dom.js";
import { fitted } from "./names.js";
import { amount, change, grouped, share, transition } from "./numbers.js";
import { sourceElements } from "./source.js";
import { update } from "./state.js";
import { neighbours } from "./sums.js";
/** @import { Func } from "./data.js" */
/** @import { View, Weight } from "./view.js" */

const MOST_NEIGHBOURS = 50;
/** The numbers of a row, its padding and the swatch. */
const BESIDE_NEIGHBOUR = 220;

/**
 * @param {View} view
 * @param {string} title
 * @param {({ func: Func, weight: Weight } | { call: string, weight: Weight })[]} entries
 * @param {Weight} total
 * @param {number} room For a name.
 */
function neighbourList(view, title, entries, total, room) {
  const link = (/** @type {Func} */ func) => button(title + func.id, () => update({ selected: func.id }), fitted(func, room));
  const size = (/** @type {Weight} */ { old, now }) => Math.abs(now - old);
  entries.sort((a, b) => size(b.weight) - size(a.weight));
  const rows = entries.slice(0, MOST_NEIGHBOURS).map(entry => {
    const { old, now } = entry.weight;
    const texts = data.isDiff ? [change(old, now, view.metric)] : [amount(now, view.metric), share(now, total.now)];
    const subject = "func" in entry
      ? [swatch(rowColour(entry.func, entry.weight)), link(entry.func)]
      : [element("span", entry.call ? "call" : "faint", entry.call || "itself")];
    const numbers = element("td", "number wide", ...texts.flatMap(text => [" ", element("span", "", text)]));
    return element("tr", "", element("td", "", ...subject), numbers);
  });
  const list = element("div", "neighbours", rows.length ? element("table", "", ...rows) : element("span", "faint", "none"));
  list.id = title.toLowerCase();
  if (entries.length > rows.length) list.append(element("span", "faint", `${grouped(entries.length - rows.length)} more`));
  return [element("h3", "", title), list];
}

/** @param {View} view */
export function drawDetails(view) {
  const { selected: func, metric } = view;
  document.body.classList.toggle("has-details", Boolean(func));
  if (!func) {
    return redraw(byId("details"), [element("p", "faint", "Select a function in the graph or the table for its callers, callees and lines.")]);
  }
  const { total, callers, callees, own } = neighbours(view, func);
  const figures = data.isDiff
    ? transition(total.old, total.now, metric)
    : `${amount(total.now, metric)}, ${share(total.now, view.total.now)} of what is shown`;
  const room = byId("details").clientWidth - BESIDE_NEIGHBOUR;
  const close = button("close", () => update({ selected: "" }), "Close");
  redraw(byId("details"), [
    element("header", "", element("h2", "", func.names[0]), close),
    element("p", "figures", figures),
    ...(data.hasCallers ? neighbourList(view, "Callers", callers, total, room) : []),
    ...(data.hasCallers ? neighbourList(view, "Callees", [...callees, ...own], total, room) : []),
    ...sourceElements(view, func, total.now),
  ]);
}
