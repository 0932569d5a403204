// Draws the heap by site, or time by thread, with its axes and the values under the mouse.

import { legendEntry, swatch } from "./colours.js";
import { data, frames, indexOfMetric, stacks } from "./data.js";
import { byId, element } from "./dom.js";
import { forEachValue } from "./history.js";
import { moment, roundStep, roundTime, scaled } from "./numbers.js";
/** @import { Time } from "./data.js" */
/** @import { View } from "./view.js" */

const SERIES_SHOWN = 6;
const MOST_LEVELS = 3;
const PIXELS_FOR_TICK = 90;

const threadFacet = data.facets.findIndex(({ key }) => key === "thread");

/**
 * The index of a stack's site, or else of its thread.
 * @param {number} stack
 */
function partOf(stack) {
  const { sites } = data.tables;
  return sites ? sites.rowOfStack[stack] - 1 : data.groups[stacks.groups[stack]][threadFacet];
}

/** @param {number} part */
function nameOfPart(part) {
  const site = data.tables.sites?.rows[part];
  if (!site) return data.facets[threadFacet]?.values[part] ?? "all";
  return `${site.aroundType.join("")} in ${frames[site.frames[0]].func.names.at(-1)}`;
}

/**
 * The values of each site or thread in each step, heaviest first.
 * @param {Time} time
 * @param {number} metric
 * @param {(stack: number) => boolean} counts
 */
function rankedParts(time, metric, counts) {
  /** @type {Map<number, number[]>} */
  const parts = new Map();
  forEachValue(time, metric, (stack, step, value) => {
    if (value === 0 || !counts(stack)) return;
    const values = parts.get(partOf(stack)) ?? time.resident.map(() => 0);
    parts.set(partOf(stack), values);
    values[step] += value;
  });
  return [...parts].map(([part, values]) => ({ part, values, area: values.reduce((a, b) => a + b) })).sort((a, b) => b.area - a.area);
}

export class Chart {
  #time;
  /** The parts that are heaviest in the whole profile. Each keeps its colour, whatever is chosen. */
  #owners;
  /** What is drawn, so that a change of the range alone draws nothing. */
  #drawn = "";
  /** @type {(step: number) => (Node | string)[]} */
  #describe = () => [];

  /** @param {Time} time */
  constructor(time) {
    this.#time = time;
    this.#owners = rankedParts(time, 0, () => true).slice(0, SERIES_SHOWN).map(({ part }) => part);
  }

  /**
   * Where a time lies in the chart, from 0 to 1.
   * @param {number} nanoseconds
   */
  xOf(nanoseconds) {
    const { borders } = this.#time;
    return (nanoseconds - borders[0]) / Math.max(borders[borders.length - 1] - borders[0], 1);
  }

  /**
   * Shows the values of a step, or none.
   * @param {number | null} step
   */
  point(step) {
    const tip = byId("tip"), { borders } = this.#time;
    tip.hidden = byId("pointer").hidden = step === null;
    if (step === null) return;
    const x = this.xOf((borders[step] + borders[step + 1]) / 2);
    tip.replaceChildren(element("b", "", `${moment(borders[step])} to ${moment(borders[step + 1])}`), ...this.#describe(step));
    byId("pointer").style.left = `${100 * x}%`;
    tip.style.left = x < 0.5 ? `calc(${100 * x}% + 12px)` : "";
    tip.style.right = x < 0.5 ? "" : `calc(${100 * (1 - x)}% + 12px)`;
  }

  /** @param {View} view */
  draw(view) {
    this.#drawTicks();
    const wanted = JSON.stringify([view.metric.name, view.chosen, view.zoom, view.invertedZoom]);
    if (wanted === this.#drawn) return;
    this.#drawn = wanted;
    // What is alive is drawn at its highest in each step, so that no spike is missed.
    const index = view.metric.joining ? indexOfMetric(view.metric.name.replace("live_", "peak_")) : 0;
    const metric = data.metrics[index], members = view.membersOfAnyWeight(), isWhole = members.length === stacks.count;
    const series = this.#seriesOf(index, members), { resident, peakAt } = this.#time;
    let tops = resident.map(() => 0);
    const layers = series.map(({ variable, values }) => {
      tops = tops.map((top, step) => top + values[step]);
      return { variable, tops };
    });
    // Resident memory is that of the whole process, and would dwarf any part.
    const hasResident = isWhole && metric.name === "peak_bytes" && resident.some(bytes => bytes > 0);
    const write = (/** @type {number} */ value) => scaled(Math.round(value), metric.scale) + (metric.joining === "sum" ? "/s" : "");
    const highest = Math.max(1, ...tops, ...(hasResident ? resident : [])), level = roundStep(highest / MOST_LEVELS, metric.scale);
    const levels = Array.from({ length: Math.ceil(highest / level) + 1 }, (_, at) => at * level), top = levels[levels.length - 1];

    const shapes = layers.reverse().map(layer => this.#shape(`M0 1L${this.#outline(layer.tops, top)}V1Z`, `fill:var(${layer.variable})`));
    if (hasResident) shapes.push(this.#shape(`M${this.#outline(resident, top)}`, "fill:none;stroke:var(--text)"));
    const grid = this.#shape(levels.map(value => `M0 ${1 - value / top}H1`).join(""), "stroke:var(--line)");
    byId("areas").replaceChildren(grid, ...shapes);
    byId("levels").replaceChildren(...levels.reverse().map(value => element("span", "", value ? write(value).replace(/\.0+ /, " ") : "0")));
    const peak = metric.joining === "at_peak" && peakAt !== null ? `; the heap's peak was at ${moment(peakAt)}` : "";
    byId("chart-title").textContent = metric.title.replace("at the peak", "alive") + peak;
    byId("series").replaceChildren(...series.map(legendEntry));
    if (hasResident) byId("series").append(element("span", "", element("span", "swatch line"), "resident memory"));
    this.#describe = step => [
      element("div", "", `${write(tops[step])} in all${hasResident ? `; ${write(resident[step])} resident` : ""}`),
      ...series.filter(({ values }) => values[step] > 0).map(it => element("div", "", swatch(it), `${write(it.values[step])} ${it.label}`)),
    ];
  }

  /**
   * The heaviest parts among some stacks, and the sum of all others. A sum becomes a rate.
   * @param {number} metric
   * @param {Int32Array} members
   */
  #seriesOf(metric, members) {
    const isMember = new Uint8Array(stacks.count), { borders, resident } = this.#time;
    for (const stack of members) isMember[stack] = 1;
    const ranked = rankedParts(this.#time, metric, stack => isMember[stack] === 1), shown = ranked.slice(0, SERIES_SHOWN);
    const colours = Array.from({ length: SERIES_SHOWN }, (_, at) => at);
    // Colours whose owners are not shown are lent to the others, those of the lightest owners first.
    const spare = colours.filter(at => !shown.some(({ part }) => part === this.#owners[at]));
    const series = shown.map(({ part, values }) => {
      const colour = this.#owners.includes(part) ? this.#owners.indexOf(part) : spare.pop();
      return { label: nameOfPart(part), variable: `--series-${colour}`, values };
    });
    if (ranked.length > SERIES_SHOWN) {
      const values = resident.map((_, step) => ranked.slice(SERIES_SHOWN).reduce((sum, rest) => sum + rest.values[step], 0));
      series.push({ label: "all others", variable: "--series-rest", values });
    }
    if (data.metrics[metric].joining !== "sum") return series;
    const seconds = resident.map((_, step) => Math.max(borders[step + 1] - borders[step], 1) / 1e9);
    // The last step may be too short to have a rate of its own.
    if (seconds.length > 1) seconds.push(Math.max(seconds.pop() ?? 0, (seconds.at(-1) ?? 0) / 2));
    return series.map(it => ({ ...it, values: it.values.map((value, step) => value / seconds[step]) }));
  }

  #drawTicks() {
    const { borders } = this.#time, [start, end] = [borders[0], borders[borders.length - 1]], ticks = [];
    const gap = roundTime((end - start) * PIXELS_FOR_TICK / Math.max(byId("chart").clientWidth, PIXELS_FOR_TICK));
    for (let time = Math.ceil(start / gap) * gap; time <= end; time += gap) {
      const tick = element("span", "", moment(time));
      tick.style.left = `${100 * this.xOf(time)}%`;
      ticks.push(tick);
    }
    byId("ticks").replaceChildren(...ticks);
  }

  /**
   * @param {number[]} values
   * @param {number} top
   */
  #outline(values, top) {
    const { borders } = this.#time;
    return values.map((value, step) => `${this.xOf(borders[step])} ${1 - value / top}H${this.xOf(borders[step + 1])}`).join("L");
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
}
