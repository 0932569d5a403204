// The flame graph's scrolling, mouse and keys.

import { CHANGES, legendEntry, ownerColour } from "./colours.js";
import { data, subjects } from "./data.js";
import { byId, element } from "./dom.js";
import { ROW_HEIGHT, layOut, paint } from "./flame.js";
import { amount, share, transition } from "./numbers.js";
import { update } from "./state.js";
import { Tree, zoomTo } from "./tree.js";
/** @import { Box } from "./flame.js" */
/** @import { TreeNode } from "./tree.js" */
/** @import { View, Weight } from "./view.js" */

/** Deeper rows are laid out as scrolling gets near them. */
const ROWS_AHEAD = 100;

export class Graph {
  #port = byId("graph");
  #canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
  /** @type {{ view: View, tree: Tree, weigh: (node: TreeNode) => Weight, zoomed: TreeNode } | null} */
  #shown = null;
  /** @type {Box[][]} */
  #rows = [];
  /** @type {TreeNode | null} */
  #cursor = null;
  #showsCursor = false;

  constructor() {
    const colours = new Map(subjects.map(({ func, tier }) => ownerColour(func, tier)).map(it => [it.label, it]));
    const owners = [...colours.values()].sort((a, b) => a.label.localeCompare(b.label));
    byId("legend").append(...(data.isDiff ? CHANGES : owners).map(legendEntry));
    this.#port.onscroll = () => this.#repaint();
    this.#port.onkeydown = event => this.#press(event);
    // Only the keyboard's focus shows the cursor.
    this.#port.onfocus = () => this.#port.matches(":focus-visible") && this.#moveCursor(this.#cursorBox());
    this.#port.onblur = () => this.#showsCursor && this.#paint();
    // The first click of two has zoomed, so the second would meet another frame.
    this.#canvas.onclick = event => event.detail < 2 && this.#choose(this.#boxUnder(event)?.node, true);
    this.#canvas.onmousemove = event => this.#describe(this.#boxUnder(event));
    this.#canvas.onmouseleave = () => this.#describe(this.#boxOf(this.#shown?.zoomed));
  }

  /** @param {View} view */
  draw(view) {
    const tree = Tree.of(view), zoomed = tree.nodeAt(view.state.isInverted ? view.invertedZoom : view.zoom);
    const hasMoved = zoomed !== this.#shown?.zoomed, isNewMatch = view.search && view.selected !== this.#shown?.view.selected;
    this.#shown = { view, tree, weigh: tree.weigher(view), zoomed };
    if (hasMoved) this.#cursor = zoomed;
    this.#arrange();
    const match = isNewMatch ? this.#rows.flat().find(box => box.node.subject?.func === view.selected) : undefined;
    if (hasMoved) this.#reveal(zoomed);
    else if (match) this.#reveal(match.node);
    this.#paint();
    this.#describe(this.#cursorBox());
  }

  #arrange() {
    if (!this.#shown) return;
    const { tree, weigh, zoomed } = this.#shown, { scrollTop, clientWidth } = this.#port;
    const mostRows = Math.max(zoomed.depth, (scrollTop + innerHeight) / ROW_HEIGHT) + ROWS_AHEAD;
    this.#rows = layOut(tree, weigh, zoomed, clientWidth, mostRows);
    byId("graph-rows").style.height = `${this.#rows.length * ROW_HEIGHT}px`;
  }

  #paint() {
    if (!this.#shown) return;
    const { clientWidth: width, clientHeight: height, scrollTop: top } = this.#port;
    this.#showsCursor = this.#port.matches(":focus-visible");
    const cursor = this.#showsCursor ? this.#cursor : null;
    paint(this.#canvas, { rows: this.#rows, view: this.#shown.view, cursor }, { width, height, top });
  }

  #repaint() {
    this.#arrange();
    this.#paint();
  }

  /** @param {TreeNode} node */
  #reveal({ depth }) {
    const top = depth * ROW_HEIGHT, { scrollTop, clientHeight } = this.#port;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight) this.#port.scrollTop = top - clientHeight / 3;
  }

  /** @param {TreeNode | null | undefined} node */
  #boxOf(node) {
    return node ? this.#rows.at(node.depth)?.find(box => box.node === node) : undefined;
  }

  #cursorBox() {
    return this.#boxOf(this.#cursor) ?? this.#boxOf(this.#shown?.zoomed);
  }

  /** @param {MouseEvent} event */
  #boxUnder({ offsetX, offsetY }) {
    const row = this.#rows.at(Math.floor((offsetY + this.#port.scrollTop) / ROW_HEIGHT));
    return row?.find(({ x, width }) => x <= offsetX && offsetX < x + width);
  }

  /** @param {Box | undefined} box */
  #describe(box) {
    if (!box || !this.#shown) return;
    const { view, tree, weigh } = this.#shown, { node: { subject }, weight: { old, now } } = box;
    const figures = data.isDiff
      ? transition(old, now, view.metric)
      : `${amount(now, view.metric)}, ${share(now, weigh(tree.root).now)}`;
    const about = subject ? [subject.func.file, ownerColour(subject.func, subject.tier).label] : [];
    byId("frame").replaceChildren(
      element("b", "", figures),
      " ",
      element("span", "name", subject?.func.names[0] ?? "all"),
      " ",
      element("span", "faint", about.filter(Boolean).join(" · ")),
    );
  }

  /**
   * @param {TreeNode | null | undefined} node
   * @param {boolean} zooms
   */
  #choose(node, zooms) {
    if (!node || !this.#shown) return;
    const zoom = this.#shown.view.state.isInverted ? { invertedZoom: zoomTo(node) } : { zoom: zoomTo(node) };
    update({ selected: node.subject?.func.id ?? "", ...(zooms ? zoom : {}) });
  }

  /** @param {Box | undefined} box */
  #moveCursor(box) {
    if (!box) return;
    this.#cursor = box.node;
    this.#reveal(box.node);
    this.#repaint();
    this.#describe(box);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const box = this.#cursorBox();
    // With Alt, the arrows are Back and Forward.
    if (!box || event.altKey || event.ctrlKey || event.metaKey) return;
    const { node } = box, row = this.#rows[node.depth];
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowUp: () => this.#moveCursor(this.#boxOf(node.parent)),
      ArrowDown: () => this.#moveCursor(this.#rows.at(node.depth + 1)?.find(below => below.node.parent === node)),
      ArrowLeft: () => this.#moveCursor(row[row.indexOf(box) - 1]),
      ArrowRight: () => this.#moveCursor(row[row.indexOf(box) + 1]),
      Enter: () => this.#choose(node, true),
      " ": () => this.#choose(node, false),
    };
    if (actions[event.key]) event.preventDefault();
    actions[event.key]?.();
  }
}
