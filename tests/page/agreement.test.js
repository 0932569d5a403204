// The page says what the text report says, for every kind of profile.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { dragRange, file, finish, fixture, inTab, makePage, openTable, stackspy, tableShown, text, texts } from "./browser.js";
import { pageRows, textTables as blocksOf } from "./rows.js";

after(finish);

const textTables = parts => blocksOf(parts).filter(({ rows }) => rows.length > 0);

/** The page must open on the first table, and have the others under their metrics. */
async function compare(tab, parts) {
  const tables = textTables(parts);
  assert.ok(tables[0].rows.length > 1);
  assert.equal(await text(tab, "#metric option:checked"), tables[0].metric);
  for (const { metric, rows } of tables) {
    await tab.select("#metric", await tab.$$eval("#metric option", (all, title) => all.find(it => it.text === title).value, metric));
    assert.deepEqual(await pageRows(tab), rows);
  }
}

// With weights that lie halfway between two roundings.
const decimals = file("decimals.folded", "a;b 0.125\na;c 2.675\na 1234.5\nd 0.00042\n");

for (const [name, view, ...parts] of [
  ["allocations", "sites", fixture("version-1/alloc.json")],
  ["allocations by function", "histogram,tiers", fixture("version-1/alloc.json")],
  ["allocations per iteration", "sites", fixture("version-1/alloc.json"), "--iterations=8"],
  ["native allocations with the library", "sites", fixture("version-1/alloc.json"), "--view=native", "--exclude=none"],
  ["a live heap with guests", "sites", fixture("version-1/live.json")],
  ["a service's heap", "sites", fixture("version-2/live.json")],
  ["CPU time with tiers", "tiers", fixture("version-1/cpu.json")],
  ["guests alone", "tiers", fixture("version-1/cpu.json"), "--view=guest"],
  ["wall time", "tiers", fixture("version-1/wall.json")],
  ["a service's wall time", "tiers", fixture("version-2/wall.json")],
  ["a trace", "tiers", fixture("version-1/trace.json")],
  ["folded stacks with decimals", "histogram", decimals],
]) {
  test(`${name}: rows, names, figures and order are the text's`, () => inTab(makePage(["show", ...parts]), async tab => {
    if (view === "histogram,tiers") await openTable(tab, "functions");
    await compare(tab, ["show", ...parts, `--view=${view}`]);
    const heading = stackspy(["show", ...parts]).split("\n");
    assert.equal(`stackspy: ${await text(tab, "h1")}`, heading[0]);
    assert.equal((await texts(tab, "#summary div"))[0], heading[1]);
  }));
}

for (const name of ["live.json", "wall.json"]) {
  const saved = fixture(`version-2/${name}`);

  test(`${name}: a dragged range is that of --from and --to`, () => inTab(makePage(["show", saved]), async tab => {
    await dragRange(tab, 0.8, 0.3);
    const range = new URLSearchParams((await tab.evaluate("location.hash")).slice(1));
    if (name === "live.json") await openTable(tab, "sites");
    const [from, to] = ["from", "to"].map(end => `--${end}=${Math.round(range.get(end) * 1e9)}ns`);
    await compare(tab, ["show", saved, from, to]);
  }));

  test(`${name}: a chosen label is that of --label`, () => inTab(makePage(["show", saved]), async tab => {
    await tab.select("select[aria-label=route]", "/users");
    assert.match(await text(tab, "#shown"), /with route \/users\. Entries: [\d,]+, median/);
    const [{ metric, rows }] = textTables(["show", saved, "--label=route=/users"]).slice(-1);
    if (metric === "Instances") await tab.select("#metric", "allocations");
    assert.deepEqual(await pageRows(tab), rows);
  }));
}

test("a page of allocations opens on functions if the histogram was asked for", () => {
  const parts = ["show", fixture("version-1/alloc.json"), "--view=histogram,tiers"];
  return inTab(makePage(parts), tab => compare(tab, parts));
});

test("the page opens on the view or the split that was asked for, with the text's rows", async () => {
  for (const [saved, option, table] of [
    ["live.json", "--view=growth", "Growth"],
    ["live.json", "--view=contexts", "Contexts"],
    ["wall.json", "--view=blocked", "Blocked"],
    ["wall.json", "--by-label=route", "By route"],
  ]) {
    const parts = ["show", fixture(`version-2/${saved}`), option];
    await inTab(makePage(parts), async tab => {
      assert.equal(await tableShown(tab), table);
      assert.deepEqual(await pageRows(tab), textTables(parts)[0].rows);
    });
  }
});

test("the waits for a lock are those of the blocked view, without the idle threads", () => {
  const saved = fixture("version-2/wall.json");
  return inTab(makePage(["show", saved]), async tab => {
    await tab.select("select[aria-label=wait]", "lock");
    const time = stackspy(["show", saved, "--view=blocked"]).match(/^lock .* ([\d.]+ m?s) /m)[1];
    assert.match((await pageRows(tab))[0], new RegExp(`check_out .* ${time} 100.0%`));
  });
});

test("sizes are rounded as in the text, ties too", () => {
  const sizes = [1, 1023, 1024, 1280, 1792, 118_016, 1_048_524, 1_048_525, 5 * 2 ** 28];
  const profile = {
    format: "stackspy-profile", version: 1, kind: "alloc", name: "sizes", extent: "process", duration_ns: 1,
    metrics: ["allocations", "bytes"], threads: [], modules: [], notes: [], frees: 0, settings: {},
    frames: sizes.map(size => ({ name: `app::takes_${size}`, origin: "program" })),
    stacks: sizes.map((size, at) => ({ frames: [at], values: [1, size] })),
  };
  const saved = file("sizes.json", JSON.stringify(profile));
  return inTab(makePage(["show", saved]), tab => compare(tab, ["show", saved]));
});

test("a difference has the text's functions, in its order", () => {
  const [early, late] = [["early.json", "--to=1500ms"], ["late.json", "--from=3700ms"]].map(([name, range]) => {
    stackspy(["show", fixture("version-2/live.json"), range, "-o", name]);
    return name;
  });
  return inTab(makePage(["diff", early, late, "--view=histogram"]), async tab => {
    const [{ metric, rows }] = textTables(["diff", early, late, "--view=histogram"]);
    assert.equal(await text(tab, "#metric option:checked"), metric);
    const [first] = await pageRows(tab);
    assert.equal(first.replace("+", "").split(" ").slice(0, -2).join(" "), rows[0]);
    assert.match(first, /routes::log_in .* \+[\d.]+ MiB/);
  });
});
