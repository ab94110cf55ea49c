// The tables whose rows are places in the program.

import { withoutFolder } from "#stacks/centres";
import { numberColumn, shareColumn, textColumn } from "#ui/columns";
import { h } from "#ui/dom";
import { count, counted, duration, percent, seconds, share } from "#ui/format";
import { aside, name } from "#ui/parts";
import { COLOURS } from "#ui/theme";
import { greatest, indices } from "#util";

/** @import { Answer, Lock, PathPart, Place, Run, SiteSizes } from "#schema" */
/** @import { Column, Content } from "#ui/table" */

/** @type {Column<Place>} */
const siteColumn = textColumn(
  "Site",
  (row) => row.site,
  ({ site, source }) => [
    name(site, 48),
    source && aside(h("span", { title: source }, withoutFolder(source))),
  ],
);

/** @type {(answer: Answer) => Content<PathPart>} */
export const pathTable = ({ critical_path, span_s }) => ({
  columns: [
    shareColumn("Time", (row) => row.time_s, seconds, span_s, {
      hint: "With its share of the span",
    }),
    numberColumn(
      "Asleep",
      (row) => row.sleep_s,
      (it) => (it > 0 ? seconds(it) : "–"),
    ),
    siteColumn,
  ],
  roots: critical_path,
  sortBy: "Time",
});

/** @type {(run: Run) => Content<Lock>} */
export const lockTable = ({ locks, time_s }) => ({
  columns: [
    numberColumn("Waited", (row) => row.waited_s, seconds, {
      hint: "Summed over the threads",
      width: 76,
    }),
    numberColumn("Taken", (row) => row.taken, count, { width: 76 }),
    numberColumn("Contended", (row) => share(row.contended, row.taken), percent),
    shareColumn("Held", (row) => row.held_s, seconds, time_s, {
      hint: "With its share of the run",
    }),
    siteColumn,
  ],
  roots: locks,
  sortBy: "Waited",
  empty: "No thread waited for a lock.",
});

/** @type {(answer: Answer) => Column<SiteSizes>} All rows share one scale of sizes. */
function histogramColumn({ task_sizes, break_even_s }) {
  const powers = task_sizes.flatMap((site) => site.histogram.map((bucket) => bucket.log2_ns));
  const [first, last] = [
    powers.reduce((a, b) => Math.min(a, b), greatest(powers)),
    greatest(powers),
  ];
  /** @param {SiteSizes} site */
  const cell = ({ histogram }) => {
    const most = greatest(histogram.map((bucket) => bucket.tasks));
    const bars = indices(last + 1)
      .slice(first)
      .map((power) => {
        const tasks = histogram.find((bucket) => bucket.log2_ns === power)?.tasks ?? 0;
        const colour = 2 ** (power + 1) <= break_even_s * 1e9 ? COLOURS.red : COLOURS.blue;
        const title = `${counted(tasks, "task")} from ${duration(2 ** power)} to ${duration(2 ** (power + 1))}`;
        return h("span", {
          title,
          style: `height: ${tasks && Math.max(8, (100 * tasks) / most)}%; background: ${colour}`,
        });
      });
    return h("span", { class: "histogram" }, bars);
  };
  return {
    title: `${duration(2 ** first)} to ${duration(2 ** (last + 1))}`,
    width: 220,
    value: (row) => row.median_s,
    cell,
  };
}

/** @type {(answer: Answer) => Content<SiteSizes>} */
export const sizeTable = (answer) => ({
  columns: [
    numberColumn("Tasks", (row) => row.tasks, count),
    shareColumn("Total", (row) => row.total_s, seconds, answer.work_s, {
      hint: "With its share of the work",
    }),
    numberColumn("Least", (row) => row.min_s, seconds),
    numberColumn("Median", (row) => row.median_s, seconds),
    numberColumn("Mean", (row) => row.mean_s, seconds),
    numberColumn("Most", (row) => row.max_s, seconds),
    histogramColumn(answer),
    {
      ...siteColumn,
      cell: (row) => [
        siteColumn.cell(row),
        row.too_small && h("span", { class: "badge" }, "too small to pay"),
      ],
    },
  ],
  roots: answer.task_sizes,
  sortBy: "Total",
  empty: "No task was spawned.",
});
