// The simulated runs, and where their processors' time went.

import { numberColumn, textColumn } from "#ui/columns";
import { h } from "#ui/dom";
import { counted, percent, seconds, share } from "#ui/format";
import { COLOURS } from "#ui/theme";
import { maxBy } from "#util";

/** @import { Run, Share } from "#schema" */
/** @import { Content } from "#ui/table" */

/** @type {[Share, label: string, colour: string][]} */
export const SHARES = [
  ["working_s", "working", COLOURS.blue],
  ["locks_s", "locks", COLOURS.red],
  ["communication_s", "communication", COLOURS.pink],
  ["overhead_s", "overhead", COLOURS.yellow],
  ["idle_s", "idle", "var(--line)"],
];

/** @param {Run} run */
export const times = (run) => `${run.is_upper_bound ? "≤ " : ""}${run.speedup.toFixed(2)}×`;

/** @param {Run} run */
export const processorsOf = ({ procs }) =>
  procs === 0 ? "unlimited processors" : counted(procs, "processor");

/** @param {Run[]} runs */
export const widestRun = (runs) => maxBy(runs, (run) => run.procs_used) ?? runs[0];

/** @param {Run} run */
function sharesBar(run) {
  const parts = SHARES.map(([key, label, colour]) => ({
    label,
    colour,
    part: percent(share(run[key], run.time_s * run.procs_used)),
  }));
  const title = parts.map(({ label, part }) => `${label} ${part}`).join(", ");
  const pieces = parts.map(({ colour, part }) =>
    h("span", { style: `width: ${part}; background: ${colour}` }),
  );
  return h("span", { class: "shares", role: "img", title }, pieces);
}

/** @type {(runs: Run[]) => Content<Run>} */
export const runTable = (runs) => ({
  columns: [
    {
      title: "Processors",
      width: 84,
      value: (run) => run.procs_used,
      cell: (run) => String(run.procs || "light"),
    },
    numberColumn("Time", (run) => run.time_s, seconds, { width: 76 }),
    { ...numberColumn("Speed-up", (run) => run.speedup, String), cell: times },
    numberColumn("Efficiency", (run) => run.efficiency, percent),
    textColumn("Where their time went", (run) => percent(run.efficiency).padStart(8), sharesBar),
  ],
  roots: runs,
  textWidth: 80,
});
