// Makes saved profiles from a seed: with threads, nested labels, a time axis and a dependency.

import { file } from "./browser.js";

export const STEPS = 12;
export const THREADS = ["main", "left", "right"];
export const LABELS = { route: ["/a", "/b", "/c"], step: ["parse", "query"] };
export const METRICS = {
  live: ["allocations", "bytes", "live_blocks", "live_bytes", "peak_blocks", "peak_bytes"],
  wall: ["samples", "nanoseconds"],
};

export class Random {
  #state;

  constructor(seed) {
    this.#state = seed;
  }

  /** A whole number from 0 up to, but without, `end`. */
  below(end) {
    this.#state = (Math.imul(this.#state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor(this.#state / 2 ** 32 * end);
  }

  pick(choices) {
    return choices[this.below(choices.length)];
  }
}

function frame(name, source, line) {
  return { name, origin: "program", inlined: false, section: { source, start: [line, 1], end: [line, 1] } };
}

const FRAMES = [
  ...["main", "get", "get", "put", "scan"].map((name, at) => frame(`app::${name}`, "src/main.rs", 10 + at)),
  ...["parse", "value", "string", "number"].map((name, at) => frame(`json::${name}`, "/c/registry/src/i/json-1.0.0/src/lib.rs", 20 + at)),
];

const sumOf = numbers => numbers.reduce((a, b) => a + b, 0);

function labelSets() {
  const nested = LABELS.route.flatMap(route => LABELS.step.map(step => ({ pairs: { route, step }, outer: { route } })));
  return [...LABELS.route.map(route => ({ pairs: { route } })), ...nested];
}

function totalsOf(all) {
  const elapsed = all.flatMap(totals => totals.elapsed);
  const [suspended, cpu, bytes] = ["suspended_ns", "cpu_ns", "bytes"].map(key => sumOf(all.map(totals => totals[key])));
  return { elapsed, suspended_ns: suspended, cpu_ns: cpu, bytes };
}

/** Writes a profile of the kind `live` or `wall`, and returns its path. Weights are large, so that none tie. */
export function generated(kind, seed) {
  const random = new Random(seed), metrics = METRICS[kind], labels = labelSets();
  const stacks = Array.from({ length: 60 }, () => {
    const inDependency = random.below(2) ? [7 + random.below(2), 5 + random.below(2)] : [];
    const steps = Array.from({ length: STEPS }, (_, step) => step).filter(() => random.below(4) > 0);
    const history = steps.map(step => [step, metrics.map(() => 1 + random.below(1e7))]);
    return {
      frames: [...inDependency, ...Array.from({ length: 1 + random.below(2) }, () => 1 + random.below(4)), 0],
      thread: random.below(THREADS.length),
      labels: random.below(5) ? random.below(labels.length) : undefined,
      wait: kind === "wall" ? random.pick([undefined, "lock", "io"]) : undefined,
      values: metrics.map((_, at) => sumOf(history.map(([, values]) => values[at]))),
      history,
    };
  });
  const totals = () => ({
    elapsed: [[1000 + random.below(1e9), 1 + random.below(9)]],
    suspended_ns: random.below(1e6),
    cpu_ns: random.below(1e8),
    bytes: kind === "live" ? 0 : random.below(1e8),
  });
  const steps = Array.from({ length: STEPS }, (_, at) => (
    { end_ns: (at + 1) * 1e9, resident: 1e9, lighter_stacks: [], labels: labels.map((_, set) => [set, totals()]) }
  ));
  return file(`${kind}-${seed}.json`, JSON.stringify({
    format: "stackspy-profile", version: 3, kind, name: "app", extent: "process", build: "release", duration_ns: STEPS * 1e9,
    metrics, threads: THREADS, modules: [], notes: [], frees: 0, settings: {}, frames: FRAMES, stacks,
    labels: labels.map((set, at) => ({ ...set, totals: totalsOf(steps.map(step => step.labels[at][1])) })),
    timeline: { start_ns: 0, steps },
  }));
}
