// What people do on the page.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, utimesSync } from "node:fs";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import {
  clickBox, clickName, dragRange, file, finish, fixture, folder, graphPoint, hoverBox, inTab, makePage, openTable, tableShown, text, texts,
} from "./browser.js";

after(finish);

const SMALL = "main;parse;token 10\nmain;parse_args;token 50\nmain;reparse;parse;parse;skip 30\nmain;print 10\n";
const small = makePage(["show", file("small.folded", SMALL)]);
const heap = makePage(["show", fixture("version-2/live.json")]);
const names = tab => texts(tab, "#rows .name button");

/** All that the page shows. */
function picture(tab) {
  return tab.evaluate(() => ({
    text: ["h1", "#shown", "#matched", "#chart-title", "#listing", "#details"].map(part => document.querySelector(part).innerText),
    controls: [...document.querySelectorAll("select, input")].map(it => (it.type === "checkbox" ? it.checked : it.value)),
    graph: document.getElementById("flame").toDataURL(),
  }));
}

/** Goes back or forward within the page. */
function travel(tab, steps) {
  return tab.evaluate(by => new Promise(resolve => {
    addEventListener("popstate", () => resolve(), { once: true });
    history.go(by);
  }), steps);
}

test("Back, Forward, reload and a shared link restore every step", () => inTab(heap, async tab => {
  const steps = [
    () => tab.select("#metric", "live_bytes"),
    () => dragRange(tab, 0.1, 0.9),
    () => clickBox(tab, 1, 0.95),
    () => tab.click("#unfolded"),
    () => tab.click("#inverted"),
    () => tab.type("#search", "vec"),
    () => tab.select("select[aria-label=route]", "/login"),
    () => openTable(tab, "functions"),
    () => clickName(tab, "#headings", "Function"),
    () => tab.click("#collapsed"),
    () => tab.click("#theme"),
  ];
  const pictures = [await picture(tab)];
  for (const step of steps) {
    await step();
    assert.notDeepEqual(await picture(tab), pictures.at(-1), String(step));
    pictures.push(await picture(tab));
  }
  await inTab(await tab.evaluate("location.href"), async other => assert.deepEqual(await picture(other), pictures.at(-1)));
  await tab.reload();
  assert.deepEqual(await picture(tab), pictures.at(-1));
  for (const expected of pictures.toReversed().slice(1)) {
    await travel(tab, -1);
    assert.deepEqual(await picture(tab), expected);
  }
  for (const expected of pictures.slice(1, 3)) {
    await travel(tab, 1);
    assert.deepEqual(await picture(tab), expected);
  }
  await tab.goto("about:blank");
  // A page that Firefox brings back from its cache is not loaded again, which `goBack` would wait for.
  await tab.evaluate("setTimeout(() => history.back())");
  await tab.waitForSelector("#rows .name");
  assert.deepEqual(await picture(tab), pictures[2]);
}));

test("an address that makes no sense opens the page as it is, and says what is ignored", () => inTab(heap, async tab => {
  const expected = await picture(tab);
  await tab.goto(`${heap}#metric=no&zoom=x.y&from=soon&to=-1&only.thread=%&selected=0&sort=-&only.__proto__=1`);
  assert.deepEqual(await picture(tab), expected);
  assert.match(await text(tab, "#notice"), /ignored: the metric no, the range, thread %, __proto__ 1, a frame of the zoom, the selected function/);
}));

test("the table follows the zoom, which outlasts Invert and Escape in the search box", () => inTab(small, async tab => {
  await clickBox(tab, 2, 0.7);
  assert.deepEqual(await names(tab), ["skip", "main", "parse", "reparse"]);
  await tab.click("#inverted");
  assert.match(await hoverBox(tab, 1, 0.5), /^30, 100.0% skip/);
  await tab.type("#search", "x");
  await tab.keyboard.press("Escape");
  assert.equal(await text(tab, "#shown"), "Samples: 30 in the zoom");
  await tab.click("#reset");
  assert.equal(await text(tab, "#shown"), "Samples: 100 in all");
}));

test("a zoom outlasts another metric and unfolding", () => inTab(heap, async tab => {
  await clickBox(tab, 1, 0.9);
  assert.equal(await text(tab, "#shown"), "Bytes at the peak: 40.0 MiB in the zoom");
  await tab.select("#metric", "live_bytes");
  await tab.click("#unfolded");
  assert.equal(await text(tab, "#shown"), "Bytes alive: 40.0 MiB in the zoom");
}));

test("a selected function has its callers and callees from all its occurrences, and no namesake's", () => inTab(small, async tab => {
  await clickName(tab, "#rows", "parse");
  assert.equal(await text(tab, ".figures"), "40, 40.0% of what is shown");
  assert.deepEqual(await texts(tab, "#callers tr"), ["parse 30 75.0%", "reparse 30 75.0%", "main 10 25.0%"]);
  assert.deepEqual(await texts(tab, "#callees tr"), ["parse 30 75.0%", "skip 30 75.0%", "token 10 25.0%"]);
  await clickName(tab, "#callees", "token");
  assert.deepEqual(await texts(tab, "#callers tr"), ["parse_args 50 83.3%", "parse 10 16.7%"]);
}));

test("the search finds a short name of the text report, a call and a line", () => inTab(heap, async tab => {
  for (const wanted of ["Routes::build_index", "one-time initialiser", "routes.rs:34"]) {
    await tab.goto(`${heap}#${new URLSearchParams({ search: wanted })}`);
    assert.match(await text(tab, "#matched"), /^16.3% matched, in \d+ function/);
    assert.equal((await names(tab))[0], "service::routes::build_index");
  }
}));

test("the search lists the sites beneath a function, finds a call's functions, and steps through them", async () => {
  await inTab(`${heap}#search=routes::answer`, async tab => {
    assert.equal((await names(tab))[0], "service::routes::export::{closure}");
    await tab.goto(`${heap}#search=nowhere`);
    assert.deepEqual(await texts(tab, "#matched, #empty"), ["Nothing matches outside the library", "Nothing in this table matches the search."]);
  });
  await inTab(`${makePage(["show", fixture("version-2/wall.json")])}#search=mutex::lock`, async tab => {
    assert.equal((await names(tab))[0], "service::routes::check_out");
  });
  await inTab(small, async tab => {
    await tab.type("#search", "parse");
    const seen = [];
    for (let step = 0; step < 4; step++) {
      await tab.keyboard.press("Enter");
      seen.push(await text(tab, "#details h2"));
    }
    assert.deepEqual(seen, ["parse_args", "parse", "reparse", "parse_args"]);
    await tab.click("#previous-match");
    assert.equal(await text(tab, "#matched"), "90.0% matched, in 3 of 3 functions");
  });
});

test("a range in which the heap rises shows the leak before the larger cache, with its rate", () => inTab(heap, async tab => {
  await dragRange(tab, 0.01, 0.3);
  assert.equal(await tableShown(tab), "Growth");
  assert.match(await text(tab, "#rows tr"), /routes::log_in .* 2\.\d MiB [\d.]+ MiB \d+$/);
  await tab.select("#metric", "live_bytes");
  assert.match(await text(tab, "#shown"), /at the end of the range$/);
}));

test("a zoom stays on its frame where that weighs nothing, and when its recursion collapses", async () => {
  await inTab(heap, async tab => {
    await clickBox(tab, 2, 0.1);
    const frame = await text(tab, "#details h2");
    await tab.select("#metric", "live_bytes");
    await tab.select("select[aria-label=route]", "/login");
    assert.equal(await text(tab, "#shown").then(shown => shown.split(". ")[0]), "Bytes alive: 0 B with route /login, in the zoom");
    assert.ok((await hoverBox(tab, 2, 0.5)).includes(frame));
    assert.equal(await text(tab, "#empty"), "This table has nothing of what is chosen.");
  });
  await inTab(makePage(["show", file("again.folded", "a;b;c;b;d 3\na;e 1\n")]), async tab => {
    await clickBox(tab, 2, 0.1);
    await tab.click("#collapsed");
    assert.deepEqual(await texts(tab, "#shown, #notice"), ["", "Samples: 3 in the zoom"]);
    await tab.click("#collapsed");
    await clickBox(tab, 3, 0.1);
    await tab.click("#collapsed");
    assert.match(await text(tab, "#notice"), /hides the frame of the zoom/);
  });
});

test("a double click on a frame at the graph's edge keeps to that frame, though the first click scrolls", () => {
  const stack = Array.from({ length: 80 }, (_, depth) => `f${depth + 1}`).join(";");
  return inTab(makePage(["show", file("edge.folded", `${stack} 1`)]), async tab => {
    await tab.mouse.click(...await graphPoint(tab, 24, 0.5), { count: 2 });
    assert.ok(await tab.$eval("#graph", graph => graph.scrollTop > 0));
    assert.equal(await text(tab, "#details h2"), "f24");
  });
});

test("no line of a folded function has more than the function", () => inTab(`${heap}#unfolded=1&table=functions&metric=bytes`, async tab => {
  await tab.click("#rows .name button");
  await tab.click("#unfolded");
  const shares = (await texts(tab, ".hot .number span")).map(part => parseFloat(part.replaceAll(",", "")));
  assert.ok(shares.every(part => part <= 100), String(shares));
}));

test("the `for` line leads to its function", () => inTab(`${heap}#metric=bytes`, async tab => {
  const name = await tab.$eval("#rows .for button", link => link.title);
  await tab.click("#rows .for button");
  assert.equal(await text(tab, "#details h2"), name);
}));

test("the chart has axes and values, rescales to a label, and keeps each site's colour", () => inTab(heap, async tab => {
  const colours = () => tab.$$eval("#series .swatch[title]", all => Object.fromEntries(all.map(it => [it.title, it.style.background])));
  assert.deepEqual(await texts(tab, "#levels span"), ["300 MiB", "200 MiB", "100 MiB", "0"]);
  assert.deepEqual((await texts(tab, "#ticks span")).slice(0, 3), ["0 s", "0.5 s", "1 s"]);
  assert.match(await text(tab, "#chart-title"), /^Bytes alive; the heap's peak was at [\d.]+ s$/);
  await tab.hover("#chart");
  assert.match(await text(tab, "#tip"), /^[\d.]+ s to [\d.]+ s [\d.]+ MiB in all; [\d.]+ MiB resident .*40\.0 MiB vec!.* in routes::build_index/);
  const before = await colours(), leak = "vec! in routes::log_in";
  await tab.select("select[aria-label=route]", "/login");
  assert.equal((await texts(tab, "#levels span"))[0], "10 MiB");
  assert.deepEqual([(await colours())[leak]], [before[leak]].filter(Boolean));
}));

test("the times of a long run read as on a clock", () => {
  const long = readFileSync(fixture("version-2/wall.json"), "utf8").replace(/"end_ns":(\d+)/g, (_, time) => `"end_ns":${time}000`);
  return inTab(makePage(["show", file("long.json", long)]), async tab => {
    assert.deepEqual((await texts(tab, "#ticks span")).slice(0, 3), ["0 s", "5:00", "10:00"]);
  });
});

test("the table by label chooses a value, and the menu has each value's share", () => inTab(heap, async tab => {
  assert.ok((await texts(tab, "select[aria-label=route] option")).includes("/search (16.3%)"));
  await openTable(tab, "by.label.route");
  const rows = await texts(tab, "#rows tr");
  await clickName(tab, "#rows", "/login");
  assert.match(await text(tab, "#shown"), /with route \/login/);
  assert.deepEqual(await texts(tab, "#rows tr"), rows);
}));

test("sorting goes back to the table's top", () => inTab(`${heap}#table=functions&metric=bytes`, async tab => {
  await tab.$eval("#listing", listing => { listing.scrollTop = 200; });
  assert.equal(await tab.$eval("#listing", listing => listing.scrollTop), 200);
  await clickName(tab, "#headings", "Total");
  assert.equal(await tab.$eval("#listing", listing => listing.scrollTop), 0);
}));

test("in a narrow window the details are in view, and the names stay", async () => {
  for (const width of [800, 480]) {
    await inTab(`${heap}#table=functions`, async tab => {
      await clickBox(tab, 1, 0.1);
      assert.ok(await tab.$eval("#details h2", title => title.getBoundingClientRect().bottom < innerHeight));
      assert.ok((await names(tab)).every(name => name.length > 8 || !name.includes("…")));
      assert.ok(await tab.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    }, { width, height: 800 });
  }
});

test("recursion collapses, also through another function", () => {
  return inTab(makePage(["show", file("deep.folded", "a;b;c;b;c;b;d 3\na;b;d 1\n")]), async tab => {
    assert.match(await hoverBox(tab, 3, 0.1), /^3, 75.0% c/);
    await tab.click("#collapsed");
    assert.match(await hoverBox(tab, 3, 0.1), /^4, 100.0% d/);
  });
});

test("the graph starts at the user's code, and a switch brings back the rest", () => {
  return inTab(makePage(["show", fixture("version-2/wall.json")]), async tab => {
    assert.match(await hoverBox(tab, 1, 0.1), /service::server::serve_connection.* your code$/);
    await tab.click("#unfolded");
    assert.match(await hoverBox(tab, 1, 0.1), /standard library$/);
    await tab.select("select[aria-label=thread]", "main");
    assert.equal(await text(tab, "h1"), "service, thread main, release build");
  });
});

test("each tier of a guest has its own colour and column", () => inTab(makePage(["show", fixture("version-1/cpu.json")]), async tab => {
  const legend = await tab.$$eval("#legend .swatch", all => all.map(it => [it.title, getComputedStyle(it).backgroundColor]));
  assert.equal(new Set(legend.map(([, colour]) => colour)).size, legend.length);
  assert.deepEqual(legend.map(([label]) => label).filter(label => label.includes("tier")), ["guest, tier 0", "guest, tier 1"]);
  assert.deepEqual((await texts(tab, "th")).slice(-2), ["Tier 0", "Tier 1"]);
}));

test("a frame at any depth can be reached, and stays in view", () => {
  const stack = Array.from({ length: 2000 }, (_, depth) => `f${depth + 1}`).join(";");
  return inTab(makePage(["show", file("tall.folded", `${stack} 1`)]), async tab => {
    await tab.waitForFunction(() => {
      const graph = document.getElementById("graph");
      graph.scrollTop = 1e6;
      return graph.scrollHeight > 40_000;
    });
    await clickBox(tab, 1995, 0.5);
    assert.equal(await text(tab, "#details h2"), "f1995");
    await tab.reload();
    assert.match(await hoverBox(tab, 2000, 0.5), /f2000/);
  });
});

test("the keyboard alone zooms, selects and chooses a range", () => inTab(heap, async tab => {
  const press = async (...keys) => { for (const key of keys) await tab.keyboard.press(key); };
  const tabTo = async selector => {
    for (let presses = 0; !await tab.$(`${selector}:focus`); presses++) {
      assert.ok(presses < 30, selector);
      await press("Tab");
    }
  };
  await tabTo("#from");
  await press("ArrowDown");
  await tabTo("#graph");
  await press("ArrowDown", "ArrowRight", "ArrowDown", "Enter");
  assert.equal(await text(tab, "#shown"), "Bytes at the peak: 40.0 MiB in the range, in the zoom");
  await press("Escape");
  await tabTo("#rows button");
  await press("Enter");
  assert.deepEqual([await text(tab, "#details h2"), await text(tab, ":focus")], Array(2).fill("service::routes::export::{closure}"));
  await press("/", "x");
  assert.equal(await tab.$eval("#search", it => it.value), "x");
}));

test("a place can be marked with the mouse", () => inTab(heap, async tab => {
  const { x, y, width } = await (await tab.$("#rows bdi")).boundingBox();
  await tab.mouse.move(x + 1, y + 8);
  await tab.mouse.down();
  await tab.mouse.move(x + width - 1, y + 8, { steps: 3 });
  await tab.mouse.up();
  assert.match(await tab.evaluate(() => String(getSelection())), /examples\/service\/src\/routes.rs:52:29/);
}));

test("a difference colours what grew and what shrank, and keeps what is gone", () => {
  const sides = [file("old.folded", "m;grows 10\nm;goes 30\nm;stays 10"), file("new.folded", "m;grows 40\nm;stays 10")];
  return inTab(makePage(["diff", ...sides]), async tab => {
    assert.deepEqual((await texts(tab, "#rows tr")).slice(0, 2), ["grows +30 10 40 +30", "goes −30 30 0 −30"]);
    await clickName(tab, "#headings", "Change");
    assert.deepEqual([(await names(tab))[0], (await names(tab)).at(-1)], ["grows", "goes"]);
    assert.deepEqual(await tab.$$eval("#rows .swatch", all => [all[0].title, all.at(-1).title]), ["doubled or new", "under half, or gone"]);
    assert.match(await hoverBox(tab, 2, 0.7), /^30 → 0 \(−100.0%\) goes/);
    const redness = part => tab.$eval("#flame", (canvas, at) => {
      const [red, , blue] = canvas.getContext("2d").getImageData(canvas.width * at, 42, 1, 1).data;
      return Math.sign(Math.trunc((red - blue) / 20));
    }, part);
    assert.deepEqual([await redness(0.3), await redness(0.7), await redness(0.95)], [1, -1, 0]);
  });
});

const HOSTILE = "</script><img src=x onerror=alert(1)><!--";

/** A CPU profile of one Rust function and one guest, whose names, thread and label are `HOSTILE`. */
function profileOf(rustFile, guestFile) {
  const rust = line => ({ name: `app::${HOSTILE}`, origin: "program", section: { source: rustFile, start: [line, 1], end: [line, 1] } });
  const section = { source: guestFile, language: "toy", start: [2, 0], end: [3, 0] };
  return file("profile.json", JSON.stringify({
    format: "stackspy-profile", version: 2, kind: "cpu", name: HOSTILE, extent: "process", duration_ns: 1, started_unix_ns: 1e18,
    metrics: ["nanoseconds"], threads: [HOSTILE], modules: [], notes: [HOSTILE], frees: 0, settings: {},
    labels: [{ pairs: { [HOSTILE]: HOSTILE } }],
    frames: [rust(2), rust(20), { name: "script", origin: "guest", tags: ["root"], section }],
    stacks: [[0, 600], [1, 200], [2, 200]].map(([frame, time]) => ({ frames: [frame], thread: 0, labels: 0, values: [time] })),
  }));
}

const numbered = Array.from({ length: 40 }, (_, at) => `\tline ${at + 1} ${HOSTILE}`);
const withSource = () => profileOf(file("app.rs", `\ufeff${numbered.join("\r\n")}`), file("script.toy", "one\ntwo\nthree"));
const contents = address => readFileSync(fileURLToPath(address), "utf8");

test("a function shows its lines with their weights, and all of it stays text", () => {
  const saved = withSource();
  utimesSync(`${folder}/script.toy`, 1, 1);
  const address = makePage(["show", saved]);
  assert.ok(contents(address).includes("line 24 ") && !contents(address).includes("line 25 "));
  return inTab(address, async tab => {
    assert.match(await text(tab, "#summary"), /contains source code from 2 files/);
    await tab.click("#rows button");
    assert.deepEqual(await texts(tab, ".hot"), [`600 ns 75.0% 2 line 2 ${HOSTILE}`, `200 ns 25.0% 20 line 20 ${HOSTILE}`]);
    assert.equal((await texts(tab, ".code"))[0], `line 1 ${HOSTILE}`);
    assert.match(await text(tab, "#details"), /newer than the profile/);
    await clickName(tab, "#rows", "script");
    assert.deepEqual(await texts(tab, ".excerpt tr"), ["1 one", "200 ns 100.0% 2 two", "3 three"]);
    assert.doesNotMatch(await text(tab, "#details"), /newer/);
    assert.equal(await tab.$("img"), null);
  });
});

test("a setting leaves the source out, and the lines keep their weights", () => {
  const addresses = [makePage(["show", withSource(), "--no-source"]), makePage(["show", withSource()], { STACKSPY_SOURCE: "off" })];
  assert.ok(addresses.map(contents).every(page => !page.includes("line 2 ") && !page.includes("contains source code")));
  return inTab(addresses[0], async tab => {
    await tab.click("#rows button");
    assert.match((await texts(tab, ".hot"))[0], /^600 ns 75.0% .*app.rs:2:1$/);
  });
});

test("a file that is no code is not read, nor is a pipe", () => {
  execFileSync("mkfifo", [`${folder}/pipe.toy`]);
  const page = contents(makePage(["show", profileOf(file("notes.txt", "private\nprivate"), "pipe.toy")]));
  assert.ok(!page.includes("private") && !page.includes("contains source code"));
});

for (const scheme of ["light", "dark"]) {
  test(`at 800 px in the ${scheme} theme, nothing is cut and all text has a contrast of 4.5`, async () => {
    for (const saved of ["version-1/cpu.json", "version-2/live.json", "version-2/wall.json"]) {
      await inTab(makePage(["show", fixture(saved)]), async tab => {
        await tab.click("#rows button");
        assert.ok(await tab.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
        const cut = await tab.$$eval("th, td.number, #rows .name", all => all.filter(it => it.scrollWidth > it.clientWidth).map(it => it.innerText));
        assert.deepEqual(cut, []);
        assert.deepEqual(await tab.evaluate(poorContrasts), []);
      }, { width: 800, scheme });
    }
  });
}

/** Runs in the page. It takes the style sheet's colours, since the graph is a canvas. */
function poorContrasts() {
  const style = getComputedStyle(document.documentElement);
  const luminance = name => {
    const parts = style.getPropertyValue(name).match(/\w\w/g).map(hex => parseInt(hex, 16) / 255);
    const [red, green, blue] = parts.map(part => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const all = [...document.styleSheets[0].cssRules[0].style].filter(name => name.startsWith("--"));
  const fills = all.filter(name => !/series|veil|line|text|faint|accent/.test(name));
  const pairs = [
    ...fills.map(fill => ["--text", fill]),
    ...["--page", "--panel", "--selected", "--heat"].flatMap(fill => [["--faint", fill], ["--accent", fill]]),
  ];
  if (fills.length < 20) throw new Error("the colours were not found");
  return pairs.filter(pair => Math.max(...pair.map(luminance)) / Math.min(...pair.map(luminance)) < 4.5);
}

test("a profile of futures opens on its chains of awaits", () => inTab(makePage(["show", fixture("version-3/async.json")]), async tab => {
  assert.equal(await tableShown(tab), "Awaits");
  assert.match(await text(tab, "#answer"), /lock: Mutex::lock in async_routes::post_ledger.*The slowest 1%/);
  assert.match(await hoverBox(tab, 1, 0.3), /wrapped future/);
  for (const [key, pattern] of Object.entries({ polls: /computing in .*hash_password/, tasks: /watch_prices.*keeps growing/ })) {
    await openTable(tab, key);
    assert.match(await text(tab, "#answer"), pattern);
  }
}));

test("a scanned heap opens on its holders, whose tree is the graph", () => inTab(makePage(["show", fixture("version-3/holders.json")]), async tab => {
  assert.equal(await tableShown(tab), "Holders");
  assert.match(await text(tab, "#answer"), /static main::CACHE 53\.0 KiB .* HashMap<u32, String>/);
  await tab.select("#metric", "held_bytes");
  assert.match(await hoverBox(tab, 1, 0.1), /static main::CACHE/);
  assert.match(await hoverBox(tab, 2, 0.1), /HashMap<u32, String>/);
  const expected = { lost: /a cycle of Rc<Node>/, capacity: /with_capacity\(70\)/, types: /Vec<u64>/, lifetimes: /died young/, resident: /Verdict/ };
  for (const [key, pattern] of Object.entries(expected)) {
    await openTable(tab, key);
    assert.match(await text(tab, "#answer"), pattern);
  }
  await openTable(tab, "sites");
  assert.deepEqual(await tab.$$eval("#answer, #listing", all => all.map(it => it.hidden)), [true, false]);
}));
