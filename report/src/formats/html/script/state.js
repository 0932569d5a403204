// All that the user has chosen. It lives in the address, and everything is drawn from there.

/**
 * @typedef {object} State
 * @property {string} metric
 * @property {string} from In seconds.
 * @property {string} to
 * @property {Record<string, string>} filters By the facet's key.
 * @property {string[]} zoom The subjects from the root down.
 * @property {string[]} invertedZoom The same from the innermost frame out.
 * @property {boolean} isInverted
 * @property {boolean} isUnfolded
 * @property {boolean} isCollapsed
 * @property {string} selected A function's id.
 * @property {string} search
 * @property {string} table
 * @property {string} sort A column's key, after a minus sign if the order is reversed.
 * @property {string} theme
 */

const TEXTS = /** @type {const} */ (["metric", "from", "to", "selected", "search", "table", "sort", "theme"]);
const FILTER = "only.";

/** @returns {State} */
export function currentState() {
  const found = new URLSearchParams(location.hash.slice(1));
  const text = (/** @type {string} */ key) => found.get(key) ?? "";
  const path = (/** @type {string} */ key) => text(key).split(".").filter(Boolean);
  const filters = [...found].filter(([key]) => key.startsWith(FILTER));
  return {
    metric: text("metric"),
    from: text("from"),
    to: text("to"),
    filters: Object.fromEntries(filters.map(([key, value]) => [key.slice(FILTER.length), value])),
    zoom: path("zoom"),
    invertedZoom: path("inverted-zoom"),
    isInverted: found.has("inverted"),
    isUnfolded: found.has("unfolded"),
    isCollapsed: found.has("collapsed"),
    selected: text("selected"),
    search: text("search"),
    table: text("table"),
    sort: text("sort"),
    theme: text("theme"),
  };
}

/** @param {State} state */
function addressOf(state) {
  const settings = [
    ...TEXTS.map(key => [key, state[key]]),
    ["inverted", state.isInverted ? "1" : ""],
    ["unfolded", state.isUnfolded ? "1" : ""],
    ["collapsed", state.isCollapsed ? "1" : ""],
    ["zoom", state.zoom.join(".")],
    ["inverted-zoom", state.invertedZoom.join(".")],
  ];
  const filters = Object.entries(state.filters).map(([key, value]) => [FILTER + key, value]);
  return new URLSearchParams([...filters, ...settings.filter(([, value]) => value)]).toString();
}

/** @type {(state: State) => void} */
let listener = () => {};

/**
 * Calls `draw` now and after each change, whether by the page, by Back or by a typed address.
 * @param {(state: State) => void} draw
 */
export function watchState(draw) {
  listener = draw;
  addEventListener("popstate", () => draw(currentState()));
  draw(currentState());
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} isContinued Whether it is part of the last change, so that Back undoes both.
 */
export function update(changes, isContinued = false) {
  const before = currentState(), address = addressOf({ ...before, ...changes });
  if (address === addressOf(before)) return;
  if (isContinued) history.replaceState(null, "", `#${address}`);
  else history.pushState(null, "", `#${address}`);
  listener(currentState());
}

/**
 * @param {string} key A facet's.
 * @param {string | undefined} value The only one to keep; with none, all are kept.
 */
export function chooseFilter(key, value) {
  const filters = Object.entries(currentState().filters).filter(([other]) => other !== key);
  update({ filters: Object.fromEntries(value === undefined ? filters : [...filters, [key, value]]) });
}
