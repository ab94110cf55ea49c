// The tree of holders as a flame graph.

import { FLAME_KEYS } from "#heap/bands";
import { doubtOf } from "#heap/holders";
import { Flame } from "#stacks/flame";
import { Tree } from "#stacks/tree";
import { bytes, counted, percent, share } from "#ui/format";
import { theme } from "#ui/theme";
import { indices, sum } from "#util";

/** @import { Holder } from "#heap/holders" */
/** @import { Looks } from "#stacks/flame" */

/** @param {Holder} holder */
const labelOf = (holder) =>
  [holder.label, holder.type].filter(Boolean).join(": ") + (doubtOf(holder) ? " (guess)" : "");

/** @type {(holder: Holder) => Holder} */
const rootOf = (holder) => (holder.parent ? rootOf(holder.parent) : holder);

/** @param {Holder[]} roots */
export function holderFlame(roots) {
  /** @type {(Holder | undefined)[]} The holder of each node. Node 0 stands above the roots. */
  const holders = [undefined];
  const depths = [0];
  /** @type {(holder: Holder, depth: number) => void} */
  const add = (holder, depth) => {
    holders.push(holder);
    depths.push(depth);
    holder.children.forEach((child) => add(child, depth + 1));
  };
  roots.forEach((root) => add(root, 1));
  const whole = sum(roots, (root) => root.live.bytes);
  const weights = Float64Array.from(holders, (it) => it?.live.bytes ?? whole);
  const label = (/** @type {number} */ node) => (holders[node] ? labelOf(holders[node]) : "All");
  /** @type {Looks} */
  const looks = {
    label,
    colour(node) {
      const holder = holders[node];
      const isPlain = !holder || doubtOf(holder);
      return theme().tint(isPlain ? undefined : rootOf(holder).label, label(node));
    },
    describe(node) {
      const holder = holders[node];
      const doubt = holder && doubtOf(holder);
      return {
        title: label(node),
        rows: [
          [
            "Here or further on",
            `${bytes(weights[node])} (${percent(share(weights[node], whole))})`,
          ],
          holder && ["In", counted(holder.live.blocks, "block")],
          holder && holder.retained > 0 && ["Retains", bytes(holder.retained)],
          doubt ? ["Certainty", doubt] : undefined,
        ],
      };
    },
  };
  const tree = new Tree(depths, indices(depths.length), depths.length);
  return { flame: new Flame(tree, looks, FLAME_KEYS), weights, holders };
}
