// The choice of a range of time, in the chart or by its menus.

import { Chart } from "./chart.js";
import { byId, selectById } from "./dom.js";
import { rangeOf } from "./history.js";
import { moment } from "./numbers.js";
import { update } from "./state.js";
/** @import { Time } from "./data.js" */
/** @import { Steps } from "./history.js" */
/** @import { View } from "./view.js" */

export class Timeline {
  #area = byId("chart");
  #time;
  #chart;
  /**
   * While the mouse drags, the step at which it began.
   * @type {number | null}
   */
  #draggedFrom = null;

  /** @param {Time} time */
  constructor(time) {
    this.#time = time;
    this.#chart = new Chart(time);
    byId("time").hidden = false;
    const from = selectById("from"), to = selectById("to");
    from.append(...time.borders.slice(0, -1).map(border => new Option(moment(border))));
    to.append(...time.borders.slice(1).map(border => new Option(moment(border))));
    from.onchange = () => this.#choose({ first: from.selectedIndex, last: Math.max(from.selectedIndex, to.selectedIndex) });
    to.onchange = () => this.#choose({ first: Math.min(from.selectedIndex, to.selectedIndex), last: to.selectedIndex });
    byId("whole-run").onclick = () => update({ from: "", to: "" });
    this.#area.onpointerdown = event => {
      if (event.button !== 0) return;
      this.#area.setPointerCapture(event.pointerId);
      this.#draggedFrom = this.#stepUnder(event);
    };
    this.#area.onpointermove = event => {
      this.#chart.point(this.#stepUnder(event));
      if (this.#draggedFrom !== null) this.#mark(this.#draggedTo(event));
    };
    this.#area.onpointerup = event => {
      if (this.#draggedFrom !== null) this.#choose(this.#draggedTo(event));
    };
    this.#area.onlostpointercapture = () => { this.#draggedFrom = null; };
    this.#area.onpointerleave = () => this.#chart.point(null);
  }

  /** @param {View} view */
  draw(view) {
    this.#chart.draw(view);
    this.#mark(view.steps ?? { first: 0, last: this.#time.resident.length - 1 });
    byId("whole-run").setAttribute("aria-disabled", String(!view.steps));
  }

  /** @param {PointerEvent} event */
  #stepUnder({ clientX }) {
    const { left, width } = this.#area.getBoundingClientRect(), starts = this.#time.borders.slice(0, -1);
    return Math.max(0, starts.findLastIndex(start => this.#chart.xOf(start) <= (clientX - left) / width));
  }

  /** @param {PointerEvent} event */
  #draggedTo(event) {
    const ends = [this.#draggedFrom ?? 0, this.#stepUnder(event)];
    return { first: Math.min(...ends), last: Math.max(...ends) };
  }

  /** @param {Steps} steps */
  #mark({ first, last }) {
    const { borders } = this.#time;
    byId("before").style.width = `${100 * this.#chart.xOf(borders[first])}%`;
    byId("after").style.width = `${100 * (1 - this.#chart.xOf(borders[last + 1]))}%`;
    selectById("from").selectedIndex = first;
    selectById("to").selectedIndex = last;
  }

  /** @param {Steps} steps */
  #choose(steps) {
    update(rangeOf(this.#time, steps));
  }
}
