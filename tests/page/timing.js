// For the benchmark: how soon a page of 10^5 stacks is ready, and how soon it is redrawn.

import { clickBox, dragRange, file, finish, inTab, makePage } from "./browser.js";

const STACKS = 100_000, DEPTH = 20, NAMES = 97, STEPS = 128, RUNS = 7;

/** Distinct stacks of some thousand functions, each of which ran in one step. */
function profile() {
  const frames = Array.from({ length: DEPTH * NAMES }, (_, at) => (
    { name: `app::module${Math.floor(at / NAMES)}::function${at % NAMES}`, origin: "program" }
  ));
  const stacks = Array.from({ length: STACKS }, (_, at) => {
    const path = BigInt.asUintN(64, BigInt(at) * 0x9e3779b97f4a7c15n), values = [1, 1e6 * (1 + at % 13)];
    const outermostFirst = Array.from({ length: DEPTH }, (_, depth) => depth * NAMES + Number(path >> BigInt(62 - 2 * depth)) % NAMES);
    return { frames: outermostFirst.reverse(), thread: at % 4, values, history: [[at % STEPS, values]] };
  });
  const steps = Array.from({ length: STEPS }, (_, at) => ({ end_ns: (at + 1) * 1e9, resident: 0, lighter_stacks: [] }));
  return {
    format: "stackspy-profile", version: 2, kind: "cpu", name: "large", extent: "process", duration_ns: STEPS * 1e9,
    metrics: ["samples", "nanoseconds"], threads: ["a", "b", "c", "d"], modules: [], notes: [], frees: 0, settings: {},
    frames, stacks, timeline: { start_ns: 0, steps },
  };
}

/** Runs in the page: the time at which the next frame has been drawn. */
function afterNextFrame() {
  return new Promise(resolve => requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))));
}

/** From the release of the mouse. */
async function timeOf(tab, action) {
  await tab.evaluate(`addEventListener("pointerup", event => {
    globalThis.timed = (${afterNextFrame})().then(end => end - event.timeStamp);
  }, { once: true, capture: true })`);
  await action();
  return tab.evaluate("timed");
}

const address = makePage(["show", file("large.json", JSON.stringify(profile()))]);
const times = { "ready": [], "a zoom": [], "the zoom out": [], "a range": [], "Invert": [] };
for (let run = 0; run < RUNS; run++) {
  await inTab(address, async tab => {
    times["ready"].push(await tab.evaluate(afterNextFrame));
    times["a zoom"].push(await timeOf(tab, () => clickBox(tab, 1, 0.4)));
    times["the zoom out"].push(await timeOf(tab, () => clickBox(tab, 0, 0.4)));
    times["a range"].push(await timeOf(tab, () => dragRange(tab, 0.05, 0.95)));
    times["Invert"].push(await timeOf(tab, () => tab.click("#inverted")));
  });
}
await finish();
for (const [name, all] of Object.entries(times)) {
  all.sort((a, b) => a - b);
  console.log(`the page with ${STACKS} stacks, ${name}: ${all[RUNS >> 1].toFixed(0)} ms, at most ${all.at(-1).toFixed(0)}`);
}
