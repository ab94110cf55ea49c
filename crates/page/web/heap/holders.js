// Who holds some blocks: a tree of the paths from the roots.

import { shortenerOf } from "#heap/bands";
import { liveIn } from "#heap/blocks";
import { numberColumn, shareColumn, textColumn } from "#ui/columns";
import { h } from "#ui/dom";
import { bytes, count } from "#ui/format";
import { aside, name } from "#ui/parts";

/** @import { Blocks } from "#heap/blocks" */
/** @import { Censuses } from "#schema" */
/** @import { Content } from "#ui/table" */

/**
 * @typedef {object} Holder
 * @property {string} key
 * @property {Holder | undefined} parent
 * @property {Holder[]} children
 * @property {string} label
 * @property {string} type
 * @property {boolean} isGuess
 * @property {number} retained
 * @property {Blocks[]} blocks The blocks at this holder and beyond it.
 * @property {{bytes: number, blocks: number}} live
 */

/** @type {(data: Censuses, all: Blocks[]) => Map<string, Holder>} The blocks' holders, by key. */
export function findHolders(data, all) {
  /** @type {Map<string, Holder>} */
  const holders = new Map();
  /** @type {(key: string, parent: Holder | undefined, label: string, type?: string, isGuess?: boolean) => Holder} */
  const holder = (key, parent, label, type = "", isGuess = false) => {
    const known = holders.get(key);
    if (known) return known;
    const made = {
      key,
      parent,
      children: [],
      label,
      type,
      isGuess,
      retained: 0,
      blocks: [],
      live: liveIn([]),
    };
    parent?.children.push(made);
    holders.set(key, made);
    return made;
  };
  /** @type {(path: number) => Holder} */
  const atPath = (path) => {
    const { parent, label, block_type, guessed } = data.paths[path];
    const type = block_type === null ? "" : data.types[block_type];
    return (
      holders.get(String(path)) ??
      holder(String(path), parent === null ? undefined : atPath(parent), label, type, guessed)
    );
  };
  for (const blocks of all) {
    const {
      census: { walk },
      row,
    } = blocks;
    if (!walk) continue;
    const [path, set, type] = [walk.path[row], walk.set[row], walk.block_type[row]];
    const end = path === null ? holder(`s${set}`, undefined, data.sets[set]) : atPath(path);
    const isFurther = path === null || walk.beyond[row];
    /** @type {Holder | undefined} */
    let step = isFurther
      ? holder(`${end.key}t${type}`, end, path === null ? "" : "…", data.types[type])
      : end;
    for (; step; step = step.parent) step.blocks.push(blocks);
  }
  for (const census of new Set(all.map((it) => it.census))) {
    for (const [path, bytes] of census.walk?.retained ?? []) {
      const found = holders.get(String(path));
      if (found) found.retained += bytes;
    }
  }
  holders.forEach((it) => (it.live = liveIn(it.blocks)));
  return holders;
}

/** @param {Holder} holder */
const cell = ({ parent, label, type, isGuess }) => [
  label &&
    (parent ? h("code", { class: "field" }, label) : name(label, 64, shortenerOf("retainer"))),
  type && (label ? aside(name(type, 48)) : name(type, 48)),
  isGuess &&
    h(
      "span",
      { class: "badge", title: "Scanning found this pointer, so it may be stale" },
      "guess",
    ),
];

/** @type {(holders: Map<string, Holder>, whole: number) => Content<Holder>} */
export const holderTable = (holders, whole) => ({
  columns: [
    shareColumn("Bytes", (row) => row.live.bytes, bytes, whole, {
      hint: "The selected bytes at this place or further on",
    }),
    numberColumn("Blocks", (row) => row.live.blocks, count),
    numberColumn(
      "Retains",
      (row) => row.retained,
      (amount) => (amount ? bytes(amount) : ""),
      {
        hint: "All that would be freed with it, in any band",
      },
    ),
    textColumn("Path from a root", (row) => row.label, cell),
  ],
  roots: [...holders.values()].filter((it) => !it.parent),
  sortBy: "Bytes",
  children: (row) => row.children,
  startsOpen: (row) => row.live.bytes >= whole / 20,
  empty: "Nothing of this band was live then.",
});
