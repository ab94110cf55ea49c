// A tree of stacks. Nodes are numbered in preorder, so a subtree is a run of numbers.

import { memo } from "#util";

export class Tree {
  /**
   * @param {number[]} depth
   * @param {number[]} centre
   * @param {number} centres The number of centres.
   */
  constructor(depth, centre, centres) {
    this.depth = depth;
    this.centre = centre;
    this.centres = centres;
    this.size = depth.length;
    /** Each node's parent. The root is its own. */
    this.parent = new Uint32Array(this.size);
    /** The first node after each one's subtree. */
    this.end = new Uint32Array(this.size).fill(this.size);
    const open = [0];
    for (let node = 1; node < this.size; node++) {
      while (open.length > depth[node]) this.end[open.pop() ?? 0] = node;
      this.parent[node] = open[open.length - 1];
      open.push(node);
    }
  }

  /**
   * Whether each node is the outermost of its centre. Instances of a generic function can nest, and
   * only the outer one counts towards its total.
   */
  outermost = memo(() => {
    const [flags, coveredUntil] = [new Uint8Array(this.size), new Uint32Array(this.centres)];
    for (let node = 0; node < this.size; node++) {
      if (node < coveredUntil[this.centre[node]]) continue;
      flags[node] = 1;
      coveredUntil[this.centre[node]] = this.end[node];
    }
    return flags;
  });

  /** @param {number} node */
  children(node) {
    const children = [];
    for (let child = node + 1; child < this.end[node]; child = this.end[child])
      children.push(child);
    return children;
  }

  /** @param {number} node The end of the path, which starts at the root. */
  path(node) {
    const path = [node];
    for (let at = node; at > 0; at = this.parent[at]) path.push(this.parent[at]);
    return path.reverse();
  }

  /** @param {(centre: number) => unknown} isWanted */
  nodesWhere(isWanted) {
    const nodes = [];
    for (let node = 0; node < this.size; node++) if (isWanted(this.centre[node])) nodes.push(node);
    return nodes;
  }

  /** @param {Float64Array} own Gives each node's sum with its subtree. */
  inherited(own) {
    const total = own.slice();
    for (let node = this.size - 1; node > 0; node--) total[this.parent[node]] += total[node];
    return total;
  }

  /**
   * What a search leaves of a top-down table: the paths to its matches, and all that lies under them.
   * @param {ArrayLike<number>} found For each centre, whether it matches.
   */
  searched(found) {
    const below = this.inherited(Float64Array.from(this.centre, (centre) => found[centre]));
    const isUnder = (/** @type {number} */ node) =>
      this.path(node).some((it) => found[this.centre[it]]);
    return {
      matches: below[0],
      keeps: (/** @type {number} */ node) => below[node] > 0 || isUnder(node),
      leadsOn: (/** @type {number} */ node) => !isUnder(node),
    };
  }

  /** @type {(amounts: Amounts) => Amounts} */
  byCentre({ own, total }) {
    const sums = { own: new Float64Array(this.centres), total: new Float64Array(this.centres) };
    const outermost = this.outermost();
    for (let node = 0; node < this.size; node++) {
      sums.own[this.centre[node]] += own[node];
      if (outermost[node]) sums.total[this.centre[node]] += total[node];
    }
    return sums;
  }

  /**
   * What the stacks that pass through any of these centres come to.
   * @type {(total: Float64Array, centres: ArrayLike<unknown>) => number}
   */
  sumThrough(total, centres) {
    let sum = 0;
    for (
      let node = 0;
      node < this.size;
      node = centres[this.centre[node]] ? this.end[node] : node + 1
    ) {
      if (centres[this.centre[node]]) sum += total[node];
    }
    return sum;
  }
}

/** @typedef {{own: Float64Array, total: Float64Array}} Amounts Amounts without and with callees. */
