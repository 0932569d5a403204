// Which stacks a state shows, and what they weigh.

import { Fold, data, functions, indexOfMetric, stacks } from "./data.js";
import { chosenSteps, valuesIn } from "./history.js";
import { Paths } from "./paths.js";
import { Search } from "./search.js";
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
    const choices = [indexOfMetric(state.metric), data.firstMetric];
    this.metricIndex = choices.find(isOffered) ?? 0;
    this.metric = data.metrics[this.metricIndex];
    this.values = valuesIn(this.metricIndex, this.steps);
    this.paths = Paths.of(state);
    this.selected = functions.find(func => func.id === state.selected);
    /** How far a frame may be folded to count. The tables count start-up frames, as the text does. */
    this.deepestFold = state.isUnfolded ? Fold.LIBRARY : Fold.START_UP;

    /** For each facet, the index of its chosen value, or -1. */
    this.chosen = data.facets.map(({ key, values }) => values.indexOf(state.filters[key]));
    const passing = this.#passingStacks(false, -1);
    this.zoom = this.#knownPart(state.zoom, passing, false);
    this.invertedZoom = this.#knownPart(state.invertedZoom, passing, true);
    this.isZoomed = this.zoom.length + this.invertedZoom.length > 0;
    // The zoom of either direction stays in force in the other.
    this.inGraph = this.#inZoom(passing, !state.isInverted);
    /** The stacks that pass the filters and lie within both zooms. */
    this.members = this.#inZoom(this.inGraph, state.isInverted);
    this.total = this.sumOf(this.members);
    const searched = state.search.trim().toLowerCase();
    this.search = searched ? new Search(searched, this.membersOfAnyWeight(), this.values, this.deepestFold) : null;
  }

  /**
   * Whether each group passes the filters.
   * @param {number} except A facet whose filter is left out, or -1.
   */
  passingGroups(except) {
    return data.groups.map(group => this.chosen.every((value, at) => value < 0 || at === except || group[at] === value));
  }

  /**
   * The stacks that pass the filters. The loop is plain, since `filter` takes ten times as long.
   * @param {boolean} ofAnyWeight
   * @param {number} except
   */
  #passingStacks(ofAnyWeight, except) {
    const { count, groups } = stacks, { values } = this, passes = this.passingGroups(except), passing = new Int32Array(count);
    let length = 0;
    for (let stack = 0; stack < count; stack++) {
      if (passes[groups[stack]] && (ofAnyWeight || values[stack] > 0)) passing[length++] = stack;
    }
    return passing.subarray(0, length);
  }

  /**
   * As much of a zoom as any stack follows. It stays even where nothing that is chosen has weight.
   * @param {string[]} zoom
   * @param {Int32Array} likely The stacks to try first.
   * @param {boolean} isInverted
   */
  #knownPart(zoom, likely, isInverted) {
    if (this.paths.follow(likely, zoom, isInverted).zoom.length === zoom.length) return zoom;
    return this.paths.follow(allStacks(), zoom, isInverted).zoom;
  }

  /**
   * @param {Int32Array} members
   * @param {boolean} isInverted Which of the zooms.
   */
  #inZoom(members, isInverted) {
    const zoom = isInverted ? this.invertedZoom : this.zoom, followed = this.paths.follow(members, zoom, isInverted);
    return followed.zoom.length === zoom.length ? followed.members : new Int32Array();
  }

  /**
   * The members, and those stacks that would be if they had weight in this metric.
   * @param {number} except A facet whose filter is left out.
   */
  membersOfAnyWeight(except = -1) {
    return this.#inZoom(this.#inZoom(this.#passingStacks(true, except), false), true);
  }

  /**
   * The stacks that a table of groups sums: the members of any weight that the search finds.
   * @param {number} except
   */
  listed(except = -1) {
    const members = this.membersOfAnyWeight(except);
    return this.search?.within(members) ?? members;
  }

  /** What the address asks for and this profile lacks. */
  ignored() {
    const { state } = this;
    const hasValue = (/** @type {string} */ key) => this.chosen[data.facets.findIndex(facet => facet.key === key)] >= 0;
    const filters = Object.entries(state.filters).filter(([key]) => !hasValue(key));
    const isZoomCut = this.zoom.length + this.invertedZoom.length < state.zoom.length + state.invertedZoom.length;
    return [
      state.metric && indexOfMetric(state.metric) < 0 ? `the metric ${state.metric}` : "",
      (state.from || state.to) && !this.steps ? "the range" : "",
      ...filters.map(([key, value]) => `${key.replace(/^label\./, "")} ${value}`),
      isZoomCut ? "a frame of the zoom" : "",
      state.selected && !this.selected ? "the selected function" : "",
    ].filter(Boolean);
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
   * Both zooms as they are under other switches. They follow the heaviest stack that still has the
   * zoomed frames, or else the heaviest of all.
   * @param {Pick<State, "isUnfolded" | "isCollapsed">} switches
   */
  zoomsUnder(switches) {
    if (!this.isZoomed) return { zoom: [], invertedZoom: [], hasMoved: false };
    const paths = Paths.of(switches), members = this.#inZoom(this.#inZoom(allStacks(), false), true);
    const zoomsOf = (/** @type {number} */ stack) => {
      const zoom = paths.zoomLike(this.paths, stack, this.zoom.length, false);
      const invertedZoom = paths.zoomLike(this.paths, stack, this.invertedZoom.length, true);
      return { zoom, invertedZoom, hasMoved: zoom.at(-1) !== this.zoom.at(-1) || invertedZoom.at(-1) !== this.invertedZoom.at(-1) };
    };
    const byWeight = [...members].sort((a, b) => this.values[b] - this.values[a]);
    if (byWeight.length === 0) return { zoom: [], invertedZoom: [], hasMoved: false };
    return zoomsOf(byWeight.find(stack => !zoomsOf(stack).hasMoved) ?? byWeight[0]);
  }
}

function allStacks() {
  return Int32Array.from({ length: stacks.count }, (_, stack) => stack);
}
