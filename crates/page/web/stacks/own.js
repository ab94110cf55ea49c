// Costs in the user's own terms: all other code is charged to its nearest own caller.

/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */

/**
 * The amounts of each node and of each centre. Without own code, they are as recorded.
 * @type {(costs: Costs, measure: Measure) => {byNode: Float64Array, byCentre: Float64Array}}
 */
export function charged(costs, measure) {
  const { tree, data } = costs;
  const [byNode, byCentre] = [costs.byNode(measure), costs.byCentre(measure)].map((it) =>
    it.own.slice(),
  );
  if (!data.has_own_code) return { byNode, byCentre };
  const owners = new Uint32Array(tree.size);
  for (let node = 1; node < tree.size; node++) {
    const { own, kind } = data.centres[tree.centre[node]];
    const owner = (owners[node] = own ? node : owners[tree.parent[node]]);
    if (own || owner === 0 || kind === "built-in") continue;
    // A callee's entries are not its caller's.
    const amount = measure === "entries" ? 0 : byNode[node];
    byCentre[tree.centre[node]] -= byNode[node];
    byCentre[tree.centre[owner]] += amount;
    byNode[owner] += amount;
    byNode[node] = 0;
  }
  return { byNode, byCentre };
}
