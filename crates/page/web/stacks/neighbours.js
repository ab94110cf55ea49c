// The callers or the callees of a function, with the calls that the recursion rule cuts.

import { centreCell, entriesText } from "#stacks/centres";
import { FORMATS, INHERITED_TITLES } from "#stacks/measures";
import { shareColumn, textColumn } from "#ui/columns";
import { count } from "#ui/format";
import { aside } from "#ui/parts";

/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Column, Content } from "#ui/table" */

/** @typedef {{centre: number, calls: number, recursive: number, amount: number}} Neighbour */

const NAME_ROOM = 30;

/** @type {(costs: Costs, measure: Measure, subject: number, wantsCallers: boolean) => Neighbour[]} */
function find(costs, measure, subject, wantsCallers) {
  const { tree } = costs;
  /** @type {Map<number, Neighbour>} */
  const found = new Map();
  const rowOf = (/** @type {number} */ centre) => {
    const row = found.get(centre) ?? { centre, calls: 0, recursive: 0, amount: 0 };
    found.set(centre, row);
    return row;
  };
  costs.forEachEdge((caller, callee, calls, recursive) => {
    if ((wantsCallers ? callee : caller) !== subject) return;
    const row = rowOf(wantsCallers ? caller : callee);
    row.calls += calls;
    row.recursive += recursive;
  });
  const [{ total }, outermost] = [costs.byNode(measure), tree.outermost()];
  for (const node of tree
    .nodesWhere((centre) => centre === subject)
    .filter((it) => outermost[it])) {
    for (const callee of wantsCallers ? [node] : tree.children(node)) {
      const other = wantsCallers ? tree.parent[node] : callee;
      if (callee > 0 && total[callee] > 0) rowOf(tree.centre[other]).amount += total[callee];
    }
  }
  return [...found.values()].sort((a, b) => b.calls - a.calls);
}

/** @type {(costs: Costs, measure: Measure, subject: number, wantsCallers: boolean) => Content<Neighbour>} */
export function neighbours(costs, measure, subject, wantsCallers) {
  const { centres } = costs.data;
  /** @type {Column<Neighbour>[]} */
  const calls = [
    {
      title: "Calls",
      width: 92,
      value: (row) => row.calls,
      cell: (row) => entriesText(centres[wantsCallers ? subject : row.centre], row.calls),
    },
  ];
  /** @param {Neighbour} row */
  const cell = ({ centre, recursive }) =>
    recursive > 0
      ? [
          centreCell(costs.data, { ...centres[centre], kind: "built-in" }, NAME_ROOM),
          aside(`${count(recursive)} recursive`),
        ]
      : centreCell(costs.data, centres[centre], NAME_ROOM);
  return {
    columns: [
      shareColumn(
        INHERITED_TITLES[measure],
        (row) => row.amount,
        FORMATS[measure],
        costs.whole(measure),
        {
          hint: "Spent in these calls. That of a recursive call is in the outer one's.",
        },
      ),
      ...(costs.buckets ? [] : calls),
      textColumn(wantsCallers ? "Caller" : "Callee", (row) => centres[row.centre].label, cell),
    ],
    roots: find(costs, measure, subject, wantsCallers),
    sortBy: INHERITED_TITLES[measure],
  };
}
