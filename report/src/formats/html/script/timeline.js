// The chart of the heap by site, or of time by thread, and the choice of a range in it.

import { legendEntry } from "./colours.js";
import { data, frames, stacks } from "./data.js";
import { byId, element, selectById } from "./dom.js";
import { forEachValue, rangeOf } from "./history.js";
import { scaled } from "./numbers.js";
import { update } from "./state.js";
/** @import { Time } from "./data.js" */
/** @import { Steps } from "./history.js" */
/** @import { View } from "./view.js" */

const SERIES_SHOWN = 6;
const TICKS = 5;

/**
 * The heaviest sites or threads in each step, and the sum of all others.
 * @param {Time} time
 * @param {View} view
 * @param {number} metric
 */
function seriesOf(time, view, metric) {
  const threads = data.facets.findIndex(({ key }) => key === "thread");
  const partOf = (/** @type {number} */ stack) => (data.hasSites ? stacks.calls[stack] : data.groups[stacks.groups[stack]][threads]);
  const nameOf = (/** @type {number} */ part) => {
    if (!data.hasSites) return data.facets[threads]?.values[part].name ?? "all";
    const [call, frame] = data.calls[part];
    return `${call} in ${frames[frame ?? 0].func.names.at(-1)}`;
  };
  /** @type {Map<number, Float64Array>} */
  const parts = new Map();
  forEachValue(time, metric, (stack, step, value) => {
    if (value === 0 || !view.passesFilters[stacks.groups[stack]]) return;
    const values = parts.get(partOf(stack)) ?? new Float64Array(time.resident.length);
    parts.set(partOf(stack), values);
    values[step] += value;
  });
  const ranked = [...parts].map(([part, values]) => ({ part, values, area: values.reduce((a, b) => a + b) }));
  ranked.sort((a, b) => b.area - a.area);
  const series = ranked.slice(0, SERIES_SHOWN).map(({ part, values }, at) => ({ label: nameOf(part), variable: `--series-${at}`, values }));
  if (ranked.length > SERIES_SHOWN) {
    const values = new Float64Array(time.resident.length);
    for (const rest of ranked.slice(SERIES_SHOWN)) rest.values.forEach((value, step) => { values[step] += value; });
    series.push({ label: "all others", variable: "--series-rest", values });
  }
  return series;
}

export class Timeline {
  #chart = byId("chart");
  #time;
  /** The metric and the filters that the chart shows. */
  #drawn = "";

  /** @param {Time} time */
  constructor(time) {
    this.#time = time;
    byId("time").hidden = false;
    const { borders, scale } = time, from = selectById("from"), to = selectById("to");
    from.append(...borders.slice(0, -1).map(border => new Option(scaled(border, scale))));
    to.append(...borders.slice(1).map(border => new Option(scaled(border, scale))));
    const ticks = Array.from({ length: TICKS + 1 }, (_, at) => borders[0] + this.#length() * at / TICKS);
    byId("ticks").append(...ticks.map(tick => element("span", "", scaled(Math.round(tick), scale))));
    from.onchange = () => this.#choose(from.selectedIndex, Math.max(from.selectedIndex, to.selectedIndex));
    to.onchange = () => this.#choose(Math.min(from.selectedIndex, to.selectedIndex), to.selectedIndex);
    byId("whole-run").onclick = () => update({ from: "", to: "" });
    this.#chart.onpointerdown = event => this.#drag(event);
  }

  /** @param {View} view */
  draw(view) {
    const wanted = `${view.metric.name} ${view.chosen}`;
    if (wanted !== this.#drawn) this.#drawChart(view);
    this.#drawn = wanted;
    this.#mark(view.steps ?? { first: 0, last: this.#time.resident.length - 1 });
    byId("whole-run").setAttribute("aria-disabled", String(!view.steps));
  }

  /** @param {View} view */
  #drawChart(view) {
    const { borders, resident } = this.#time;
    // What is alive is drawn at its highest in each step, so that no spike is missed.
    const isLevel = view.metric.joining === "later" || view.metric.joining === "at_peak";
    const peakName = view.metric.name.replace("live_", "peak_");
    const index = Math.max(0, data.metrics.findIndex(({ name, joining }) => joining && name === peakName));
    const metric = data.metrics[index], series = seriesOf(this.#time, view, index);
    const seconds = resident.map((_, step) => Math.max(borders[step + 1] - borders[step], 1) / 1e9);
    // The last step may be too short to have a rate of its own.
    if (seconds.length > 1) seconds.push(Math.max(seconds.pop() ?? 0, (seconds.at(-1) ?? 0) / 2));
    let tops = resident.map(() => 0);
    const layers = series.map(({ variable, values }) => {
      tops = tops.map((top, step) => top + (metric.joining === "sum" ? values[step] / seconds[step] : values[step]));
      return { variable, tops };
    });
    const hasResident = metric.name === "peak_bytes" && resident.some(bytes => bytes > 0);
    const highest = Math.max(1, ...tops, ...(hasResident ? resident : []));
    const shapes = layers.reverse().map(layer => this.#shape(`M0 1L${this.#outline(layer.tops, highest)}V1Z`, `fill:var(${layer.variable})`));
    if (hasResident) shapes.push(this.#shape(`M${this.#outline(resident, highest)}`, "fill:none;stroke:var(--text)"));
    byId("areas").replaceChildren(...shapes);

    const title = isLevel ? metric.title.replace("at the peak", "alive") : metric.title;
    const top = scaled(Math.round(highest), metric.scale) + (metric.joining === "sum" ? " a second" : "");
    byId("chart-title").textContent = `${title}, on a scale to ${top}`;
    byId("series").replaceChildren(...series.map(legendEntry));
    if (hasResident) byId("series").append(element("span", "", element("span", "swatch line"), "resident memory"));
  }

  #length() {
    const { borders } = this.#time;
    return Math.max(borders[borders.length - 1] - borders[0], 1);
  }

  /**
   * Where a border lies in the chart, from 0 to 1.
   * @param {number} border
   */
  #xOf(border) {
    return (this.#time.borders[border] - this.#time.borders[0]) / this.#length();
  }

  /**
   * @param {number[]} values
   * @param {number} highest
   */
  #outline(values, highest) {
    return values.map((value, step) => `${this.#xOf(step)} ${1 - value / highest}H${this.#xOf(step + 1)}`).join("L");
  }

  /**
   * @param {string} outline
   * @param {string} style
   */
  #shape(outline, style) {
    const path = document.createElementNS(byId("areas").namespaceURI, "path");
    path.setAttribute("d", outline);
    path.setAttribute("style", style);
    return path;
  }

  /** @param {Steps} steps */
  #mark({ first, last }) {
    byId("before").style.width = `${100 * this.#xOf(first)}%`;
    byId("after").style.width = `${100 * (1 - this.#xOf(last + 1))}%`;
    selectById("from").selectedIndex = first;
    selectById("to").selectedIndex = last;
  }

  /**
   * @param {number} first
   * @param {number} last
   */
  #choose(first, last) {
    update(rangeOf(this.#time, { first, last }));
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    const stepUnder = (/** @type {PointerEvent} */ { clientX }) => {
      const { left, width } = this.#chart.getBoundingClientRect();
      return Math.max(0, this.#time.resident.findLastIndex((_, step) => this.#xOf(step) <= (clientX - left) / width));
    };
    const stepsTo = (/** @type {PointerEvent} */ event) => {
      const ends = [stepUnder(down), stepUnder(event)];
      return { first: Math.min(...ends), last: Math.max(...ends) };
    };
    if (down.button !== 0) return;
    this.#chart.setPointerCapture(down.pointerId);
    let steps = stepsTo(down);
    this.#chart.onpointermove = event => {
      steps = stepsTo(event);
      this.#mark(steps);
    };
    this.#chart.onlostpointercapture = () => {
      this.#chart.onpointermove = null;
      this.#choose(steps.first, steps.last);
    };
  }
}
