// What the overview says of scaling.

import { load } from "#data";
import { limitOf } from "#scaling/limit";
import { processorsOf, times, widestRun } from "#scaling/runs";
import { count, counted, seconds, share } from "#ui/format";
import { RANKED } from "#ui/parts";

/** @import { Summary } from "#overview" */
/** @import { Answer } from "#schema" */
/** @import { Total } from "#ui/parts" */

/** @type {(answer: Answer) => Total[]} */
export function totalsOf({ work_s, span_s, parallelism, tasks, measured_s, measured_cores }) {
  /** @type {Total[]} */
  const totals = [
    ["Work", seconds(work_s), "of all tasks together"],
    ["Span", seconds(span_s), "of the longest chain"],
    ["Parallelism", parallelism.toFixed(2), "work over span"],
    ["Tasks", count(tasks)],
  ];
  if (measured_s !== null)
    totals.push([
      "Measured",
      seconds(measured_s),
      `on ${counted(measured_cores || 1, "processor")}`,
    ]);
  return totals;
}

/** @returns {Promise<Summary>} */
export async function summariseScaling() {
  const { answer } = await load("scaling");
  const run = widestRun(answer.runs);
  const { title, subject, detail } = limitOf(answer, run);
  const link = { view: "scaling" };
  const rows = answer.critical_path.slice(0, RANKED).map(({ site, time_s }) => ({
    label: site,
    amount: seconds(time_s),
    share: share(time_s, answer.span_s),
    link,
  }));
  return {
    totals: totalsOf(answer),
    findings: [{ title, figure: `${times(run)} on ${processorsOf(run)}`, subject, detail, link }],
    rankings: [{ title: "Critical path", rows }],
    notes: [
      `Scaling is predicted, on the machine “${answer.machine}”.`,
      ...answer.approximations,
      ...answer.unknowns,
    ],
  };
}
