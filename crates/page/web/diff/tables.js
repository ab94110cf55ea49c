// The changes as rows: of functions, of stacks, and of holders.

import { changeAt, coloured, MEASURES, ratioText, realChange } from "#diff/changes";
import { shortenerOf } from "#heap/bands";
import { numberColumn, textColumn } from "#ui/columns";
import { bytes, signed } from "#ui/format";
import { aside, name } from "#ui/parts";
import { cached, indices } from "#util";

/** @import { Format } from "#diff/changes" */
/** @import { Compared, Diff, Pairs } from "#schema" */
/** @import { Tree } from "#stacks/tree" */
/** @import { Column, Content } from "#ui/table" */

/** @typedef {((text: string) => boolean) | undefined} Filter */

/** @type {(title: string, pairs: Pairs, format: Format, hint: string) => Column<number>} */
const changeColumn = (title, pairs, format, hint) => ({
  title,
  hint,
  width: 120,
  value: (at) => Math.abs(realChange(changeAt(pairs, at))),
  cell: (at) =>
    pairs.change[at] !== 0 && coloured(changeAt(pairs, at), signed(pairs.change[at], format)),
});

/** @type {(pairs: Pairs, format: Format) => Column<number>[]} */
const columns = (pairs, format) => [
  numberColumn("Old", (at) => changeAt(pairs, at).old, format, { width: 110 }),
  numberColumn("New", (at) => changeAt(pairs, at).now, format, { width: 110 }),
  changeColumn("Change", pairs, format, "Sorts by size, in either direction, with noise last"),
  {
    title: "Ratio",
    width: 80,
    value: (at) => realChange(changeAt(pairs, at)) / pairs.old[at] || 0,
    cell: (at) =>
      coloured(changeAt(pairs, at), pairs.is_noise[at] ? "noise" : ratioText(changeAt(pairs, at))),
  },
];

/** @type {(data: Diff, centreOf: (row: number) => number) => Column<number>} */
const centreColumn = ({ centres }, centreOf) =>
  textColumn(
    "Cost centre",
    (row) => centres[centreOf(row)][0],
    (row) => [name(centres[centreOf(row)][0]), aside(centres[centreOf(row)][1])],
  );

/** @type {(pairs: Pairs, at: number) => boolean} */
const hasAny = ({ old, change }, at) => old[at] > 0 || change[at] > 0;

/**
 * Sorts rows by change, even the noise that the table's sorting leaves alone.
 * @type {(rows: number[], pairs: Pairs) => number[]}
 */
const largestFirst = (rows, { change }) =>
  rows.sort((a, b) => Math.abs(change[b]) - Math.abs(change[a]));

/** @type {(data: Diff, measure: Compared, filter: Filter) => Content<number>} */
export function functionTable(data, { name, own, total }, filter) {
  const { format } = MEASURES[name];
  const isShown = (/** @type {number} */ at) =>
    hasAny(total, at) && (filter?.(data.centres[at][0]) ?? true);
  return {
    columns: [
      ...columns(own, format),
      changeColumn("With callees", total, format, "The change in it and in all that it calls"),
      centreColumn(data, (centre) => centre),
    ],
    roots: largestFirst(indices(data.centres.length).filter(isShown), own),
    sortBy: "Change",
    empty: "No function matches.",
  };
}

/** @type {(data: Diff, tree: Tree, measure: Compared, found: Uint8Array | undefined) => Content<number>} */
export function stackTable(data, tree, { name, stacks }, found) {
  const search = found && tree.searched(found);
  const size = (/** @type {number} */ node) => Math.abs(realChange(changeAt(stacks, node)));
  const largest = indices(tree.size).reduce((most, node) => Math.max(most, size(node)), 0);
  // A caller whose callees' changes cancel out must still open.
  const leads = tree.inherited(
    Float64Array.from(tree.centre, (_, node) => Number(size(node) > largest / 4)),
  );
  return {
    columns: [
      ...columns(stacks, MEASURES[name].format),
      centreColumn(data, (node) => tree.centre[node]),
    ],
    roots: search?.matches === 0 ? [] : [0],
    sortBy: "Change",
    children: cached((node) =>
      largestFirst(
        tree
          .children(node)
          .filter((child) => hasAny(stacks, child) && (search?.keeps(child) ?? true)),
        stacks,
      ),
    ),
    startsOpen: (node) =>
      search
        ? search.leadsOn(node) && (search.matches < 200 || leads[node] > 0)
        : leads[node] > 0 || stacks.old[node] >= stacks.old[0] / 2,
    empty: "No function matches.",
  };
}

/** @type {(data: Diff, filter: Filter) => Content<number>} */
export const holderTable = ({ holders, held }, filter) => ({
  columns: [
    ...columns(held, bytes),
    textColumn(
      "Retainer set",
      (at) => holders[at],
      (at) => name(holders[at], 100, shortenerOf("retainer")),
    ),
  ],
  roots: indices(holders.length).filter((at) => filter?.(holders[at]) ?? true),
  sortBy: "Change",
  empty: "No holder matches.",
});
