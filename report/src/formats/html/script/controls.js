// The heading and the controls. They show the state, and keep none of their own.

import { data, stacks } from "./data.js";
import { byId, element, inputById, selectById } from "./dom.js";
import { amount, grouped, share, transition } from "./numbers.js";
import { entryNotes } from "./splits.js";
import { chooseFilter, update } from "./state.js";
import { tabs } from "./tabs.js";
/** @import { Tab } from "./tabs.js" */
/** @import { View } from "./view.js" */

const darkScheme = matchMedia("(prefers-color-scheme: dark)");

const facetMenus = data.facets.map(({ key, title, values }) => {
  const menu = element("select", "", new Option(`Any ${title}`), ...values.map(name => new Option(name, name)));
  menu.ariaLabel = title;
  menu.hidden = values.length < 2 && key === "thread";
  menu.onchange = () => chooseFilter(key, values[menu.selectedIndex - 1]);
  return menu;
});

const tabButtons = tabs.map(({ key, title }) => {
  const made = element("button", "", title);
  made.dataset.table = key;
  made.onclick = () => update({ table: key, sort: "" });
  return made;
});

/** @param {() => void} redrawAll */
export function setUpControls(redrawAll) {
  byId("summary").append(...data.summary.map(line => element("div", "", line)));
  const metric = selectById("metric"), search = inputById("search");
  data.metrics.forEach(({ name, title, isSizeClass }, at) => {
    if (!isSizeClass || at === data.firstMetric) metric.append(new Option(title, name));
  });
  metric.after(...facetMenus);
  metric.onchange = () => update({ metric: metric.value });
  // One search is one step for Back, however many keys it took.
  let isTyping = false;
  search.oninput = () => {
    update({ search: search.value }, isTyping);
    isTyping = true;
  };
  search.onblur = () => { isTyping = false; };
  addEventListener("popstate", () => { isTyping = false; });
  byId("inverted").onchange = () => update({ isInverted: inputById("inverted").checked });
  byId("reset").onclick = () => update({ zoom: [], invertedZoom: [] });
  byId("theme").onclick = () => update({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
  byId("tables").hidden = tabs.length < 2;
  byId("tables").append(...tabButtons);
  darkScheme.onchange = redrawAll;
  addEventListener("keydown", event => {
    if (event.target === search || event.target instanceof HTMLSelectElement) return;
    if (event.key === "Escape") update({ zoom: [], invertedZoom: [] });
    if (event.key === "/") {
      event.preventDefault();
      search.focus();
    }
  });
}

/** @param {View} view */
function titleOf({ chosen }) {
  const threads = data.facets.findIndex(({ key }) => key === "thread"), at = data.title.lastIndexOf(data.extent);
  if (threads < 0 || chosen[threads] < 0 || at < 0) return data.title;
  const thread = data.facets[threads].values[chosen[threads]];
  return `${data.title.slice(0, at)}thread ${thread}${data.title.slice(at + data.extent.length)}`;
}

/** @param {View} view */
function shownText(view) {
  const { metric, total, chosen } = view;
  const sum = data.isDiff ? transition(total.old, total.now, metric) : amount(total.now, metric);
  const limits = [
    ...(view.steps ? [metric.joining === "later" ? "at the end of the range" : "in the range"] : []),
    ...data.facets.flatMap(({ title, values }, at) => (chosen[at] < 0 ? [] : [`with ${title} ${values[chosen[at]]}`])),
    ...(view.isZoomed ? ["in the zoom"] : []),
  ];
  const extent = limits.join(", ") || "in all";
  return [`${metric.title}: ${sum}${metric.isPerIteration ? " per iteration" : ""} ${extent}`, ...entryNotes(view)].join(". ");
}

/**
 * Gives each value in the menus its share of what the other filters leave.
 * @param {View} view
 */
function drawFacetMenus(view) {
  const ofGroups = new Float64Array(data.groups.length), { groups, sides } = stacks;
  for (let stack = 0; stack < stacks.count; stack++) {
    if (sides[stack] === 0) ofGroups[groups[stack]] += view.values[stack];
  }
  facetMenus.forEach((menu, facet) => {
    const { values } = data.facets[facet], sums = values.map(() => 0);
    view.passingGroups(facet).forEach((passes, group) => { sums[data.groups[group][facet]] += passes ? ofGroups[group] : 0; });
    const whole = sums.reduce((a, b) => a + b);
    values.forEach((name, at) => { menu.options[at + 1].text = data.isDiff ? name : `${name} (${share(sums[at], whole)})`; });
    menu.selectedIndex = view.chosen[facet] + 1;
  });
}

/**
 * Says how much the search finds, and lets the user step through the functions.
 * @param {View} view
 */
function drawMatches(view) {
  const { search, selected } = view, found = [...search?.functions ?? []], at = selected ? found.indexOf(selected) : -1;
  const step = (/** @type {number} */ by) => {
    if (found.length > 0) update({ selected: found.at((Math.max(at, by < 0 ? 0 : -1) + by) % found.length)?.id });
  };
  const weight = search ? view.sumOf(search.within(view.members)) : view.total;
  const part = share(weight.now + weight.old, view.total.now + view.total.old);
  const count = `${at < 0 ? "" : `${grouped(at + 1)} of `}${grouped(found.length)} function${found.length === 1 ? "" : "s"}`;
  const none = view.state.isUnfolded ? "Nothing matches" : "Nothing matches outside the library";
  byId("matched").textContent = search ? (found.length > 0 ? `${part} matched, in ${count}` : none) : "";
  byId("matches").hidden = found.length === 0;
  byId("previous-match").onclick = () => step(-1);
  byId("next-match").onclick = () => step(1);
  byId("search").onkeydown = event => {
    if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
  };
}

/**
 * @param {View} view
 * @param {Tab} tab
 */
export function drawControls(view, tab) {
  const { state } = view;
  const isDark = state.theme ? state.theme === "dark" : darkScheme.matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("title").textContent = titleOf(view);
  document.title = `${titleOf(view)} – stackspy`;
  byId("shown").textContent = shownText(view);

  selectById("metric").value = view.metric.name;
  for (const option of selectById("metric").options) {
    option.disabled = Boolean(view.steps) && !data.metrics.some(({ name, joining }) => joining && name === option.value);
  }
  drawFacetMenus(view);
  inputById("inverted").checked = state.isInverted;
  const unfolded = inputById("unfolded"), collapsed = inputById("collapsed");
  unfolded.checked = state.isUnfolded;
  collapsed.checked = state.isCollapsed;
  for (const input of [unfolded, collapsed]) {
    input.onchange = () => {
      const switches = { isUnfolded: unfolded.checked, isCollapsed: collapsed.checked };
      const { hasMoved, ...zooms } = view.zoomsUnder(switches);
      update({ ...switches, ...zooms });
      if (hasMoved) byId("notice").textContent = "That hides the frame of the zoom, so the zoom is now on the nearest one.";
    };
  }
  if (inputById("search").value !== state.search) inputById("search").value = state.search;
  drawMatches(view);
  byId("reset").setAttribute("aria-disabled", String(state.zoom.length + state.invertedZoom.length === 0));
  tabButtons.forEach((it, at) => it.setAttribute("aria-pressed", String(tabs[at] === tab)));
  const ignored = [...view.ignored(), ...(state.table && state.table !== tab.key ? [`the table ${state.table}`] : [])];
  byId("notice").textContent = ignored.length ? `The address asks for what this profile lacks, and that is ignored: ${ignored.join(", ")}.` : "";
}
