// Makes pages with the command, and uses them in Chromium as a person would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import puppeteer from "puppeteer-core";

const root = fileURLToPath(new URL("../..", import.meta.url));
const command = process.env.TEST_COMMAND ?? join(root, "target/debug/stackspy");
export const folder = mkdtempSync(join(tmpdir(), "stackspy-page-"));

// The checks run in Chromium. TEST_FIREFOX names a Firefox to run them in instead.
const firefox = process.env.TEST_FIREFOX;
const browser = await puppeteer.launch(firefox ? { browser: "firefox", executablePath: firefox } : {
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  pipe: true,
  ignoreDefaultArgs: ["--hide-scrollbars"],
  args: ["--disable-gpu", "--disable-quic", "--disable-component-update", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])],
});

export async function finish() {
  await browser.close();
  rmSync(folder, { recursive: true });
}

export function fixture(name) {
  return join(root, "cli/tests", name);
}

export function file(name, contents) {
  writeFileSync(join(folder, name), contents);
  return join(folder, name);
}

/** What the command prints. */
export function stackspy(parts, variables = {}) {
  return execFileSync(command, parts, { cwd: folder, encoding: "utf8", env: { COLUMNS: "2000", ...variables }, maxBuffer: 1 << 30 });
}

let pagesMade = 0;

/** Has the command write a page, and returns its address. */
export function makePage(parts, variables) {
  const path = join(folder, `${pagesMade++}.html`);
  stackspy([...parts, "-o", path], variables);
  return pathToFileURL(path).href;
}

/** Lends `use` a tab with the page, which must neither fail nor fetch anything. */
export async function inTab(address, use, { width = 1400, height = 1100, scheme = "light" } = {}) {
  const tab = await browser.newPage(), faults = [];
  tab.on("pageerror", error => faults.push(error.stack));
  tab.on("console", message => message.type() === "error" && faults.push(message.text()));
  tab.on("request", request => request.isNavigationRequest() || faults.push(request.url()));
  try {
    await tab.setViewport({ width, height });
    if (!firefox) await tab.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
    await tab.goto(address);
    if (firefox && scheme === "dark") await tab.click("#theme");
    assert.deepEqual(faults, []);
    await use(tab);
    assert.deepEqual(faults, []);
  } finally {
    await tab.close();
  }
}

/** The text of each match, with single spaces. */
export function texts(tab, selector) {
  return tab.$$eval(selector, all => all.map(it => it.innerText.replace(/\s+/g, " ").trim()));
}

export async function text(tab, selector) {
  return (await texts(tab, selector))[0];
}

/** Where the graph has this row, and this part of its width. */
export async function graphPoint(tab, row, part) {
  const graph = await tab.$("#graph");
  const { x, y, width } = await graph.boundingBox();
  return [x + part * width, y + (row + 0.5) * 20 - await graph.evaluate(it => it.scrollTop)];
}

export async function clickBox(tab, row, part) {
  await tab.mouse.click(...await graphPoint(tab, row, part));
}

/** What the page says of the box under the mouse. */
export async function hoverBox(tab, row, part) {
  await tab.mouse.move(...await graphPoint(tab, row, part));
  return text(tab, "#frame");
}

/** Between two parts of the chart's width. */
export async function dragRange(tab, from, to) {
  const { x, y, width } = await (await tab.$("#chart")).boundingBox();
  await tab.mouse.move(x + from * width, y + 20);
  await tab.mouse.down();
  await tab.mouse.move(x + to * width, y + 20, { steps: 3 });
  await tab.mouse.up();
}

export async function clickName(tab, within, name) {
  for (const button of await tab.$$(`${within} button`)) {
    if (await button.evaluate(it => it.textContent) === name) return button.click();
  }
  assert.fail(`no ${name} in ${await texts(tab, `${within} button`)}`);
}

export function openTable(tab, key) {
  return tab.click(`#tables [data-table="${key}"]`);
}

/** The name of the table that is shown. */
export function tableShown(tab) {
  return text(tab, "#tables [aria-pressed=true]");
}
