
// The controls and the table. Names reach the page only as text nodes.

const byId = id => document.getElementById(id);
const state = { tree: null, zoomed: null, boxes: [], rows: [], key: "self", direction: -1, shown: 50 };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function swatch(frame) {
  const made = element("span", "swatch");
  made.style.background = colour(frame, Number(cssValue("--lightness")));
  return made;
}

function unit() {
  return data.metrics[byId("metric").value][1];
}

function searchTest() {
  const wanted = byId("search").value.trim().toLowerCase();
  return wanted ? frame => frame.text.includes(wanted) : null;
}

function drawGraph() {
  // Twice if the first pass adds or removes the scroll bar.
  for (let pass = 0, width = -1; pass < 2 && width !== byId("graph").clientWidth; pass++) {
    width = byId("graph").clientWidth;
    state.boxes = layOut(state.tree, state.zoomed, width);
    paint(byId("flame"), state.boxes, width, searchTest());
  }
  byId("reset").disabled = state.zoomed === state.tree.root;
}

function drawTable() {
  const { key, direction, tree } = state;
  const rows = state.rows.filter(searchTest() ?? (() => true));
  rows.sort((a, b) => direction * ((a[key] > b[key]) - (a[key] < b[key])) || b.total - a.total);
  const number = value => element("td", "number", ...value
    ? [amount(value, unit()), element("span", "faint", percent(value, tree.root.weight))]
    : []);
  byId("rows").replaceChildren(...rows.slice(0, state.shown).map(row => {
    const name = element("td", "", swatch({ ...row, tier: null }), row.name);
    const line = element("tr", "", number(row.self), number(row.total), name, element("td", "faint", row.place));
    line.title = `${row.name}\n${row.place}`;
    line.onclick = () => {
      byId("search").value = row.name;
      search();
    };
    return line;
  }));
  byId("more").hidden = rows.length <= state.shown;
  byId("more").textContent = `Show more (${(rows.length - state.shown).toLocaleString("en-US")} left)`;
  for (const heading of document.querySelectorAll("th")) {
    if (heading.dataset.key === key) heading.setAttribute("aria-sort", direction < 0 ? "descending" : "ascending");
    else heading.removeAttribute("aria-sort");
  }
}

function drawLegend() {
  const families = new Map();
  for (const id of new Set(stacks.items)) families.set(family(frames[id]).label, frames[id]);
  const entries = [...families].sort(([a], [b]) => a.localeCompare(b));
  byId("legend").replaceChildren(...entries.map(([name, frame]) => element("span", "", swatch(frame), name)));
}

function search() {
  const test = searchTest(), { tree } = state;
  byId("matched").textContent = test ? `${percent(tree.weightWith(test), tree.root.weight)} matched` : "";
  drawGraph();
  drawTable();
}

function rebuild() {
  state.tree = new Tree(byId("metric").value, Number(byId("thread").value), byId("invert").checked);
  state.zoomed = state.tree.root;
  state.rows = state.tree.functionRows();
  search();
}

function zoom(node) {
  state.zoomed = node;
  drawGraph();
}

function nodeAt({ clientX, clientY }) {
  const { left, top } = byId("flame").getBoundingClientRect();
  const x = clientX - left, row = Math.floor((clientY - top) / ROW);
  return state.boxes.find(box => box.row === row && box.x <= x && x < box.x + box.width)?.node;
}

function showTip(event) {
  const node = nodeAt(event), tip = byId("tip");
  tip.hidden = !node;
  if (!node) return;
  const { frame, weight } = node;
  tip.replaceChildren(
    element("b", "", frame ? frame.name : "all"),
    element("div", "faint", frame ? [frame.place, family(frame).label].filter(Boolean).join(" · ") : ""),
    element("div", "", `${amount(weight, unit())}, ${percent(weight, state.tree.root.weight)} of all`),
  );
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  drawLegend();
}

document.title = `${data.title} – stackspy`;
byId("title").textContent = data.title;
byId("summary").append(...data.summary.map(line => element("div", "", line)));
byId("metric").append(...data.metrics.map(([name], at) => new Option(name, at)));
byId("thread").append(new Option("All threads", -1));
data.threads.forEach((name, at) => byId("thread").append(new Option(name, at)));
byId("thread").hidden = data.threads.length < 2;

for (const id of ["metric", "thread", "invert"]) byId(id).onchange = rebuild;
byId("search").oninput = search;
byId("reset").onclick = () => zoom(state.tree.root);
byId("flame").onclick = event => zoom(nodeAt(event) ?? state.zoomed);
byId("flame").onmousemove = showTip;
byId("flame").onmouseleave = () => { byId("tip").hidden = true; };
byId("more").onclick = () => {
  state.shown += 200;
  drawTable();
};
byId("theme").onclick = () => {
  setTheme(document.documentElement.dataset.theme !== "dark");
  search();
};
for (const heading of document.querySelectorAll("th")) {
  heading.onclick = () => {
    const { key } = heading.dataset, first = heading.className === "number" ? -1 : 1;
    state.direction = key === state.key ? -state.direction : first;
    state.key = key;
    drawTable();
  };
}
onresize = drawGraph;
onkeydown = event => {
  if (event.key === "Escape") zoom(state.tree.root);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};

setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
rebuild();
document.body.dataset.readyAfterMs = Math.round(performance.now());
