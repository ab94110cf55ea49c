// Where a function's own time was sampled: by source line, and by what was inlined into it.

import { withoutFolder } from "#stacks/centres";
import { shareColumn, textColumn } from "#ui/columns";
import { h } from "#ui/dom";
import { duration } from "#ui/format";
import { aside, name } from "#ui/parts";
import { cached, groupBy, sum } from "#util";

/** @import { Frame, Lines } from "#schema" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Child } from "#ui/dom" */
/** @import { Content } from "#ui/table" */

/** @typedef {"lines" | "inlined" | "source"} Grouping */
/** @typedef {{frames: Frame[], ns: number}} Spot */
/** @typedef {{frame: Frame, depth: number, ns: number, spots: Spot[]}} LineRow */

const CONTEXT = 3;

/** @type {(costs: Costs, centre: number) => Spot[]} */
function spotsOf(costs, centre) {
  /** @type {Map<number, number>} */
  const spent = new Map();
  costs.forEachSample((node, ns, _, place) => {
    if (place > 0 && costs.tree.centre[node] === centre)
      spent.set(place, (spent.get(place) ?? 0) + ns);
  });
  return Array.from(spent, ([place, ns]) => ({ frames: costs.data.lines.places[place - 1], ns }));
}

/** @type {(spots: Spot[], depth: number, grouping: Grouping) => LineRow[]} */
function rowsAt(spots, depth, grouping) {
  const keyOf = (/** @type {Spot} */ { frames }) =>
    String(grouping === "inlined" ? frames[depth][0] : frames[depth]);
  const groups = groupBy(
    spots.filter((spot) => spot.frames.length > depth),
    keyOf,
  );
  return Array.from(groups.values(), (spots) => ({
    frame: spots[0].frames[depth],
    depth,
    ns: sum(spots, (it) => it.ns),
    spots,
  }));
}

/**
 * The sampled lines and the function's start, with the text around them, in order.
 * @type {(lines: Lines, sampled: LineRow[], start: [number, number] | undefined) => LineRow[]}
 */
function withContext({ text }, sampled, start) {
  const rows = new Map(sampled.map((row) => [String(row.frame.slice(1)), row]));
  for (const [file, middle] of [
    ...sampled.map((row) => row.frame.slice(1)),
    ...(start ? [start] : []),
  ]) {
    for (let line = middle - CONTEXT; line <= middle + CONTEXT; line++) {
      if (text?.[file]?.[line] === undefined || rows.has(String([file, line]))) continue;
      rows.set(String([file, line]), { frame: [0, file, line], depth: 0, ns: 0, spots: [] });
    }
  }
  return [...rows.values()].sort((a, b) => a.frame[1] - b.frame[1] || a.frame[2] - b.frame[2]);
}

/** @type {(lines: Lines, row: LineRow, grouping: Grouping) => Child} */
function cell({ files, functions, text }, { frame: [inFunction, file, line], depth }, grouping) {
  const [path, code] = [files[file].name, text?.[file]?.[line]];
  if (grouping === "inlined") return [name(functions[inFunction]), aside(withoutFolder(path))];
  const title = `${path}:${line}`;
  if (grouping === "source")
    return [h("span", { class: "line-number", title }, String(line)), h("code", {}, code)];
  return [
    h("span", { title }, withoutFolder(title)),
    depth > 0 && aside(name(functions[inFunction], 32)),
    code && h("code", {}, code.trim()),
  ];
}

/** @type {(costs: Costs, centre: number, grouping: Grouping) => Content<LineRow>} */
export function hotLines(costs, centre, grouping) {
  const { lines, centres } = costs.data;
  const [spots, own] = [spotsOf(costs, centre), costs.byCentre("time").own[centre]];
  const rows = rowsAt(spots, grouping === "inlined" ? 1 : 0, grouping);
  const title = { lines: "Line", inlined: "Inlined callee", source: "Source" }[grouping];
  const order = (/** @type {LineRow} */ { frame: [inFunction, file, line] }) =>
    grouping === "inlined"
      ? lines.functions[inFunction]
      : `${lines.files[file].name}:${String(line).padStart(9)}`;
  const columns = [
    shareColumn("Own time", (/** @type {LineRow} */ row) => row.ns, duration, own, {
      hint: "As a share of this function's own time",
    }),
    textColumn(title, order, (row) => cell(lines, row, grouping)),
  ];
  if (grouping === "source") {
    const roots = withContext(lines, rows, centres[centre].source);
    return { columns, roots, empty: "Its source file was not found." };
  }
  const noLines = "No lines are known. They need debug info (-g), and the binary that ran.";
  return {
    columns,
    roots: rows,
    sortBy: "Own time",
    children: cached((row) => rowsAt(row.spots, row.depth + 1, grouping)),
    startsOpen: (row) => row.ns > own / 4,
    empty:
      own === 0
        ? "No sample fell in its own code."
        : spots.length === 0
          ? noLines
          : "No sample fell in inlined code.",
  };
}
