// The tables that this profile has, and which of them is shown.

import { data } from "./data.js";
import { allocationListing, blockedListing, changedAllocationListing } from "./groups.js";
import { growthListing, isRising } from "./growth.js";
import { functionListing } from "./listings.js";
import { splitListing } from "./splits.js";
/** @import { Answer } from "./data.js" */
/** @import { Listing } from "./listings.js" */
/** @import { View } from "./view.js" */

/** @typedef {{ key: string, title: string, listing?: (view: View) => Listing, answer?: Answer }} Tab */

function allTabs() {
  const { time, tables: { sites, contexts, blocked, growth } } = data;
  const ofAllocations = data.isDiff ? changedAllocationListing : allocationListing;
  /** @type {Tab[]} */
  const all = [];
  if (sites) all.push({ key: "sites", title: "Sites", listing: view => ofAllocations(view, sites, "Site") });
  if (contexts) all.push({ key: "contexts", title: "Contexts", listing: view => ofAllocations(view, contexts, "Context") });
  if (growth && sites && time) all.push({ key: "growth", title: "Growth", listing: view => growthListing(view, time, sites, growth) });
  all.push({ key: "functions", title: "Functions", listing: functionListing });
  all.push(...data.answers.map(answer => ({ key: answer.key, title: answer.key[0].toUpperCase() + answer.key.slice(1), answer })));
  if (blocked) all.push({ key: "blocked", title: "Blocked", listing: view => blockedListing(view, blocked) });
  data.facets.forEach(({ key, title, values, isLabel }, facet) => {
    const tab = { key: `by.${key}`, title: `By ${title}`, listing: (/** @type {View} */ view) => splitListing(view, facet) };
    if (values.length > 1 || isLabel || tab.key === data.firstTable) all.push(tab);
  });
  return all;
}

export const tabs = allTabs();

/**
 * The table that was chosen, on the page or when it was made. Failing that, a range in which the heap
 * rises shows what grew.
 * @param {View} view
 */
export function tabOf(view) {
  const named = (/** @type {string | null} */ key) => tabs.find(tab => tab.key === key);
  return named(view.state.table) ?? named(data.firstTable) ?? (isRising(view) ? named("growth") : undefined) ?? tabs[0];
}
