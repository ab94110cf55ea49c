// The stacks as rows: from MAIN down, and from each function up through its callers.

import { centreCell, entriesText } from "#stacks/centres";
import { FORMATS, INHERITED_TITLES, TITLES } from "#stacks/measures";
import { shareColumn, textColumn } from "#ui/columns";
import { count } from "#ui/format";
import { cached, groupBy, indices, sum } from "#util";

/** @import { Costs } from "#stacks/costs" */
/** @import { Measure } from "#stacks/measures" */
/** @import { Column, Content } from "#ui/table" */

/**
 * @typedef {object} Caller A function, reached by going up from some stacks.
 * @property {number} centre
 * @property {[start: number, reached: number][]} [ways] Missing in a top row, which is all its stacks.
 */

/**
 * @template Row
 * @param {Costs} costs
 * @param {Measure} chosen
 * @param {(row: Row) => number} centreOf
 * @param {(row: Row, measure: Measure, part: "own" | "total") => number} amount
 * @returns {Column<Row>[]}
 */
function columns(costs, chosen, centreOf, amount) {
  const centre = (/** @type {Row} */ row) => costs.data.centres[centreOf(row)];
  const measures = costs
    .measures()
    .filter((it) => it === "time" || it === "bytes" || it === chosen);
  const shares = measures
    .filter((it) => it !== "entries")
    .flatMap((measure) => {
      const [title, format, whole] = [TITLES[measure], FORMATS[measure], costs.whole(measure)];
      return [
        shareColumn(
          title,
          (/** @type {Row} */ row) => amount(row, measure, "total"),
          format,
          whole,
          { hint: "With its callees" },
        ),
        shareColumn(
          `Own ${measure}`,
          (/** @type {Row} */ row) => amount(row, measure, "own"),
          format,
          whole,
          { hint: "Without its callees" },
        ),
      ];
    });
  /** @type {Column<Row>} */
  const entries = {
    title: TITLES.entries,
    width: 104,
    value: (row) => amount(row, "entries", "own"),
    cell: (row) => entriesText(centre(row), amount(row, "entries", "own")),
  };
  const calls = shareColumn(
    INHERITED_TITLES.entries,
    (/** @type {Row} */ row) => amount(row, "entries", "total"),
    count,
    costs.whole("entries"),
    { hint: "Its own entries, and those of all that it calls" },
  );
  return [
    ...shares,
    ...(chosen === "entries" ? [calls] : []),
    ...(costs.measures().includes("entries") ? [entries] : []),
    textColumn(
      "Cost centre",
      (/** @type {Row} */ row) => centre(row).label,
      (row) => centreCell(costs.data, centre(row)),
    ),
  ];
}

/** @type {(costs: Costs, measure: Measure, found: Uint8Array | undefined) => Content<number>} */
export function topDown(costs, measure, found) {
  const { tree } = costs;
  const totals = costs.listed(measure).map((it) => costs.byNode(it).total);
  const { total } = costs.byNode(measure);
  const search = found && tree.searched(found);
  const children = cached((/** @type {number} */ node) =>
    tree
      .children(node)
      .filter((it) => totals.some((amounts) => amounts[it] > 0) && (search?.keeps(it) ?? true)),
  );
  /** @param {number} node */
  const startsOpen = (node) =>
    search
      ? search.leadsOn(node) && (total[node] >= total[0] / 100 || search.matches < 200)
      : total[node] >= total[0] / 5;
  return {
    columns: columns(
      costs,
      measure,
      (node) => tree.centre[node],
      (node, it, part) => costs.byNode(it)[part][node],
    ),
    roots: search?.matches === 0 ? [] : [0],
    sortBy: INHERITED_TITLES[measure],
    children,
    startsOpen,
    empty: "No function matches.",
  };
}

/** @type {(costs: Costs, measure: Measure, found: Uint8Array | undefined) => Content<Caller>} */
export function bottomUp(costs, measure, found) {
  const { tree } = costs;
  const measures = costs.listed(measure);
  const children = cached((/** @type {Caller} */ { centre, ways }) => {
    const ran = (/** @type {number} */ node) =>
      measures.some((it) => costs.byNode(it).total[node] > 0);
    const all =
      ways ??
      tree
        .nodesWhere((it) => it === centre)
        .filter(ran)
        .map((node) => [node, node]);
    /** @type {[number, number][]} */
    const higher = all
      .filter(([, reached]) => reached > 0)
      .map(([start, reached]) => [start, tree.parent[reached]]);
    return Array.from(
      groupBy(higher, ([, reached]) => tree.centre[reached]),
      ([centre, ways]) => ({ centre, ways }),
    );
  });
  /** @type {(row: Caller, measure: Measure, part: "own" | "total") => number} */
  const amount = ({ centre, ways }, measure, part) => {
    if (!ways) return costs.byCentre(measure)[part][centre];
    const [amounts, outermost] = [costs.byNode(measure)[part], tree.outermost()];
    return sum(ways, ([start]) => (part === "own" || outermost[start] ? amounts[start] : 0));
  };
  const centres = indices(tree.centres).filter(
    (centre) =>
      (!found || found[centre]) && measures.some((it) => costs.byCentre(it).total[centre] > 0),
  );
  return {
    columns: columns(costs, measure, (row) => row.centre, amount),
    roots: centres.map((centre) => ({ centre })),
    sortBy: measure === "entries" ? TITLES.entries : `Own ${measure}`,
    children,
    hasChildren: (row) => row.centre !== tree.centre[0],
    empty: "No function matches.",
  };
}
