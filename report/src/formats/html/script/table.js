// Draws the table, in the order and as far as the user asks.

import { ownerColour, swatch } from "./colours.js";
import { data } from "./data.js";
import { button, byId, element, placeElement, redraw } from "./dom.js";
import { changeListing, functionListing, siteListing } from "./listings.js";
import { fitted } from "./names.js";
import { grouped } from "./numbers.js";
import { update } from "./state.js";
import { isFound, usersCallers } from "./sums.js";
/** @import { Frame } from "./data.js" */
/** @import { Column, Row } from "./listings.js" */
/** @import { View } from "./view.js" */

const ROWS_AT_FIRST = 30;
const MORE_ROWS = 200;
/** The padding of a cell, and the swatch. */
const BESIDE_NAME = 48;

let rowsShown = ROWS_AT_FIRST;

/** @param {View} view */
export function showsSites({ state }) {
  return data.hasSites && (state.table ? state.table === "sites" : !data.opensOnFunctions);
}

/** @param {View} view */
function listingOf(view) {
  if (data.isDiff) return changeListing(view);
  return showsSites(view) ? siteListing(view) : functionListing(view);
}

/** @param {Row} row */
function callOf(row) {
  return row.heading ?? (row.call === null ? "" : data.calls[row.call][0]);
}

/**
 * @param {Pick<Column, "key" | "title">} column
 * @param {string} sort
 * @param {string} className
 */
function heading({ key, title }, sort, className) {
  const cell = element("th", className, button(key, () => update({ sort: sort === key ? `-${key}` : key }), title));
  if (sort === key || sort === `-${key}`) {
    cell.setAttribute("aria-sort", (sort === key) === (key === "name") ? "ascending" : "descending");
  }
  return cell;
}

/**
 * @param {Row} row
 * @param {Frame | undefined} usersCaller
 * @param {number} room
 */
function subjectCell(row, usersCaller, room) {
  const { func, place } = row.frame;
  const name = button(`${func.id} ${row.call}`, () => update({ selected: func.id }), fitted(func, room));
  name.title = func.names[0];
  const cell = element("td", "", element("div", "name", swatch(ownerColour(func, null)), name), placeElement(place));
  if (row.call !== null) cell.prepend(element("div", "call", callOf(row)));
  if (usersCaller) {
    cell.append(element("div", "faint for", `for ${usersCaller.func.names.at(-1)} ${usersCaller.place}`));
  }
  const note = row.note?.();
  if (note) cell.append(element("div", "faint", note));
  return cell;
}

/** @param {View} view */
export function drawTable(view) {
  const { noun, columns, rows: all } = listingOf(view);
  const rows = all.filter(row => isFound(view, row.frame) || callOf(row).toLowerCase().includes(view.searched));
  const keys = ["name", ...columns.map(({ key }) => key)];
  const sort = keys.includes(view.state.sort.replace(/^-/, "")) ? view.state.sort : "self";
  const column = keys.indexOf(sort.replace(/^-/, "")) - 1;
  rows.sort((a, b) => (column < 0 ? a.frame.func.names[0].localeCompare(b.frame.func.names[0]) : b.values[column] - a.values[column]));
  if (sort.startsWith("-")) rows.reverse();

  const first = heading({ key: "name", title: noun }, sort, "");
  redraw(byId("headings"), [first, ...columns.map(it => heading(it, sort, `number ${it.width ?? ""}`))]);
  const room = first.clientWidth - BESIDE_NAME, shown = rows.slice(0, rowsShown);
  const isForeign = (/** @type {Row} */ row) => ["dependency", "other"].includes(row.frame.func.owner);
  const callers = usersCallers(view, shown.filter(isForeign).flatMap(({ call }) => call ?? []));
  redraw(byId("rows"), shown.map(row => {
    const numbers = columns.map(({ texts }, at) => (
      element("td", "number", ...texts(row.values[at], row).flatMap(text => [" ", element("span", "", text)]))
    ));
    const cell = subjectCell(row, callers.get(row.call ?? -1), room);
    const line = element("tr", row.frame.func === view.selected ? "selected" : "", cell, ...numbers);
    // A drag that marks text ends in a click too.
    line.onclick = () => getSelection()?.isCollapsed && update({ selected: row.frame.func.id });
    return line;
  }));

  const more = byId("more");
  more.hidden = rows.length <= rowsShown;
  more.textContent = `Show more (${grouped(rows.length - rowsShown)} left)`;
  more.onclick = () => {
    rowsShown += MORE_ROWS;
    drawTable(view);
  };
}
