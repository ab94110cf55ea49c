// What a search of the cost centres has found.

import { counted, percent, share } from "#ui/format";
import { greatest, indices } from "#util";

/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */

/**
 * Counts the matches that ran, also those with nothing in this measure, and gives their share of it.
 * @type {(costs: Costs, measure: Measure, found: Uint8Array) => string}
 */
export function foundText(costs, measure, found) {
  const ran = indices(found.length).filter(
    (centre) =>
      found[centre] && costs.measures().some((it) => costs.byCentre(it).total[centre] > 0),
  );
  const totals = ran.map((centre) => costs.byCentre(measure).total[centre]);
  const inTree = costs.tree.sumThrough(costs.byNode(measure).total, found);
  // Only the tree knows where several functions overlap, and it may lack some of their stacks.
  const isPartial = costs.data.summed > 0 || ran.some((it) => costs.timesOnStack().has(it));
  const bound = isPartial && ran.length > 1 ? "≥ " : "";
  const part = share(Math.max(inTree, greatest(totals)), costs.whole(measure));
  return `${counted(ran.length, "function")}, ${bound}${percent(part)} of ${measure}`;
}

/**
 * The matching stacks, heaviest first, by the first measure in which there are any.
 * @type {(costs: Costs, preferred: Measure, found: Uint8Array) => {measure: Measure, nodes: number[]}}
 */
export function foundStacks(costs, preferred, found) {
  const all = costs.tree.nodesWhere((centre) => found[centre]);
  for (const measure of [preferred, ...costs.measures()]) {
    const { total } = costs.byNode(measure);
    const nodes = all.filter((node) => total[node] > 0).sort((a, b) => total[b] - total[a]);
    if (nodes.length > 0) return { measure, nodes };
  }
  return { measure: preferred, nodes: [] };
}
