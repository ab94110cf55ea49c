// Who holds some blocks: a tree of the paths from the roots.

import { shortenerOf } from "#heap/bands";
import { liveIn } from "#heap/blocks";
import { numberColumn, shareColumn, textColumn } from "#ui/columns";
import { h } from "#ui/dom";
import { bytes, count, duration } from "#ui/format";
import { aside, name } from "#ui/parts";

/** @import { Blocks } from "#heap/blocks" */
/** @import { Censuses } from "#schema" */
/** @import { Column, Content } from "#ui/table" */

/**
 * @typedef {object} Holder
 * @property {string} key
 * @property {Holder | undefined} parent
 * @property {Holder[]} children
 * @property {string} label
 * @property {string} type
 * @property {number} retained
 * @property {number} spare
 * @property {number} oldestMs
 * @property {string[]} rivals Other ways to the blocks.
 * @property {Blocks[]} blocks The blocks at this holder and beyond it.
 * @property {{bytes: number, blocks: number}} live
 * @property {{bytes: number, guessed: number}} own The bytes that lie just here, and how many of them are guesses.
 */

/**
 * Joins each field that has one thing in it with that thing, so that `.cache`, `.entries` and their
 * type make one row. A joined holder answers to the keys of all its parts.
 * @type {(holder: Holder, holders: Map<string, Holder>) => void}
 */
function joinFields(holder, holders) {
  holder.children = holder.children.map((first) => {
    const fields = [];
    let last = first;
    for (; !last.type && last.children.length === 1; last = last.children[0]) fields.push(last);
    last.label = [...fields, last].reduce(
      (path, { label }) => path + (/[\]}]$/.test(path) && label ? " " : "") + label,
      "",
    );
    last.parent = holder;
    fields.forEach((it) => holders.set(it.key, last));
    joinFields(last, holders);
    return last;
  });
}

/** @type {(data: Censuses, all: Blocks[]) => Map<string, Holder>} The blocks' holders, by key. */
export function findHolders(data, all) {
  /** @type {Map<string, Holder>} */
  const holders = new Map();
  /** @type {(key: string, parent: Holder | undefined, label: string, type?: string) => Holder} */
  const holder = (key, parent, label, type = "") => {
    const known = holders.get(key);
    if (known) return known;
    const [live, own] = [liveIn([]), { bytes: 0, guessed: 0 }];
    const made = {
      key,
      parent,
      children: [],
      label,
      type,
      retained: 0,
      spare: 0,
      oldestMs: 0,
      rivals: [],
      blocks: [],
      live,
      own,
    };
    parent?.children.push(made);
    holders.set(key, made);
    return made;
  };
  /** @type {(parent: Holder, label: string) => Holder} */
  const field = (parent, label) => holder(parent.key + label, parent, label);
  /** @type {(path: number) => Holder} */
  const atPath = (path) => {
    const [key, { parent, labels, block_type }] = [String(path), data.paths[path]];
    if (parent === null || block_type === null) return holder(key, undefined, labels[0]);
    return (
      holders.get(key) ??
      holder(key, labels.reduce(field, atPath(parent)), "", data.types[block_type])
    );
  };
  for (const blocks of all) {
    const { census, row } = blocks;
    const { walk } = census;
    if (!walk) continue;
    const [set, type] = [walk.set[row], walk.block_type[row]];
    const path = data.held[set] ? walk.path[row] : null;
    let end = path === null ? holder(`s${set}`, undefined, data.sets[set]) : atPath(path);
    if (path !== null && walk.beyond[row]) end = field(end, "…");
    if (!end.type) end = holder(`${end.key}t${type}`, end, "", data.types[type]);
    end.own.bytes += census.bytes[row];
    end.own.guessed += walk.certain[row] ? 0 : census.bytes[row];
    for (let /** @type {Holder | undefined} */ step = end; step; step = step.parent) {
      step.blocks.push(blocks);
      step.spare += walk.spare[row];
      step.oldestMs = Math.max(step.oldestMs, walk.oldest_ms[row]);
    }
  }
  for (const { walk } of new Set(all.map((it) => it.census))) {
    for (const [path, bytes] of walk?.retained ?? []) {
      const found = holders.get(String(path));
      if (found) found.retained += bytes;
    }
    for (const [path, other] of walk?.rivals ?? []) holders.get(String(path))?.rivals.push(other);
  }
  holders.forEach((it) => (it.live = liveIn(it.blocks)));
  rootsOf(holders).forEach((root) => joinFields(root, holders));
  return holders;
}

/** @param {Map<string, Holder>} holders */
export const rootsOf = (holders) => [...holders.values()].filter((it) => !it.parent);

/** @param {Holder} holder Says how much of a holder's own blocks is a guess, if any. */
export const doubtOf = ({ own }) =>
  own.guessed > 0 && (own.guessed === own.bytes ? "guess" : `guess for ${bytes(own.guessed)}`);

/** @param {Holder} holder */
function cell(holder) {
  const { parent, label, type, rivals } = holder;
  const doubt = doubtOf(holder);
  const title = ["Nothing proves this way or type.", ...rivals.map((it) => `Or by way of ${it}`)];
  return [
    label &&
      (parent ? h("code", { class: "field" }, label) : name(label, 64, shortenerOf("retainer"))),
    type && (label ? aside(name(type, 48)) : name(type, 48)),
    doubt && h("span", { class: "badge", title: title.join("\n") }, doubt),
  ];
}

/** @type {(title: string, value: (row: Holder) => number, format: typeof bytes, hint: string) => Column<Holder>} */
const optional = (title, value, format, hint) =>
  numberColumn(title, value, (amount) => (amount ? format(amount) : ""), { hint, width: 80 });

/** The columns that are left out if they are empty. */
const OPTIONAL = [
  optional("Retains", (row) => row.retained, bytes, "All that would be freed with it, in any band"),
  optional("Spare", (row) => row.spare, bytes, "Capacity that is held and not in use"),
  optional(
    "Oldest",
    (row) => 1e6 * row.oldestMs,
    duration,
    "The age of the oldest block that was sampled",
  ),
];

/** @type {(holders: Map<string, Holder>, whole: number) => Content<Holder>} */
export const holderTable = (holders, whole) => ({
  columns: [
    shareColumn("Bytes", (row) => row.live.bytes, bytes, whole, {
      hint: "The selected bytes at this place or further on",
    }),
    numberColumn("Blocks", (row) => row.live.blocks, count),
    ...OPTIONAL.filter(({ value }) => [...holders.values()].some(value)),
    textColumn("Path from a root", (row) => row.label, cell),
  ],
  roots: rootsOf(holders),
  sortBy: "Bytes",
  children: (row) => row.children,
  startsOpen: (row) => row.live.bytes >= whole / 20,
  empty: "Nothing of this band was live then.",
});
