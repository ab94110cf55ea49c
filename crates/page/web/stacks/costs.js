// The costs of the chosen threads in the chosen range of time.

import { load } from "#data";
import { MEASURES, needsWaits } from "#stacks/measures";
import { Tree } from "#stacks/tree";
import { cached, greatest, memo } from "#util";

/** @import { Lane, Range, Samples, Stacks } from "#schema" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Amounts } from "#stacks/tree" */

/** @typedef {(node: number, ns: number, bucket: number, place: number) => void} SampleVisitor */

export class Costs {
  /**
   * @param {Stacks} data
   * @param {Tree} tree
   * @param {Lane[]} lanes
   * @param {Range} [buckets] Only time is kept by bucket.
   */
  constructor(data, tree, lanes, buckets) {
    this.data = data;
    this.tree = tree;
    this.lanes = lanes;
    this.buckets = buckets;
  }

  byNode = cached((/** @type {Measure} */ measure) => {
    const own = new Float64Array(this.tree.size);
    if (measure === "time") {
      this.forEachSample((node, ns) => (own[node] += ns));
    } else if (needsWaits(measure)) {
      if (this.data.has_waits && !this.buckets) this.#addWaits(own, measure);
    } else if (!this.buckets) {
      for (const { counts } of this.lanes) {
        const amounts = counts[measure];
        for (let row = 0, node = 0; row < amounts.length; row++)
          own[(node += counts.node[row])] += amounts[row];
      }
    }
    return { own, total: this.tree.inherited(own) };
  });

  /**
   * @param {Float64Array} own
   * @param {"wait" | "wall"} measure
   */
  #addWaits(own, measure) {
    if (measure === "wall") own.set(this.byNode("time").own);
    for (const { waits } of this.lanes) {
      const amounts = measure === "wall" ? waits.unsampled_us : waits.wait_us;
      for (let row = 0, node = 0; row < amounts.length; row++)
        own[(node += waits.node[row])] += 1000 * amounts[row];
    }
  }

  /** @type {(measure: Measure) => Amounts} */
  byCentre = cached((measure) => {
    const { own, total } = this.#sumByCentre(measure);
    const stated = this.#stated(measure);
    if (!stated) return { own, total };
    return { own: own.map((_, centre) => stated(this.data.stated?.own[centre])), total };
  });

  /**
   * The figures of GHC's summary and totals, which are more exact than sums of its rounded rows.
   * @param {Measure} measure
   */
  #stated(measure) {
    const column = ["time", "bytes"].indexOf(measure);
    if (!this.data.stated || column < 0) return undefined;
    const unit = measure === "time" ? this.data.tick_ns : 1;
    return (/** @type {number[] | undefined} */ amounts) => (amounts?.[column] ?? 0) * unit;
  }

  /** @type {(measure: Measure) => Amounts} */
  #sumByCentre(measure) {
    const amounts = this.tree.byCentre(this.byNode(measure));
    if (this.data.summed > 0 && !this.buckets) this.#addHidden(amounts, measure);
    if (measure === "time" || (measure === "wall" && this.whole(measure) > 0)) {
      this.timesOnStack().forEach((ns, centre) => (amounts.total[centre] = ns));
    }
    return amounts;
  }

  /** @type {(amounts: Amounts, measure: Measure) => void} Shares out the summed stacks. */
  #addHidden({ own, total }, measure) {
    const [column, unit] = [MEASURES.indexOf(measure), measure === "time" ? this.data.tick_ns : 1];
    const standIn = this.tree.centres - 1;
    own[standIn] = total[standIn] = 0;
    for (const [centre, hiddenOwn, hiddenTotal] of this.lanes.flatMap((lane) => lane.hidden)) {
      own[centre] += hiddenOwn[column] * unit;
      total[centre] += hiddenTotal[column] * unit;
    }
  }

  /** The times of a trace's centres in mutual recursion, of which the tree has only a part. */
  timesOnStack = memo(() => {
    /** @type {Map<number, number>} */
    const times = new Map();
    for (const { on_stack } of this.lanes)
      this.#visit(on_stack, (centre, ns) => times.set(centre, (times.get(centre) ?? 0) + ns));
    return times;
  });

  /** The measures whose total is not 0. */
  measures = memo(() => MEASURES.filter((measure) => this.whole(measure) > 0));

  /**
   * The measures to list beside the chosen one. Waits come only when chosen, since a stack that has
   * only waited would be a row of zeros.
   * @param {Measure} chosen
   */
  listed(chosen) {
    return this.measures().filter((it) => it === chosen || !needsWaits(it));
  }

  /** @param {Measure} measure */
  whole(measure) {
    return this.#stated(measure)?.(this.data.stated?.whole) ?? this.byNode(measure).total[0];
  }

  /** @param {SampleVisitor} visit */
  forEachSample(visit) {
    for (const { samples } of this.lanes) this.#visit(samples, visit);
  }

  /** @type {(samples: Samples, visit: SampleVisitor) => void} */
  #visit(samples, visit) {
    const [first, end] = this.buckets ?? [0, Infinity];
    for (let row = 0, node = 0; row < samples.ticks.length; row++) {
      node += samples.node[row];
      const bucket = samples.bucket[row];
      if (bucket >= first && bucket < end)
        visit(node, samples.ticks[row] * this.data.tick_ns, bucket, samples.place[row]);
    }
  }

  /** @param {(caller: number, callee: number, calls: number, recursive: number) => void} visit */
  forEachEdge(visit) {
    for (const { edges } of this.buckets ? [] : this.lanes) {
      for (let row = 0, caller = 0; row < edges.calls.length; row++) {
        visit(
          (caller += edges.caller[row]),
          edges.callee[row],
          edges.calls[row],
          edges.recursive[row],
        );
      }
    }
  }

  /** @param {string} label Gives the largest stack of the function with this name. */
  nodeNamed(label, preferred = MEASURES[0]) {
    return this.largestNode(
      this.data.centres.findIndex((it) => it.label === label),
      preferred,
    );
  }

  /** @param {number} centre Gives its largest stack, by the first measure that it has. */
  largestNode(centre, preferred = MEASURES[0]) {
    const nodes = this.tree.nodesWhere((it) => it === centre);
    for (const measure of [preferred, ...this.measures()]) {
      const { total } = this.byNode(measure);
      const most = greatest(nodes.map((node) => total[node]));
      if (most > 0) return nodes.find((node) => total[node] === most);
    }
    return nodes.at(0);
  }
}

const costsIn = cached(async (/** @type {"stacks" | "own-stacks"} */ section) => {
  const data = await load(section);
  return new Costs(data, new Tree(data.depth, data.centre, data.centres.length), data.lanes);
});

/** The costs of the whole run. */
export const loadCosts = () => costsIn("stacks");
export const loadOwnCosts = () => costsIn("own-stacks");
