// The source lines at which a function's own time was sampled.

import { withoutFolder } from "#stacks/centres";
import { shareColumn, textColumn, textWidth } from "#ui/columns";
import { h } from "#ui/dom";
import { counted, duration } from "#ui/format";
import { greatest, maxBy } from "#util";

/** @import { Lines, SourceLine } from "#schema" */
/** @import { Costs } from "#stacks/costs" */
/** @import { Child } from "#ui/dom" */
/** @import { Content } from "#ui/table" */

/** @typedef {"lines" | "source"} Grouping */
/** @typedef {{place: SourceLine, ns: number, gap?: string}} LineRow A `gap` tells what is left out. */

const CONTEXT = 3;

/** @type {(costs: Costs, centre: number) => LineRow[]} */
function sampledLines(costs, centre) {
  /** @type {Map<number, number>} */
  const spent = new Map();
  costs.forEachSample((node, ns, _, place) => {
    if (place > 0 && costs.tree.centre[node] === centre)
      spent.set(place, (spent.get(place) ?? 0) + ns);
  });
  return Array.from(spent, ([place, ns]) => ({ place: costs.data.lines.places[place - 1], ns }));
}

/**
 * The sampled lines and the function's start, with the text around them, in order.
 * @type {(lines: Lines, sampled: LineRow[], start: SourceLine | undefined) => LineRow[]}
 */
function withContext({ text }, sampled, start) {
  const rows = new Map(sampled.map((row) => [String(row.place), row]));
  for (const [file, middle] of [...sampled.map((row) => row.place), ...(start ? [start] : [])]) {
    for (let line = middle - CONTEXT; line <= middle + CONTEXT; line++) {
      if (text?.[file]?.[line] === undefined || rows.has(String([file, line]))) continue;
      rows.set(String([file, line]), { place: [file, line], ns: 0 });
    }
  }
  return [...rows.values()].sort((a, b) => a.place[0] - b.place[0] || a.place[1] - b.place[1]);
}

/** @type {(lines: Lines, rows: LineRow[]) => LineRow[]} Marks where lines are not neighbours. */
const withGaps = ({ files }, rows) =>
  rows.flatMap((row, at) => {
    const [[file, line], [lastFile, lastLine]] = [row.place, (rows[at - 1] ?? row).place];
    if (file === lastFile && line <= lastLine + 1) return [row];
    const gap = file === lastFile ? counted(line - lastLine - 1, "line") : files[file].name;
    return [{ place: [file, line - 1], ns: 0, gap }, row];
  });

/**
 * The line that source opens on: the hottest, or else the function's first.
 * @type {(rows: LineRow[], start: SourceLine | undefined) => LineRow | undefined}
 */
export const startingLine = (rows, start) =>
  maxBy(rows, (row) => row.ns + Number(String(row.place) === String(start)));

/** @type {(lines: Lines, row: LineRow, grouping: Grouping) => number} */
function lettersOf({ files, text }, { place: [file, line] }, grouping) {
  const code = (text?.[file]?.[line] ?? "").replaceAll("\t", "    ");
  const shown = grouping === "source" ? code : withoutFolder(files[file].name) + code.trim();
  return shown.length;
}

/** @type {(lines: Lines, row: LineRow, grouping: Grouping) => Child} */
function cell({ files, text }, { place: [file, line], gap }, grouping) {
  if (gap) return [h("span", { class: "line-number" }, "⋯"), h("span", { class: "faint" }, gap)];
  const [title, code] = [`${files[file].name}:${line}`, text?.[file]?.[line]];
  if (grouping === "source")
    return [h("span", { class: "line-number", title }, String(line)), h("code", {}, code)];
  return [h("span", { title }, withoutFolder(title)), code && h("code", {}, code.trim())];
}

/** @type {(costs: Costs, centre: number, grouping: Grouping) => Content<LineRow>} */
export function hotLines(costs, centre, grouping) {
  const { lines, centres } = costs.data;
  const [rows, own] = [sampledLines(costs, centre), costs.byCentre("time").own[centre]];
  const order = (/** @type {LineRow} */ { place: [file, line] }) =>
    `${lines.files[file].name}:${String(line).padStart(9)}`;
  const columns = [
    shareColumn("Own time", (/** @type {LineRow} */ row) => row.ns, duration, own, {
      hint: "As a share of this function's own time",
    }),
    textColumn(grouping === "source" ? "Source" : "Line", order, (row) =>
      cell(lines, row, grouping),
    ),
  ];
  const roots =
    grouping === "source"
      ? withGaps(lines, withContext(lines, rows, centres[centre].source))
      : rows;
  const shape = {
    columns,
    roots,
    textWidth: textWidth(greatest(roots.map((row) => lettersOf(lines, row, grouping)))),
  };
  if (grouping === "source") return { ...shape, empty: "Its source file was not found." };
  const noLines = "No lines are known. They need debug info (-g).";
  const empty = own === 0 ? "No sample fell in its own code." : noLines;
  return { ...shape, sortBy: "Own time", empty };
}
