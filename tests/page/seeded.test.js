// Under any metric, range, label and thread, each table of the page has the command's rows.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { finish, inTab, makePage, stackspy } from "./browser.js";
import { LABELS, METRICS, Random, STEPS, THREADS, generated } from "./generated.js";
import { pageTable, textTables } from "./rows.js";

after(finish);

const DRAWS = 40;

/** Draws some choices, as the page's address and as the command's options. */
function draw(random, kind, table) {
  const settings = { table }, options = [];
  // Wall time is the usual metric, by which the slowest labels come first.
  settings.metric = random.pick(METRICS[kind]);
  if (settings.metric !== "nanoseconds") options.push(`--metric=${settings.metric}`);
  if (random.below(3)) {
    const from = random.below(STEPS), to = from + 1 + random.below(STEPS - from);
    Object.assign(settings, { from, to });
    options.push(`--from=${from}s`, `--to=${to}s`);
  }
  for (const [key, values] of Object.entries(LABELS)) {
    if (table === `by.label.${key}` || random.below(3)) continue;
    settings[`only.label.${key}`] = random.pick(values);
    options.push(`--label=${key}=${settings[`only.label.${key}`]}`);
  }
  const thread = !table.startsWith("by.") && random.below(2) ? random.pick(THREADS) : undefined;
  if (thread) {
    settings["only.thread"] = thread;
    options.push("--by-thread");
  }
  options.push(table.startsWith("by.") ? `--by-label=${table.split(".")[2]}` : `--view=${table.replace("functions", "histogram")}`);
  return { settings, options, thread };
}

for (const [kind, tables] of [
  ["live", ["sites", "contexts", "functions", "by.label.route", "by.label.step"]],
  ["wall", ["functions", "blocked", "by.label.route", "by.label.step"]],
]) {
  test(`${kind}: seeded choices give the command's rows and callers`, () => {
    const saved = generated(kind, 1), random = new Random(7);
    const address = makePage(["show", saved, ...(kind === "live" ? ["--view=contexts"] : [])]);
    return inTab(address, async tab => {
      let rowsCompared = 0;
      for (let at = 0; at < DRAWS; at++) {
        const table = tables[at % tables.length], { settings, options, thread } = draw(random, kind, table);
        await tab.goto(`${address}#${new URLSearchParams(settings)}`);
        const found = await pageTable(tab), [, ...blocks] = textTables(["show", saved, ...options]);
        const isWanted = ({ title, rows }) => (thread ? title.includes(` in ${thread}:`) : rows.length > 0);
        const expected = blocks.find(isWanted) ?? { rows: [], callers: [], from: [] };
        assert.deepEqual(found.rows, expected.rows, options.join(" "));
        // The text has no `for` line for a frame that it shows already.
        const shown = found.callers.map((line, row) => (expected.from[row].includes(line.split(" ")[1]) ? "" : line));
        assert.deepEqual(shown, expected.callers, options.join(" "));
        if (table === "contexts") assert.deepEqual(found.from, expected.from, options.join(" "));
        rowsCompared += found.rows.length;
      }
      assert.ok(rowsCompared > 2 * DRAWS);
    });
  });
}

test("what grew in a range is the difference of what was alive at its ends", () => {
  const saved = generated("live", 2), random = new Random(3), address = makePage(["show", saved]);
  return inTab(address, async tab => {
    for (let at = 0; at < 8; at++) {
      const from = 1 + random.below(STEPS - 3), to = from + 1 + random.below(STEPS - 2 - from);
      await tab.goto(`${address}#${new URLSearchParams({ table: "growth", from, to })}`);
      for (const [name, end] of [["old.json", from], ["new.json", to]]) stackspy(["show", saved, `--to=${end}s`, "-o", name]);
      // A function's like calls are one row of a difference, so `get` is left out.
      const grown = await tab.$$eval("#rows tr", all => all.map(row => (
        `${row.querySelector(".name button").title} ${row.cells[2].innerText.trim()}`
      )));
      const lines = stackspy(["diff", "old.json", "new.json", "--metric=live_bytes", "--limit=all"]).split("\n");
      const shrankAt = lines.find(line => line.startsWith("site")).indexOf("grew") + "grew".length;
      const expected = lines.flatMap((line, row) => {
        const [, name] = lines[row + 1]?.match(/^ {4}in \*?(\S+)/) ?? [], grew = line.slice("alloc".length, shrankAt).trim();
        return name && grew ? `${name} ${grew}` : [];
      });
      const comparable = rows => rows.filter(row => !row.startsWith("app::get")).sort();
      assert.deepEqual(comparable(grown), comparable(expected));
    }
  });
});

for (const [kind, view] of [["live", "sites"], ["live", "contexts"], ["wall", "histogram"]]) {
  test(`a difference of ${view} has the command's rows and callers`, () => {
    const parts = ["diff", generated(kind, 3), generated(kind, 4), `--view=${view}`];
    return inTab(makePage(parts), async tab => {
      const found = await pageTable(tab), expected = textTables(parts).find(({ rows }) => rows.length > 0);
      // The page signs a change, and gives a function that of its calls too.
      const asText = row => (view === "histogram" ? row.replace(/ [+−][^+−]*$/, "") : row).replace(/[+−]/, "");
      const subject = row => row.replace(/ \S+:\d+:1/, "");
      const changed = found.rows.filter(row => /[+−].*[+−]/.test(row) || view !== "histogram").map(asText);
      assert.deepEqual(view === "histogram" ? changed.map(subject) : changed, view === "histogram" ? expected.rows.map(subject) : expected.rows);
      const isShown = row => expected.callers[row] !== "";
      assert.deepEqual(found.callers.filter((_, row) => row < changed.length && isShown(row)), expected.callers.filter(Boolean));
    });
  });
}
