// Draws the table, in the order and as far as the user asks.

import { usersCallers } from "./callers.js";
import { rowColour, swatch } from "./colours.js";
import { button, byId, element, placeElement, redraw } from "./dom.js";
import { fitted } from "./names.js";
import { grouped } from "./numbers.js";
import { update } from "./state.js";
/** @import { Frame } from "./data.js" */
/** @import { Column, Row } from "./listings.js" */
/** @import { Tab } from "./tabs.js" */
/** @import { View } from "./view.js" */

const ROWS_AT_FIRST = 30;
const MORE_ROWS = 200;
/** The padding of a cell, and the swatch. */
const BESIDE_NAME = 48;
/** In a narrow window, the table scrolls sideways to leave the names this many pixels. */
const NARROWEST_NAMES = 200;

let rowsShown = ROWS_AT_FIRST;
/** The table and the order that were drawn last. */
let drawnOrder = "";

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
 * A line beneath a row that leads to a caller.
 * @param {Row} row
 * @param {string} lead
 * @param {Frame} frame
 * @param {string} tail
 */
function callerLine(row, lead, { func, place }, tail = "") {
  const link = button(`${row.id} ${lead} ${func.id}`, () => update({ selected: func.id }), func.names.at(-1) ?? "");
  link.title = func.names[0];
  return element("div", `faint ${lead}`, `${lead} `, link, ` ${tail} `, element("span", "at", place));
}

/**
 * @param {Row} row
 * @param {{ frame: Frame, share: string } | undefined} usersCaller
 * @param {number} room
 */
function subjectCell(row, usersCaller, room) {
  const { heading: text, filter, frames: [frame, ...callers] } = row, cell = element("td", "");
  if (text) cell.append(element("div", "call", filter ? button(text, filter.choose, text) : text));
  if (frame) {
    const name = button(`${row.id} ${frame.func.id}`, () => update({ selected: frame.func.id }), fitted(frame.func, room));
    name.title = frame.func.names[0];
    cell.append(element("div", "name", swatch(rowColour(frame.func, row.weight)), name), placeElement(frame.place));
  }
  cell.append(...callers.map(caller => callerLine(row, "from", caller)));
  if (usersCaller) cell.append(callerLine(row, "for", usersCaller.frame, usersCaller.share));
  const note = row.note?.();
  if (note) cell.append(element("div", "faint note", note));
  return cell;
}

/**
 * Sorts the rows as asked, and returns the order to mark in the headings.
 * @param {Row[]} rows
 * @param {Column[]} columns
 * @param {string} sort
 */
function sortRows(rows, columns, sort) {
  const key = sort.replace(/^-/, ""), column = columns.findIndex(it => it.key === key);
  const nameOf = (/** @type {Row} */ row) => row.frames.at(0)?.func.names[0] ?? row.heading ?? "";
  if (column < 0 && key !== "name") return undefined;
  rows.sort((a, b) => (column < 0 ? nameOf(a).localeCompare(nameOf(b)) : b.values[column] - a.values[column]));
  if (sort.startsWith("-")) rows.reverse();
  return sort;
}

/**
 * @param {View} view
 * @param {Tab} tab
 */
export function drawTable(view, tab) {
  if (!tab.listing) return;
  const { noun, columns, rows, sortedBy, caption, callers: source } = tab.listing(view);
  const sort = sortRows(rows, columns, view.state.sort) ?? sortedBy ?? "";
  if (drawnOrder !== `${tab.key} ${sort}`) byId("listing").scrollTop = 0;
  drawnOrder = `${tab.key} ${sort}`;

  const first = heading({ key: "name", title: noun }, sort, "");
  const others = columns.map(it => heading(it, sort, `number ${it.width ?? ""}`));
  redraw(byId("headings"), [first, ...others]);
  const numbersWidth = others.reduce((sum, cell) => sum + cell.offsetWidth, 0);
  byId("table").style.minWidth = `${NARROWEST_NAMES + numbersWidth}px`;
  // The first heading's own width is not yet final, since the old rows may have more columns.
  const room = byId("table").clientWidth - numbersWidth - BESIDE_NAME, shown = rows.slice(0, rowsShown);
  const callers = source && usersCallers(view, source, shown.map(({ id }) => id));
  redraw(byId("rows"), shown.map(row => {
    const numbers = columns.map(({ texts }, at) => (
      element("td", "number", ...texts(row.values[at]).flatMap(text => [" ", element("span", "", text)]))
    ));
    const func = row.frames.at(0)?.func, isSelected = row.filter?.isChosen ?? func === view.selected;
    const line = element("tr", isSelected ? "selected" : "", subjectCell(row, callers?.get(row.id), room), ...numbers);
    const choose = row.filter?.choose ?? (() => update({ selected: func?.id }));
    // A drag that marks text ends in a click too.
    line.onclick = () => getSelection()?.isCollapsed && choose();
    return line;
  }));
  byId("caption").textContent = caption ?? "";
  byId("empty").hidden = rows.length > 0;
  byId("empty").textContent = view.search ? "Nothing in this table matches the search." : "This table has nothing of what is chosen.";

  const more = byId("more");
  more.hidden = rows.length <= rowsShown;
  more.textContent = `Show more (${grouped(rows.length - rowsShown)} left)`;
  more.onclick = () => {
    rowsShown += MORE_ROWS;
    drawTable(view, tab);
  };
}
