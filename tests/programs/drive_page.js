// Uses the page as a person would, and leaves what it saw in the title.
const seen = [];
const short = frame => (frame ? frame.name.slice(0, 5) : "all");
const inRow = row => state.boxes.filter(box => box.row === row).sort((a, b) => a.x - b.x).map(box => short(box.node.frame));
const firstRow = () => byId("rows").rows[0].cells;

seen.push(`rows: ${firstRow()[2].textContent} ${firstRow()[0].firstChild.textContent}`, `row 2: ${inRow(2).join(" ")}`);

const { left, top, width } = byId("flame").getBoundingClientRect();
byId("flame").dispatchEvent(new MouseEvent("click", { clientX: left + 0.75 * width, clientY: top + 2.5 * ROW }));
seen.push(`zoomed: ${inRow(2).join(" ")}`);
byId("reset").click();
seen.push(`reset: ${short(state.zoomed.frame)}`);

const type = text => {
  byId("search").value = text;
  byId("search").dispatchEvent(new Event("input"));
};
type("PRINT");
seen.push(`matched: ${byId("matched").textContent}, ${byId("rows").rows.length} row`);
type("");

byId("invert").click();
seen.push(`inverted: ${inRow(1).join(" ")}`);
document.querySelector("th[data-key=name]").click();
seen.push(`sorted: ${firstRow()[2].textContent.slice(0, 5)}`);

const background = () => getComputedStyle(document.body).backgroundColor;
const before = background();
byId("theme").click();
seen.push(`theme changed: ${background() !== before}`);
seen.push(`painted: ${byId("flame").getContext("2d").getImageData(200, ROW + 2, 1, 1).data[3] === 255}`);
seen.push(`images: ${document.images.length}`, `fetched: ${performance.getEntriesByType("resource").length}`);
document.title = seen.join(" | ");
