// The stacks of both profiles, as one tree.

import { load } from "#data";
import { changeAt, realChange } from "#diff/changes";
import { Tree } from "#stacks/tree";
import { maxBy, memo } from "#util";

/** @import { Compared } from "#schema" */

export const loadDiff = memo(async () => {
  const data = await load("diff");
  return { data, tree: new Tree(data.depth, data.centre, data.centres.length) };
});

/**
 * A centre's most changed node, or else its largest.
 * @type {(tree: Tree, measure: Compared, centre: number) => number | undefined}
 */
export function mostChangedNode(tree, { stacks }, centre) {
  const nodes = tree.nodesWhere((it) => it === centre);
  const changed = nodes.filter((node) => realChange(changeAt(stacks, node)) !== 0);
  return (
    maxBy(changed, (node) => Math.abs(stacks.change[node])) ??
    maxBy(nodes, (node) => stacks.old[node])
  );
}
