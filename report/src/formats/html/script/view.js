// Which stacks a state shows, and what they weigh.

import { data, functions, stacks } from "./data.js";
import { chosenSteps, valuesIn } from "./history.js";
import { Paths } from "./paths.js";
/** @import { State } from "./state.js" */

/**
 * A sum on both sides of a difference. A single profile has only `now`.
 * @typedef {{ old: number, now: number }} Weight
 */

export class View {
  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.steps = chosenSteps(state);
    const isOffered = (/** @type {number} */ at) => at >= 0 && (!this.steps || data.metrics[at].joining);
    const choices = [data.metrics.findIndex(metric => metric.name === state.metric), data.firstMetric];
    this.metricIndex = choices.find(isOffered) ?? 0;
    this.metric = data.metrics[this.metricIndex];
    this.values = valuesIn(this.metricIndex, this.steps);
    this.paths = Paths.of(state);
    this.selected = functions.find(func => func.id === state.selected);
    this.searched = state.search.trim().toLowerCase();

    /** For each facet, the index of its chosen value, or -1. */
    this.chosen = data.facets.map(({ key, values }) => values.findIndex(({ name }) => name === state.filters[key]));
    this.passesFilters = data.groups.map(group => this.chosen.every((value, at) => value < 0 || group[at] === value));
    // The zoom of either direction stays in force in the other.
    const { isInverted, zoom, invertedZoom } = state;
    const other = this.paths.follow(this.#passingStacks(false), isInverted ? zoom : invertedZoom, !isInverted);
    const own = this.paths.follow(other.members, isInverted ? invertedZoom : zoom, isInverted);
    this.inGraph = other.members;
    /** The stacks that pass the filters and lie within both zooms. */
    this.members = own.members;
    this.zoom = isInverted ? other.zoom : own.zoom;
    this.invertedZoom = isInverted ? own.zoom : other.zoom;
    this.total = this.sumOf(this.members);
  }

  /**
   * The stacks that pass the filters. The loop is plain, since `filter` takes ten times as long.
   * @param {boolean} ofAnyWeight
   */
  #passingStacks(ofAnyWeight) {
    const { count, groups } = stacks, { passesFilters, values } = this, passing = new Int32Array(count);
    let length = 0;
    for (let stack = 0; stack < count; stack++) {
      if (passesFilters[groups[stack]] && (ofAnyWeight || values[stack] > 0)) passing[length++] = stack;
    }
    return passing.subarray(0, length);
  }

  /** The members, and those stacks that would be if they had weight in this metric. */
  membersOfAnyWeight() {
    const zoomed = this.paths.follow(this.#passingStacks(true), this.zoom, false).members;
    return this.paths.follow(zoomed, this.invertedZoom, true).members;
  }

  /**
   * A weight from two sums. It divides last, so that equal sums stay equal.
   * @param {number} now
   * @param {number} old
   * @returns {Weight}
   */
  weight(now, old) {
    const [ofNow, ofOld = 1] = this.metric.divisors;
    return { now: now / ofNow, old: old / ofOld };
  }

  /** @param {Int32Array} members */
  sumOf(members) {
    const sums = new Float64Array(2), { sides } = stacks, { values } = this;
    for (let at = 0; at < members.length; at++) sums[sides[members[at]]] += values[members[at]];
    return this.weight(sums[0], sums[1]);
  }

  /**
   * Both zooms as they are under other switches. They follow the heaviest stack.
   * @param {Pick<State, "isUnfolded" | "isCollapsed">} switches
   */
  zoomsUnder(switches) {
    if (this.members.length === 0) return {};
    const heaviest = this.members.reduce((best, stack) => (this.values[stack] > this.values[best] ? stack : best));
    const paths = Paths.of(switches);
    return {
      zoom: paths.zoomLike(this.paths, heaviest, this.zoom.length, false),
      invertedZoom: paths.zoomLike(this.paths, heaviest, this.invertedZoom.length, true),
    };
  }
}
