// The profile: unpacked stacks, and sums over them.

const data = JSON.parse(document.getElementById("data").textContent);

const functions = data.functions.map(([name, place, origin]) => (
  { name, place, origin, text: `${name} ${place}`.toLowerCase() }
));
const frames = data.frames.map(([index, tier]) => ({ ...functions[index], index, tier }));

// Stack i has the frames items[starts[i]] up to items[starts[i + 1]], outermost first.
const stacks = (() => {
  const packed = data.stacks, head = 3 + data.metrics.length;
  let count = 0, length = 0;
  for (let at = 0; at < packed.length; at += head + packed[at + 1]) {
    count += 1;
    length += packed[at] + packed[at + 1];
  }
  const starts = new Int32Array(count + 1), items = new Int32Array(length);
  const threads = new Int32Array(count), values = data.metrics.map(() => new Float64Array(count));
  for (let stack = 0, at = 0, end = 0; stack < count; stack++) {
    const shared = packed[at], own = packed[at + 1];
    threads[stack] = packed[at + 2];
    for (let metric = 0; metric < values.length; metric++) values[metric][stack] = packed[at + 3 + metric];
    at += head;
    for (let depth = 0; depth < shared; depth++) items[end++] = items[starts[stack - 1] + depth];
    for (let depth = 0; depth < own; depth++) items[end++] = packed[at++];
    starts[stack + 1] = end;
  }
  return { count, starts, items, threads, values };
})();

// The stacks of one thread (or of all, for -1) under one metric, as a tree. A node is split into
// its children only when it is wide enough to be drawn, so a large profile opens at once.
class Tree {
  constructor(metric, thread, isInverted) {
    this.weights = stacks.values[metric];
    this.isInverted = isInverted;
    const members = [];
    let weight = 0;
    for (let stack = 0; stack < stacks.count; stack++) {
      if (this.weights[stack] > 0 && (thread < 0 || stacks.threads[stack] === thread)) {
        members.push(stack);
        weight += this.weights[stack];
      }
    }
    this.members = members;
    this.root = { frame: null, parent: null, depth: 0, members, weight };
  }

  childrenOf(node) {
    if (node.children) return node.children;
    const { starts, items } = stacks, byFrame = new Map();
    for (const stack of node.members) {
      if (starts[stack] + node.depth >= starts[stack + 1]) continue;
      const id = items[this.isInverted ? starts[stack + 1] - 1 - node.depth : starts[stack] + node.depth];
      let child = byFrame.get(id);
      if (!child) {
        child = { frame: frames[id], parent: node, depth: node.depth + 1, members: [], weight: 0 };
        byFrame.set(id, child);
      }
      child.members.push(stack);
      child.weight += this.weights[stack];
    }
    node.members = null;
    node.children = [...byFrame.values()].sort((a, b) => b.weight - a.weight);
    return node.children;
  }

  // Each function's self and total weight. Recursion counts once.
  functionRows() {
    const { starts, items } = stacks, functionOf = Int32Array.from(frames, frame => frame.index);
    const self = new Float64Array(functions.length), total = new Float64Array(functions.length);
    const lastCounted = new Int32Array(functions.length).fill(-1);
    for (const stack of this.members) {
      const weight = this.weights[stack], end = starts[stack + 1];
      for (let at = starts[stack]; at < end; at++) {
        const index = functionOf[items[at]];
        if (lastCounted[index] !== stack) total[index] += weight;
        lastCounted[index] = stack;
      }
      if (end > starts[stack]) self[functionOf[items[end - 1]]] += weight;
    }
    return functions.map((row, at) => ({ ...row, self: self[at], total: total[at] })).filter(row => row.total > 0);
  }

  // The weight of the stacks that have a frame which passes the test.
  weightWith(test) {
    const { starts, items } = stacks, passes = Uint8Array.from(frames, test);
    let weight = 0;
    for (const stack of this.members) {
      let at = starts[stack];
      while (at < starts[stack + 1] && !passes[items[at]]) at++;
      if (at < starts[stack + 1]) weight += this.weights[stack];
    }
    return weight;
  }
}

function amount(value, unit) {
  if (unit === "count") return value.toLocaleString("en-US");
  if (unit === "millionths") return (value / 1e6).toLocaleString("en-US", { maximumFractionDigits: 6 });
  const [step, names] = unit === "bytes"
    ? [1024, ["B", "KiB", "MiB", "GiB", "TiB"]]
    : [1000, ["ns", "µs", "ms", "s"]];
  let scale = 0;
  for (; value >= step && scale + 1 < names.length; scale++) value /= step;
  return `${value.toFixed(scale ? 1 : 0)} ${names[scale]}`;
}

function percent(part, whole) {
  return `${(100 * part / (whole || 1)).toFixed(1)}%`;
}
