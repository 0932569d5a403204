// The heading and the controls. They show the state, and keep none of their own.

import { data } from "./data.js";
import { byId, element, inputById, selectById } from "./dom.js";
import { amount, share, transition } from "./numbers.js";
import { currentState, update } from "./state.js";
import { foundWeight } from "./sums.js";
import { showsSites } from "./table.js";
/** @import { View } from "./view.js" */

const darkScheme = matchMedia("(prefers-color-scheme: dark)");

const facetMenus = data.facets.map(({ key, title, values }) => {
  const menu = element("select", "", new Option(`Any ${title}`), ...values.map(({ name }) => new Option(name)));
  menu.ariaLabel = title;
  menu.hidden = values.length < 2 && key === "thread";
  menu.onchange = () => {
    const filters = Object.entries(currentState().filters).filter(([other]) => other !== key);
    if (menu.selectedIndex > 0) filters.push([key, values[menu.selectedIndex - 1].name]);
    update({ filters: Object.fromEntries(filters) });
  };
  return menu;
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
  byId("tables").hidden = !data.hasSites;
  byId("sites").onclick = () => update({ table: data.opensOnFunctions ? "sites" : "", sort: "" });
  byId("functions").onclick = () => update({ table: "functions", sort: "" });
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
  const thread = data.facets[threads].values[chosen[threads]].name;
  return `${data.title.slice(0, at)}thread ${thread}${data.title.slice(at + data.extent.length)}`;
}

/** @param {View} view */
function shownText(view) {
  const { metric, total, chosen } = view;
  const sum = data.isDiff ? transition(total.old, total.now, metric) : amount(total.now, metric);
  const limits = [
    ...(view.steps ? ["in the range"] : []),
    ...data.facets.flatMap(({ title, values }, at) => (chosen[at] < 0 ? [] : [`with ${title} ${values[chosen[at]].name}`])),
    ...(view.zoom.length + view.invertedZoom.length ? ["in the zoom"] : []),
  ];
  const notes = data.facets.map(({ values }, at) => values[chosen[at]]?.note).filter(Boolean);
  const extent = limits.join(", ") || "in all";
  return [`${metric.title}: ${sum}${metric.isPerIteration ? " per iteration" : ""} ${extent}`, ...notes].join(". ");
}

/** @param {View} view */
export function drawControls(view) {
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
  facetMenus.forEach((menu, at) => { menu.selectedIndex = view.chosen[at] + 1; });
  inputById("inverted").checked = state.isInverted;
  const unfolded = inputById("unfolded"), collapsed = inputById("collapsed");
  unfolded.checked = state.isUnfolded;
  collapsed.checked = state.isCollapsed;
  for (const input of [unfolded, collapsed]) {
    input.onchange = () => {
      const switches = { isUnfolded: unfolded.checked, isCollapsed: collapsed.checked };
      update({ ...switches, ...view.zoomsUnder(switches) });
    };
  }
  if (inputById("search").value !== state.search) inputById("search").value = state.search;
  byId("matched").textContent = view.searched ? `${share(foundWeight(view).now, view.total.now)} matched` : "";
  byId("reset").setAttribute("aria-disabled", String(state.zoom.length + state.invertedZoom.length === 0));
  byId("sites").setAttribute("aria-pressed", String(showsSites(view)));
  byId("functions").setAttribute("aria-pressed", String(!showsSites(view)));
}
